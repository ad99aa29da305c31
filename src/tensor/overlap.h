/* Finds which views of one address space share bytes. The columns of a matrix, for example, have
 * intersecting address ranges but share none. */
#ifndef ACHAR_TENSOR_OVERLAP_H
#define ACHAR_TENSOR_OVERLAP_H

#include "tensor/view.h"

typedef struct achar_region {
    const achar_view *view; /* not empty */
    uint64_t low, high;     /* its extent */
    bool overlaps;          /* itself or another */
} achar_region;

/* Sets `overlaps` on regions sorted by `low`. There are no false negatives. False positives arise
 * only with hand-made interleaved strides, or amid heavy real overlap. */
achar_status achar_find_overlaps(achar_region *regions, size_t count, achar_error *err);

#endif
