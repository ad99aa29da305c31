/* Growable arrays whose items are counted in 32 bits. */
#ifndef ACHAR_EXT_ARRAY_H
#define ACHAR_EXT_ARRAY_H

#include "compat.h"

#include <stdbool.h>
#include <stdint.h>

/* An index that refers to nothing. */
#define NONE UINT32_MAX

#define ARRAY_OF(type)                                                                             \
    struct {                                                                                       \
        type *items;                                                                               \
        uint32_t count, capacity;                                                                  \
    }

/* The address of a new, uninitialized last item, or NULL with MemoryError set. */
#define array_append(array)                                                                        \
    ((array)->count < (array)->capacity ||                                                         \
             ((array)->items =                                                                     \
                  array_grow((array)->items, &(array)->capacity, sizeof *(array)->items),          \
              (array)->count < (array)->capacity)                                                  \
         ? &(array)->items[(array)->count++]                                                       \
         : NULL)

#define array_free(array)                                                                          \
    (PyMem_Free((array)->items), (array)->items = NULL, (array)->count = (array)->capacity = 0)

/* On failure the array stays as it was. */
static inline void *array_grow(void *items, uint32_t *capacity, size_t item_size)
{
    size_t wanted = *capacity ? (size_t)*capacity * 2 : 16;
    void *grown = wanted < NONE ? PyMem_Realloc(items, wanted * item_size) : NULL;
    if (!grown) {
        PyErr_NoMemory();
        return items;
    }
    *capacity = (uint32_t)wanted;
    return grown;
}

#endif
