/* Finds tied tensors, which are identical views of the same bytes. Start from {0}. */
#ifndef ACHAR_TENSOR_TIES_H
#define ACHAR_TENSOR_TIES_H

#include "base/map.h"
#include "tensor/view.h"

typedef struct achar_ties {
    achar_map seen;
    achar_arena arena;
} achar_ties;

/* Returns the `number` passed when this view was first seen, or ACHAR_NONE when memory runs out. An
 * empty view is tied to nothing. */
size_t achar_ties_first(achar_ties *ties, const achar_view *view, const achar_source *source,
                        uint64_t address, size_t number);

void achar_ties_free(achar_ties *ties);

#endif
