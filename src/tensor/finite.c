#include "tensor/finite.h"

#include <math.h>

#include "base/checked.h"
#include "base/cursor.h"
#include "tensor/numbers.h"

enum {
    PIECE = 2048 /* bytes */
};

/* The exponent bits of all the numbers in a 64-bit word, or 0 for a type without a fast path. */
static uint64_t exponent_mask(achar_type type)
{
    switch (type) {
    case ACHAR_FLOAT16:
    case ACHAR_COMPLEX32:
        return 0x7C007C007C007C00;
    case ACHAR_BFLOAT16:
        return 0x7F807F807F807F80;
    case ACHAR_FLOAT32:
    case ACHAR_COMPLEX64:
        return 0x7F8000007F800000;
    case ACHAR_FLOAT64:
    case ACHAR_COMPLEX128:
        return 0x7FF0000000000000;
    default:
        return 0;
    }
}

/* Adding 1 to an exponent carries out of it only if it is all ones: an infinity or a NaN. */
static bool has_full_exponent(const unsigned char *piece, uint64_t mask)
{
    uint64_t ones = mask & ~(mask << 1), sums = 0;
    for (size_t at = 0; at < PIECE; at += 8)
        sums |= (achar_load_le(piece + at, 8) & mask) + ones;
    return (sums & ~mask) != 0;
}

static achar_finiteness scan_piece(const achar_dtype *dtype, const unsigned char *piece,
                                   size_t size)
{
    uint64_t mask = exponent_mask(dtype->type);
    if (mask && size == PIECE && !has_full_exponent(piece, mask))
        return ACHAR_ALL_FINITE;
    double numbers[PIECE];
    size_t count = size / dtype->size;
    achar_to_doubles(dtype, piece, count, numbers);
    count *= achar_numbers_per_element(dtype);
    achar_finiteness found = ACHAR_ALL_FINITE;
    for (size_t i = 0; i < count; i++) {
        if (isnan(numbers[i]))
            return ACHAR_HAS_NAN;
        if (isinf(numbers[i]))
            found = ACHAR_HAS_INFINITY;
    }
    return found;
}

achar_finiteness achar_scan_finite(const achar_view *view, uint64_t address, uint64_t begin,
                                   size_t size)
{
    if (!achar_numbers_per_element(view->dtype) || achar_dtype_is_integral(view->dtype))
        return ACHAR_ALL_FINITE;
    /* Sorted by stride, a transposed or channels-last tensor is dense. Signs do not matter. */
    uint8_t order[ACHAR_MAX_DIMS];
    uint64_t shape[ACHAR_MAX_DIMS];
    int64_t strides[ACHAR_MAX_DIMS];
    achar_view_order_by_stride(view, order);
    for (size_t i = 0; i < view->ndim; i++) {
        shape[i] = view->shape[order[i]];
        strides[i] = view->strides[order[i]];
    }
    achar_view sorted = {view->dtype, view->ndim, shape, strides, .swapped = view->swapped};
    achar_view_make_little_endian(&sorted);
    bool is_plain = !sorted.swapped && achar_view_is_dense(&sorted, false);

    achar_finiteness worst = ACHAR_ALL_FINITE;
    for (size_t done = 0; done < size && worst != ACHAR_HAS_NAN; done += PIECE) {
        unsigned char gathered[PIECE];
        const unsigned char *piece = gathered;
        size_t length = achar_min(PIECE, size - done);
        achar_error unused;
        if (is_plain)
            piece = (const unsigned char *)(uintptr_t)(address + begin + done);
        else
            (void)achar_gather(&sorted, NULL, address, begin + done, gathered, length, &unused);
        achar_finiteness found = scan_piece(sorted.dtype, piece, length);
        worst = found > worst ? found : worst;
    }
    return worst;
}
