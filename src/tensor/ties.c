#include "tensor/ties.h"

size_t achar_ties_first(achar_ties *ties, const achar_view *view, const achar_source *source,
                        uint64_t address, size_t number)
{
    if (!achar_view_nbytes(view))
        return number;
    uint64_t key[4 + 2 * ACHAR_MAX_DIMS] = {(uintptr_t)source, address, (uintptr_t)view->dtype,
                                            view->conj | view->neg << 1 | view->swapped << 2};
    size_t count = 4;
    for (size_t i = 0; i < view->ndim; i++) {
        key[count++] = view->shape[i];
        key[count++] = view->shape[i] > 1 ? (uint64_t)view->strides[i] : 0;
    }
    const void *kept = achar_arena_copy(&ties->arena, key, count * sizeof *key);
    size_t *first = kept ? achar_map_place(&ties->seen, kept, count * sizeof *key) : NULL;
    if (first && *first == ACHAR_NONE)
        *first = number;
    return first ? *first : ACHAR_NONE;
}

void achar_ties_free(achar_ties *ties)
{
    achar_map_free(&ties->seen);
    achar_arena_free(&ties->arena);
}
