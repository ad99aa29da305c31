/* Which views of one address space really share bytes. Columns of a matrix, say, lie within each
 * other's extents and share none. */
#ifndef ACHAR_TENSOR_OVERLAP_H
#define ACHAR_TENSOR_OVERLAP_H

#include "tensor/view.h"

typedef struct achar_region {
    const achar_view *view; /* not empty */
    uint64_t low, high;     /* its extent */
    bool overlaps;          /* itself or another */
} achar_region;

/* Sets `overlaps` on regions sorted by `low`. It is never false in error. It may be true in error
 * only for hand-made strides that weave through each other, or amid heavy real overlap. */
achar_status achar_find_overlaps(achar_region *regions, size_t count, achar_error *err);

#endif
