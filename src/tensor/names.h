/* Escapes tensor names, makes them unique, and lists the steps that torch's wrappers add. */
#ifndef ACHAR_TENSOR_NAMES_H
#define ACHAR_TENSOR_NAMES_H

#include "base/arena.h"
#include "base/buffer.h"
#include "base/map.h"
#include "base/text.h"

/* Appends `raw`, with %XX for NUL and for each byte that is not valid UTF-8. A name `for_archive`
 * also has `%`, `/`, `\` and control characters escaped, so it is reversible and safe in a ZIP. */
void achar_put_escaped(achar_buffer *out, achar_text raw, bool for_archive);

/* Decodes each %XX into `out`, which has room for `name.size` bytes. Returns the decoded size. */
size_t achar_percent_decode(char *out, achar_text name);

/* Returns the original of a name in one of our archives, or NULL when memory runs out. The name
 * stays escaped if the original is not a valid UTF-8 C string. */
const char *achar_unescape_name(const char *name, achar_arena *arena);

/* Returns at most the last `limit` bytes of an escaped name, splitting no character or escape. */
achar_text achar_name_tail(achar_text name, size_t limit);

/* Returns the first of `name~2`, `name~3`... that is not a key of `taken`, cut to `limit` bytes, or
 * NULL when memory runs out. `*tried` starts at 0 and counts the suffixes used up for this name. */
const char *achar_suffixed_name(achar_text name, size_t limit, const achar_map *taken,
                                size_t *tried, achar_arena *arena);

/* Returns `prefix.name`, without the dot if either is empty, or NULL when memory runs out. */
const char *achar_join_names(const char *prefix, const char *name, achar_arena *arena);

#define ACHAR_COMPILED_STEP "_orig_mod"
#define ACHAR_PARALLEL_STEP "module"

/* A torch class that only wraps another module, which is its child named `step`. */
typedef struct achar_wrapper {
    const char *module, *class, *step;
} achar_wrapper;

extern const achar_wrapper achar_wrappers[]; /* ends with a row of NULLs */

/* Whether only a wrapper has a child of this name. Users name their own children `module` too. */
bool achar_is_reserved_step(achar_text step);

#endif
