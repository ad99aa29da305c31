/* Converts a file to its own format, keeping the entire object. */
#ifndef ACHAR_OPS_CONVERT_REWRITE_H
#define ACHAR_OPS_CONVERT_REWRITE_H

#include "ops/convert/cast_exempt.h"
#include "syntax/pickle/values.h"
#include "write/export_job.h"

typedef struct achar_rewrite {
    const achar_name_list *name_list;
    const achar_renaming *renaming;
    const achar_selection *selection;
    const bool *taken; /* for each row */
    bool *retained; /* set for each row that is not taken, but stays as part of a tensor that is */
    const achar_exemption *cast_exempt; /* for each entry */
    const achar_export_options *options;
    const char *path;
    bool keeps_gaps;
} achar_rewrite;

achar_status achar_rewrite_torch(const achar_rewrite *rewrite, achar_error *err);
achar_status achar_rewrite_archive(const achar_rewrite *rewrite, achar_error *err);

/* The key of each storage in a rewritten torch file is its index in decimal. */
size_t achar_storage_number(achar_text key);

/* Makes `storages` read as zero wherever no tensor in the rewritten `pickle` lies. */
achar_status achar_torch_zero_gaps(const achar_reader *reader, const achar_pickle *pickle,
                                   achar_tensor *storages, achar_arena *arena, achar_error *err);

/* Makes a writer's tensor, without names, that borrows a reader's entry. */
static inline achar_tensor achar_entry_tensor(const achar_reader *reader, const achar_entry *entry)
{
    bool absent = achar_entry_is_absent(entry);
    return (achar_tensor){.view = entry->view,
                          .source = absent ? NULL : achar_member_source(reader, entry->member),
                          .address = entry->offset,
                          .traits = entry->traits,
                          .order = entry->order,
                          .absent = absent};
}

typedef struct achar_key_editing {
    const achar_renaming *renaming;
    /* Whether to drop the tensor that is reached under this name. */
    bool (*drops)(void *context, achar_value *tensor, const char *name);
    void *context;
    /* Set if only the pickle names the tensors, as in a torch file. Then a name that cannot be
     * changed is an error, wrappers are replaced by their modules, and a dropped tensor becomes
     * None. */
    bool owns_names;
    bool protects_objects; /* fails rather than put None where an object may need a tensor */
    bool changed;          /* set by achar_edit_keys */
} achar_key_editing;

/* Renames and removes the keys of the pickle's dicts. An item moves to the outermost dict if the
 * stripped prefix covers the keys that led to it. */
achar_status achar_edit_keys(achar_pickle *pickle, achar_key_editing *editing, achar_error *err);

#endif
