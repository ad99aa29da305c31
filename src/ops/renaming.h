/* Removes wrappers' steps and a prefix from a file's tensor names.
 *
 * A reserved step such as `_orig_mod.` is removed anywhere. `module.` is also an ordinary name for
 * a submodule, so it is removed only at the start of a state_dict in which every name has it, and
 * only if the saved object does not show it to be a real child. */
#ifndef ACHAR_OPS_RENAMING_H
#define ACHAR_OPS_RENAMING_H

#include "base/buffer.h"
#include "read/name_list.h"
#include "syntax/pickle/values.h"

/* The places where the prefix is looked for, in order. The first with a match is used. */
typedef enum achar_prefix_place {
    ACHAR_PREFIX_STARTS_NAMES,
    ACHAR_PREFIX_STARTS_UNWRAPPED_NAMES,
    ACHAR_PREFIX_STARTS_KEYS, /* of a dict at any depth */
    ACHAR_PREFIX_NOWHERE,
} achar_prefix_place;

typedef struct achar_renaming {
    bool unwrap;
    const char *prefix; /* or NULL */
    achar_prefix_place place;
    const char **names; /* the new key of each row of the name list */
    size_t count;
    const char *still_wrapped; /* a name that keeps `module.` as its siblings lack it, or NULL */
    achar_map scopes;          /* from a prefix such as "model." to its flags */
    achar_arena arena;
} achar_renaming;

/* Fails with ACHAR_E_ARGUMENT if a `module.` that has to stay is all that tells two names apart.
 * The caller frees the renaming, whatever the status. */
achar_status achar_renaming_init(achar_renaming *renaming, const achar_name_list *name_list,
                                 bool unwrap, const char *prefix, achar_error *err);

void achar_renaming_free(achar_renaming *renaming);

typedef struct achar_renamed {
    size_t key_start; /* where the given `key_start` lies in the new name */
    bool stripped;    /* the prefix was removed */
} achar_renamed;

/* Replaces the contents of `out` with the new name. `key_start` is an offset in `name` to track. */
achar_renamed achar_rename(const achar_renaming *renaming, achar_text name, size_t key_start,
                           achar_buffer *out);

/* Replaces the contents of `out` with `name` less its reserved steps, and less a leading `module.`
 * if `is_parallel`. It is for a name that counts from its model, and not from the file's root. */
void achar_unwrap_name(achar_text name, bool is_parallel, achar_buffer *out);

/* Whether some new name ends with the steps of `name`. */
bool achar_renaming_keeps(const achar_renaming *renaming, achar_text name);

/* If the renaming unwraps, edits the `param_names` of the pickle's optimizers: of their
 * state_dicts, and with `in_objects` of those that were saved whole. Sets `*changed` if it changes
 * a name. */
achar_status achar_unwrap_param_names(achar_pickle *pickle, const achar_renaming *renaming,
                                      bool in_objects, bool *changed, achar_error *err);

achar_status achar_fail_collision(const char *one, const char *other, const char *name,
                                  achar_error *err);

#endif
