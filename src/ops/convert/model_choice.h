/* Finds the model in a checkpoint that holds more, such as an optimizer. */
#ifndef ACHAR_OPS_CONVERT_MODEL_CHOICE_H
#define ACHAR_OPS_CONVERT_MODEL_CHOICE_H

#include "ops/convert/convert.h"

typedef struct achar_model_choice {
    const char *prefix; /* to strip from the model's names, or NULL */
    bool needs_prefix;  /* a tensor without it is no part of the model */
    bool *is_foreign;   /* for each row: it is no weight of the model, whatever its name */
    const char *inner;  /* if the model was not named and wraps another, the prefix of that one */

    /* From the `models` attachment of a `Run`'s checkpoint. */
    bool is_recorded;
    achar_text files; /* a JSON object from a file's name to its text; `data` may be NULL */
} achar_model_choice;

/* The settings' prefix chooses among several models. Fails with ACHAR_E_ARGUMENT, naming them, if
 * there is none; and likewise if a recorded model cannot be published or lacks a weight. */
achar_status achar_choose_model(achar_model_choice *choice, const achar_name_list *name_list,
                                const achar_convert_settings *settings, achar_arena *arena,
                                achar_error *err);

/* Gives `model` the recorded files, and those in the input's folder that `from_pretrained` reads.
 */
achar_status achar_gather_model_files(achar_model *model, const achar_reader *reader,
                                      const achar_model_choice *choice, achar_error *err);

#endif
