/* Writes an export to one file, or to shards and an index with the names that transformers uses. */
#ifndef ACHAR_OPS_EXPORT_FILES_H
#define ACHAR_OPS_EXPORT_FILES_H

#include "write/export_job.h"

/* A file that goes with the tensors, such as a configuration. */
typedef struct achar_small_file {
    const char *path;
    achar_text text;
    bool is_edit; /* of the file that is there, so replacing that needs no permission */
} achar_small_file;

/* Replaces no file before all are written, and then removes what they make stale. */
achar_status achar_export_files(const achar_export_job *job, const char *path,
                                const achar_small_file *others, size_t other_count,
                                achar_error *err);

/* For a dry run: fails as the write would if a file is at `path` and may not be replaced. */
achar_status achar_export_check_path(const char *path, const achar_write_options *write,
                                     achar_error *err);

#endif
