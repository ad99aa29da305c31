/* Overflow-checked arithmetic, for sizes that may come from a file. */
#ifndef ACHAR_BASE_CHECKED_H
#define ACHAR_BASE_CHECKED_H

#include <stdbool.h>
#include <stdint.h>

/* True if the exact result fits in `*result`, whatever the integer types are. */
#define achar_add(a, b, result) (!__builtin_add_overflow(a, b, result))
#define achar_sub(a, b, result) (!__builtin_sub_overflow(a, b, result))
#define achar_mul(a, b, result) (!__builtin_mul_overflow(a, b, result))

/* -1, 0 or 1, as qsort wants. */
#define achar_compare(a, b) (((a) > (b)) - ((a) < (b)))

#define ACHAR_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define ACHAR_MIB ((uint64_t)1 << 20)

/* Whether `size` bytes at `offset` end at or before `limit`. */
static inline bool achar_within(uint64_t offset, uint64_t size, uint64_t limit)
{
    return offset <= limit && size <= limit - offset;
}

static inline uint64_t achar_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t achar_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t achar_magnitude(int64_t value)
{
    return value < 0 ? -(uint64_t)value : (uint64_t)value;
}

static inline uint64_t achar_divide_up(uint64_t value, uint64_t unit)
{
    return value / unit + (value % unit != 0);
}

static inline uint64_t achar_gcd(uint64_t a, uint64_t b)
{
    return b ? achar_gcd(b, a % b) : a;
}

/* Does not check for overflow. */
static inline uint64_t achar_round_up(uint64_t value, uint64_t unit)
{
    return achar_divide_up(value, unit) * unit;
}

#endif
