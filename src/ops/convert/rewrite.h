/* Converting a file to its own format, with the whole object kept. */
#ifndef ACHAR_OPS_CONVERT_REWRITE_H
#define ACHAR_OPS_CONVERT_REWRITE_H

#include "ops/convert/selection.h"
#include "syntax/pickle/values.h"
#include "write/export_job.h"

typedef struct achar_rewrite {
    const achar_name_list *name_list;
    const achar_renaming *renaming;
    const achar_selection *selection;
    const bool *taken;       /* for each row */
    const bool *cast_exempt; /* for each entry */
    const achar_export_options *options;
    const char *path;
} achar_rewrite;

achar_status achar_rewrite_torch(const achar_rewrite *rewrite, achar_error *err);
achar_status achar_rewrite_archive(const achar_rewrite *rewrite, achar_error *err);

typedef struct achar_key_editing {
    const achar_renaming *renaming;
    /* Whether the tensor that is reached under this name is to go. */
    bool (*drops)(void *context, achar_value *tensor, const char *name);
    void *context;
    /* The pickle alone names the tensors, as in a torch file. Then what cannot be renamed is an
     * error, wrappers give way to their modules, and a tensor that has to go becomes None. */
    bool owns_names;
    bool changed; /* a result */
} achar_key_editing;

/* Renames and removes the keys of the pickle's dicts. What loses the keys that led to it moves to
 * the outermost dict. */
achar_status achar_edit_keys(achar_pickle *pickle, achar_key_editing *editing, achar_error *err);

#endif
