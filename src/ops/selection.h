/* Selects tensors by glob patterns. */
#ifndef ACHAR_OPS_SELECTION_H
#define ACHAR_OPS_SELECTION_H

#include "ops/renaming.h"

typedef struct achar_globs {
    const char *const *at;
    size_t count;
} achar_globs;

typedef struct achar_selection {
    struct achar_pattern *patterns;
    size_t count;
    bool takes_all;        /* unless excluded */
    const char *unmatched; /* an exclusion that matches nothing, or NULL */
} achar_selection;

/* A pattern is matched with the old names, or with the new ones if it matches none of those. Fails
 * with ACHAR_E_ARGUMENT if one matches neither, and selects or names a container or a plain value.
 */
achar_status achar_selection_init(achar_selection *selection, const achar_name_list *name_list,
                                  const achar_renaming *renaming, achar_globs select,
                                  achar_globs exclude, achar_arena *arena, achar_error *err);

bool achar_selection_takes(const achar_selection *selection, const char *old_name,
                           const char *new_name);

#endif
