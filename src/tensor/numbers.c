#include "tensor/numbers.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/cursor.h"

#define FLOAT_SIGN 0x80000000U
#define FLOAT_INFINITY 0x7F800000U

enum {
    FLOAT_MANTISSA = 23,
    FLOAT_BIAS = 127,
    BATCH = 512,
};

/* A signed floating-point type with fewer exponent bits than float32. Codes lack the sign bit. */
typedef struct small_float {
    unsigned width, mantissa, bias;
    uint32_t largest;  /* the code of the largest finite number */
    uint32_t overflow; /* what anything larger becomes */
    uint32_t nan;      /* if it is the sign bit, the type has no negative zero */
    bool has_infinity;
} small_float;

static const small_float HALF = {16, 10, 15, 0x7BFF, 0x7C00, 0x7E00, true};
static const small_float E5M2 = {8, 2, 15, 0x7B, 0x7C, 0x7F, true};
static const small_float E4M3FN = {8, 3, 7, 0x7E, 0x7E, 0x7F, false};
static const small_float E5M2FNUZ = {8, 2, 16, 0x7F, 0x80, 0x80, false};
static const small_float E4M3FNUZ = {8, 3, 8, 0x7F, 0x80, 0x80, false};

static inline float float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline uint32_t round_off(uint32_t bits, unsigned dropped)
{
    return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

static inline float widen_small(const small_float *type, uint32_t code)
{
    uint32_t sign_bit = 1U << (type->width - 1), rest = code & (sign_bit - 1);
    float value;
    if (code == type->nan)
        return NAN;
    if (rest > type->largest)
        value = type->has_infinity && rest == type->overflow ? INFINITY : NAN;
    else if (rest >> type->mantissa)
        value = float_of((rest << (FLOAT_MANTISSA - type->mantissa)) +
                         ((FLOAT_BIAS - type->bias) << FLOAT_MANTISSA));
    else
        value = (float)rest *
                float_of((FLOAT_BIAS + 1 - type->bias - type->mantissa) << FLOAT_MANTISSA);
    return code & sign_bit ? -value : value;
}

static inline uint32_t narrow_small(const small_float *type, float value)
{
    uint32_t sign_bit = 1U << (type->width - 1), bits = bits_of(value) & ~FLOAT_SIGN, code;
    uint32_t rebias = (FLOAT_BIAS - type->bias) << FLOAT_MANTISSA;
    unsigned dropped = FLOAT_MANTISSA - type->mantissa;
    if (bits > FLOAT_INFINITY) {
        code = type->nan;
    } else if (bits < rebias + (1U << FLOAT_MANTISSA)) {
        /* Adding a number whose last place is worth one subnormal step makes the FPU round. */
        uint32_t shifter = rebias + ((dropped + 1) << FLOAT_MANTISSA);
        code = bits_of(float_of(bits) + float_of(shifter)) - shifter;
    } else {
        code = round_off(bits - rebias, dropped);
        code = code > type->largest ? type->overflow : code;
    }
    if (code == 0 && type->nan == sign_bit)
        return 0;
    return signbit(value) ? code | sign_bit : code;
}

static inline uint32_t narrow_bfloat16(float value)
{
    return isnan(value) ? 0x7FC0 : round_off(bits_of(value), 16);
}

/* float8_e8m0fnu is an exponent alone. */
static inline float widen_exponent(uint32_t code)
{
    return code == 0xFF ? NAN : code ? float_of(code << FLOAT_MANTISSA) : 0x1p-127F;
}

static inline uint32_t narrow_exponent(float value)
{
    uint32_t bits = bits_of(value) & ~FLOAT_SIGN, half = 1U << (FLOAT_MANTISSA - 1);
    if (bits >= FLOAT_INFINITY)
        return 0xFF;
    /* Ties go up, except for the one that is exactly the smallest value. */
    return bits == half ? 0 : (bits + half) >> FLOAT_MANTISSA;
}

static inline double load_double(const unsigned char *bytes)
{
    uint64_t bits = achar_load_le(bytes, 8);
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint64_t double_bits(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Inlined with constant arguments, so that each type gets a loop of its own. */
static inline void widen_all(const small_float *type, const unsigned char *src, size_t count,
                             float *out)
{
    size_t size = type->width / 8;
    for (size_t i = 0; i < count; i++)
        out[i] = widen_small(type, (uint32_t)achar_load_le(src + i * size, size));
}

static inline void narrow_all(const small_float *type, const float *values, size_t count,
                              unsigned char *dst)
{
    size_t size = type->width / 8;
    for (size_t i = 0; i < count; i++)
        achar_store_le(dst + i * size, narrow_small(type, values[i]), size);
}

static void to_floats(achar_type type, const unsigned char *src, size_t count, float *out)
{
    switch (type) {
    case ACHAR_FLOAT64:
        for (size_t i = 0; i < count; i++)
            out[i] = (float)load_double(src + i * 8);
        break;
    case ACHAR_BFLOAT16:
        for (size_t i = 0; i < count; i++)
            out[i] = float_of((uint32_t)achar_load_le(src + i * 2, 2) << 16);
        break;
    case ACHAR_FLOAT8_E8M0FNU:
        for (size_t i = 0; i < count; i++)
            out[i] = widen_exponent(src[i]);
        break;
    case ACHAR_FLOAT16:
        widen_all(&HALF, src, count, out);
        break;
    case ACHAR_FLOAT8_E5M2:
        widen_all(&E5M2, src, count, out);
        break;
    case ACHAR_FLOAT8_E4M3FN:
        widen_all(&E4M3FN, src, count, out);
        break;
    case ACHAR_FLOAT8_E5M2FNUZ:
        widen_all(&E5M2FNUZ, src, count, out);
        break;
    case ACHAR_FLOAT8_E4M3FNUZ:
        widen_all(&E4M3FNUZ, src, count, out);
        break;
    default:
        for (size_t i = 0; i < count; i++)
            out[i] = float_of((uint32_t)achar_load_le(src + i * 4, 4));
    }
}

static void from_floats(achar_type type, const float *values, size_t count, unsigned char *dst)
{
    switch (type) {
    case ACHAR_FLOAT64:
        for (size_t i = 0; i < count; i++)
            achar_store_le(dst + i * 8, double_bits(values[i]), 8);
        break;
    case ACHAR_BFLOAT16:
        for (size_t i = 0; i < count; i++)
            achar_store_le(dst + i * 2, narrow_bfloat16(values[i]), 2);
        break;
    case ACHAR_FLOAT8_E8M0FNU:
        for (size_t i = 0; i < count; i++)
            dst[i] = (unsigned char)narrow_exponent(values[i]);
        break;
    case ACHAR_FLOAT16:
        narrow_all(&HALF, values, count, dst);
        break;
    case ACHAR_FLOAT8_E5M2:
        narrow_all(&E5M2, values, count, dst);
        break;
    case ACHAR_FLOAT8_E4M3FN:
        narrow_all(&E4M3FN, values, count, dst);
        break;
    case ACHAR_FLOAT8_E5M2FNUZ:
        narrow_all(&E5M2FNUZ, values, count, dst);
        break;
    case ACHAR_FLOAT8_E4M3FNUZ:
        narrow_all(&E4M3FNUZ, values, count, dst);
        break;
    default:
        for (size_t i = 0; i < count; i++)
            achar_store_le(dst + i * 4, bits_of(values[i]), 4);
    }
}

void achar_view_make_little_endian(achar_view *view)
{
    if (view->dtype->big_endian && view->dtype->type < ACHAR_NAMED_TYPES) {
        view->dtype = achar_dtype_of(view->dtype->type);
        view->swapped = !view->swapped;
    }
}

void achar_view_make_plain(achar_view *view)
{
    achar_view_make_little_endian(view);
    achar_type type = view->dtype->type;
    if (type == ACHAR_QINT8)
        view->dtype = achar_dtype_of(ACHAR_INT8);
    else if (type == ACHAR_QINT32)
        view->dtype = achar_dtype_of(ACHAR_INT32);
    else if (type == ACHAR_QUINT8 || type == ACHAR_QUINT4X2 || type == ACHAR_QUINT2X4)
        view->dtype = achar_dtype_of(ACHAR_UINT8);
}

bool achar_can_cast(const achar_dtype *dtype)
{
    return dtype->category == ACHAR_CATEGORY_FLOAT && dtype->type < ACHAR_NAMED_TYPES;
}

void achar_cast(const achar_dtype *from, const void *src, const achar_dtype *to, void *dst,
                size_t count)
{
    if (from->type == to->type) {
        memcpy(dst, src, count * to->size);
        return;
    }
    float values[BATCH];
    for (size_t done = 0; done < count; done += BATCH) {
        size_t batch = achar_min(BATCH, count - done);
        to_floats(from->type, (const unsigned char *)src + done * from->size, batch, values);
        from_floats(to->type, values, batch, (unsigned char *)dst + done * to->size);
    }
}

/* `limit` is the least magnitude that rounds to more than the largest finite value. */
static const struct {
    double limit;
    bool has_infinity;
} ranges[ACHAR_NAMED_TYPES] = {
    [ACHAR_FLOAT64] = {INFINITY, true},
    [ACHAR_FLOAT32] = {0x1.FFFFFFp127, true},
    [ACHAR_BFLOAT16] = {0x1.FFp127, true},
    [ACHAR_FLOAT16] = {65520, true},
    [ACHAR_FLOAT8_E5M2] = {61440, true},
    [ACHAR_FLOAT8_E5M2FNUZ] = {61440, false},
    [ACHAR_FLOAT8_E4M3FN] = {0x1.D00002p8, false}, /* just past 464, a tie that rounds down */
    [ACHAR_FLOAT8_E4M3FNUZ] = {248, false},
    [ACHAR_FLOAT8_E8M0FNU] = {0x1.8p127, false},
};

bool achar_cast_can_overflow(const achar_dtype *from, const achar_dtype *to)
{
    return ranges[from->type].limit > ranges[to->type].limit ||
           ranges[from->type].has_infinity > ranges[to->type].has_infinity;
}

bool achar_cast_overflows(const achar_dtype *from, const void *src, const achar_dtype *to,
                          size_t count)
{
    double limit = ranges[to->type].limit;
    float values[BATCH], least = limit > FLT_MAX ? INFINITY : (float)limit;
    for (size_t done = 0; done < count; done += BATCH) {
        const unsigned char *bytes = (const unsigned char *)src + done * from->size;
        size_t batch = achar_min(BATCH, count - done), large = 0;
        to_floats(from->type, bytes, batch, values);
        for (size_t i = 0; i < batch; i++)
            large += fabsf(values[i]) >= least;
        /* A finite float64 may have become infinite in `values`. */
        for (size_t i = 0; large && i < batch; i++)
            if (fabsf(values[i]) >= least &&
                (!ranges[to->type].has_infinity ||
                 isfinite(from->type == ACHAR_FLOAT64 ? load_double(bytes + i * 8) : values[i])))
                return true;
    }
    return false;
}

unsigned achar_numbers_per_element(const achar_dtype *dtype)
{
    if (dtype->type >= ACHAR_NAMED_TYPES || dtype->category == ACHAR_CATEGORY_OPAQUE)
        return 0;
    return dtype->category == ACHAR_CATEGORY_COMPLEX ? 2 : 1;
}

achar_integer achar_to_integer(const achar_dtype *dtype, const void *element)
{
    uint64_t bits = achar_load_le(element, dtype->size);
    if (dtype->category == ACHAR_CATEGORY_BOOLEAN)
        return (achar_integer){.magnitude = bits != 0};
    uint64_t sign_bit = (uint64_t)1 << (dtype->size * 8 - 1) % 64;
    if (dtype->category == ACHAR_CATEGORY_SIGNED && bits & sign_bit)
        return (achar_integer){.negative = true, .magnitude = sign_bit - (bits ^ sign_bit)};
    return (achar_integer){.magnitude = bits};
}

static const achar_dtype *part_of(const achar_dtype *dtype)
{
    if (dtype->category != ACHAR_CATEGORY_COMPLEX)
        return dtype;
    return achar_dtype_of(dtype->size == 16  ? ACHAR_FLOAT64
                          : dtype->size == 8 ? ACHAR_FLOAT32
                                             : ACHAR_FLOAT16);
}

void achar_to_doubles(const achar_dtype *dtype, const void *elements, size_t count, double *out)
{
    const unsigned char *src = elements;
    count *= achar_numbers_per_element(dtype);
    dtype = part_of(dtype);
    if (achar_dtype_is_integral(dtype)) {
        for (size_t i = 0; i < count; i++) {
            achar_integer value = achar_to_integer(dtype, src + i * dtype->size);
            out[i] = value.negative ? -(double)value.magnitude : (double)value.magnitude;
        }
    } else if (dtype->type == ACHAR_FLOAT64) {
        for (size_t i = 0; i < count; i++)
            out[i] = load_double(src + i * 8);
    } else {
        float values[BATCH];
        for (size_t done = 0; done < count; done += BATCH) {
            size_t batch = achar_min(BATCH, count - done);
            to_floats(dtype->type, src + done * dtype->size, batch, values);
            for (size_t i = 0; i < batch; i++)
                out[done + i] = values[i];
        }
    }
}
