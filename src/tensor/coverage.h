/* Keeps the bytes that no tensor covers out of a file. Views of columns 0 to 3 of a table, for
 * example, span column 4 too, and `records[["age"]]` has the other fields as padding. */
#ifndef ACHAR_TENSOR_COVERAGE_H
#define ACHAR_TENSOR_COVERAGE_H

#include "tensor/tensor.h"

/* Replaces `*source` (NULL for memory) with a source of the same addresses, which reads as zero
 * every byte outside the elements and fields of `tensors`. Leaves it alone if contiguous tensors
 * cover all of [low, high). Only the tensors' `view` and `address` are used, and they must lie in
 * that range. The new source lives in `arena`, and borrows only the old one.
 * Returns false when memory runs out. */
bool achar_zero_uncovered(const achar_source **source, const achar_tensor *const *tensors,
                          size_t count, uint64_t low, uint64_t high, achar_arena *arena);

#endif
