/* Writes a model's folder as `save_pretrained` lays it out: safetensors, and a configuration. */
#ifndef ACHAR_OPS_EXPORT_MODEL_FOLDER_H
#define ACHAR_OPS_EXPORT_MODEL_FOLDER_H

#include "ops/export/files.h"

/* What is known of a model besides its tensors. */
typedef struct achar_model {
    /* Each `path` is a bare name. Without a configuration here, the folder's own counts. */
    const achar_small_file *files;
    size_t file_count;
    const char *stem; /* of the weights' file; NULL for the one that the configuration calls for */
    bool is_exact;    /* its library has chosen the names, so no tied one is left out */
    const achar_dtype *dtype; /* the type that the user asked for, or NULL */
    const char *inner;        /* if the weights are a wrapper's, the prefix of the model within */

    /* Set by the write. */
    const char *path; /* of the weights, without an index's suffix; it lives in `arena` */
    size_t left_ties; /* how many names were left out for another of the same tensor */
    bool has_config;
    achar_arena arena;
} achar_model;

/* Whether the path ends in a slash or is a folder. */
bool achar_names_folder(const char *path);

/* The last step of achar_export_model. Makes the folder if need be. */
achar_status achar_model_folder_write(const achar_export_job *job, const char *folder,
                                      achar_model *model, achar_error *err);

#endif
