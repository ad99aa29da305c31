/* Taking wrappers' steps and a prefix out of a file's names.
 *
 * `_orig_mod.` goes wherever it stands. `module.` is also an ordinary name for a submodule, so it
 * goes only from the start of a state_dict in which every tensor has a wrapper's step there. */
#ifndef ACHAR_OPS_RENAMING_H
#define ACHAR_OPS_RENAMING_H

#include "base/buffer.h"
#include "read/name_list.h"

/* Where the prefix is looked for: the first of these places that has it. */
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
    const char **names;        /* the new key of each of the name_list's rows */
    const char *still_wrapped; /* a name that keeps its `module.` as others lack it, or NULL */
    achar_map scopes;          /* from the start of a name to what is known of the dict there */
    achar_arena arena;
} achar_renaming;

/* Fails with ACHAR_E_ARGUMENT if a `module.` that has to stay is all that tells two names apart.
 * The caller frees the renaming, whatever the status. */
achar_status achar_renaming_init(achar_renaming *renaming, const achar_name_list *name_list,
                                 bool unwrap, const char *prefix, achar_error *err);

void achar_renaming_free(achar_renaming *renaming);

typedef struct achar_renamed {
    size_t key_start;
    bool stripped; /* of the prefix */
} achar_renamed;

/* Replaces the contents of `out` with the new name, and follows one place in it. */
achar_renamed achar_rename(const achar_renaming *renaming, achar_text name, size_t key_start,
                           achar_buffer *out);

achar_status achar_fail_collision(const char *one, const char *other, const char *name,
                                  achar_error *err);

#endif
