/* Looks for NaNs and infinities in a tensor's memory. */
#ifndef ACHAR_TENSOR_FINITE_H
#define ACHAR_TENSOR_FINITE_H

#include "tensor/view.h"

/* Ordered, so that the maximum describes several ranges together. */
typedef enum achar_finiteness {
    ACHAR_ALL_FINITE,
    ACHAR_HAS_INFINITY,
    ACHAR_HAS_NAN,
} achar_finiteness;

/* Scans `size` bytes of the values of a view in memory, whose first element is at `address`.
 * Elements count in memory order, and the range must not cut one. A type that is neither floating
 * point nor complex is finite, and is not read. */
achar_finiteness achar_scan_finite(const achar_view *view, uint64_t address, uint64_t begin,
                                   size_t size);

#endif
