/* Reads elements as numbers, and casts between floating-point types. Elements are little-endian and
 * need no alignment. */
#ifndef ACHAR_TENSOR_NUMBERS_H
#define ACHAR_TENSOR_NUMBERS_H

#include "tensor/view.h"

/* Gives a big-endian view the little-endian dtype, so that gathering it swaps the bytes. */
void achar_view_make_little_endian(achar_view *view);

/* Does the same, and gives a quantized view the dtype of the integers that it stores. */
void achar_view_make_plain(achar_view *view);

/* How many numbers an element is: 1, or 2 if it is complex, or 0 if the type is not numeric. */
unsigned achar_numbers_per_element(const achar_dtype *dtype);

/* Writes that many doubles for each of `count` elements. Integers past 2^53 are rounded. */
void achar_to_doubles(const achar_dtype *dtype, const void *elements, size_t count, double *out);

static inline bool achar_dtype_is_integral(const achar_dtype *dtype)
{
    return dtype->category == ACHAR_CATEGORY_BOOLEAN || dtype->category == ACHAR_CATEGORY_SIGNED ||
           dtype->category == ACHAR_CATEGORY_UNSIGNED;
}

/* Any value of any integral type, exactly. */
typedef struct achar_integer {
    bool negative;
    uint64_t magnitude;
} achar_integer;

achar_integer achar_to_integer(const achar_dtype *dtype, const void *element);

/* Whether achar_cast takes the type, on either side: every real floating-point type that has a
 * name. */
bool achar_can_cast(const achar_dtype *dtype);

/* Rounds as torch does: to nearest even, and from float64 by way of float32. */
void achar_cast(const achar_dtype *from, const void *src, const achar_dtype *to, void *dst,
                size_t count);

/* Whether a cast would overflow: a finite value is past the range of `to`, or one is infinite and
 * `to` has no infinity. */
bool achar_cast_overflows(const achar_dtype *from, const void *src, const achar_dtype *to,
                          size_t count);

/* Whether `from` has any value for which that is so. */
bool achar_cast_can_overflow(const achar_dtype *from, const achar_dtype *to);

#endif
