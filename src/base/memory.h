/* All of the library's heap memory comes from here, so that a budget can bound it and tests can
 * make any request fail. */
#ifndef ACHAR_BASE_MEMORY_H
#define ACHAR_BASE_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A test may set this while no other thread runs. When it returns true, the request fails. */
extern bool (*achar_refuse_allocation)(void);

/* These return NULL only on failure, such as an overflowing product, and never for size 0. */
void *achar_alloc(size_t size);
void *achar_alloc_array(size_t count, size_t size); /* zeroed */
void *achar_realloc(void *block, size_t size);      /* `block` survives a failure */
char *achar_strdup(const char *text);
void achar_free(void *block);

/* Returns `items` with room for `needed` elements, growing geometrically and updating `capacity`.
 * Returns NULL on failure, and `items` is then untouched. */
void *achar_grow(void *items, size_t *capacity, size_t needed, size_t size);

/* Reverses the elements [first, end) of an array in place. */
#define achar_reverse(array, first, end)                                                           \
    for (size_t low_ = (first), high_ = (end); low_ + 1 < high_; low_++, high_--) {                \
        __typeof__(*(array)) swapped_ = (array)[low_];                                             \
        (array)[low_] = (array)[high_ - 1];                                                        \
        (array)[high_ - 1] = swapped_;                                                             \
    }

/* Page-aligned memory straight from the system, in huge pages where it has them. Start from {0}. */
typedef struct achar_pages {
    unsigned char *data;
    size_t size;
} achar_pages;

/* Keeps the pages if they hold `size` bytes already; otherwise replaces them with zeroed ones. */
bool achar_pages_reserve(achar_pages *pages, size_t size);
void achar_pages_free(achar_pages *pages);

/* A hint that all of this memory is about to be written. One call costs less than its page faults.
 */
void achar_pages_populate(void *memory, size_t size);

#endif
