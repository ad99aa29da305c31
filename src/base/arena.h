/* An arena holds many small allocations and frees them together. Start from {0}. Not
 * thread-safe. */
#ifndef ACHAR_BASE_ARENA_H
#define ACHAR_BASE_ARENA_H

#include <stddef.h>

typedef struct achar_arena {
    struct achar_arena_block *newest;
    size_t used; /* bytes taken from the newest block */
} achar_arena;

/* All return memory aligned to 8 bytes, or NULL on failure; never NULL for size 0. */
void *achar_arena_array(achar_arena *arena, size_t count, size_t size); /* zeroed */
void *achar_arena_copy(achar_arena *arena, const void *bytes, size_t size);
char *achar_arena_text(achar_arena *arena, const char *text, size_t length); /* adds a NUL */

/* Frees an allocation of `size` bytes early, if it is large enough to have a block of its own. */
void achar_arena_release(achar_arena *arena, const void *start, size_t size);

void achar_arena_free(achar_arena *arena);

#endif
