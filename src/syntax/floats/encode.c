/* The choices here are made from samples, and are no part of the format. */
#include "syntax/floats/encode.h"

#include <string.h>

#include "base/checked.h"
#include "base/cursor.h"

enum {
    SAMPLES = 1024,
    RUN = 16, /* neighbours that are sampled together, since they share a cache line */
    BYTE_VALUES = 256,
    NIBBLE_VALUES = 16,
};

typedef struct histogram {
    uint32_t counts[BYTE_VALUES];
    size_t total;
} histogram;

/* Counts a sample of `count` bytes that lie `step` apart, or of the exponents that start there. */
static histogram sample(const unsigned char *bytes, size_t count, size_t step, bool of_exponents)
{
    histogram seen = {0};
    size_t distance = achar_max(RUN, count / (SAMPLES / RUN) | 1);
    /* Each run ends its stretch, which passes over the NPY header of a first block. */
    for (size_t start = distance - RUN; start < count; start += distance)
        for (size_t i = start; i < achar_min(start + RUN, count); i++, seen.total++) {
            const unsigned char *at = bytes + i * step;
            seen.counts[of_exponents ? (uint8_t)(achar_load_le(at, 2) >> 7) : *at]++;
        }
    return seen;
}

/* Whether two bytes are equal so rarely that coding would save under one bit in eight, for which
 * it would nearly halve the speed. With a constant sign, they are equal twice as often as by
 * chance. */
static bool is_noise(const unsigned char *part, size_t size)
{
    histogram seen = sample(part, size, 1, false);
    size_t equal_pairs = 0;
    for (size_t value = 0; value < BYTE_VALUES; value++)
        equal_pairs += seen.counts[value] * (seen.counts[value] - 1);
    return equal_pairs * BYTE_VALUES < seen.total * seen.total * 15 / 8;
}

/* Nearly all exponents of a tensor of weights lie among 16 neighbouring values. As nibbles they
 * give zstd half as many symbols and few chance matches, which doubles its speed. */
static void consider_nibbles(achar_planes *planes, const unsigned char *block)
{
    size_t width = planes->width, count = planes->size / width;
    histogram seen = sample(block + width - 2, count, width, true);
    size_t most = 0, covered = 0;
    uint8_t base = 0;
    /* The window is one short, which leaves room above the largest exponent of the sample. */
    for (size_t top = 0, window = NIBBLE_VALUES - 1; top < BYTE_VALUES; top++) {
        covered += seen.counts[top];
        covered -= top < window ? 0 : seen.counts[top - window];
        if (covered > most) {
            most = covered;
            base = (uint8_t)(top + 1 - window);
        }
    }
    if (count % 2 == 0 && most * 100 >= seen.total * 99) {
        planes->filter = ACHAR_FILTER_NIBBLES;
        planes->base = base;
    }
}

static achar_planes choose_filter(const unsigned char *block, size_t size, const achar_dtype *dtype)
{
    uint64_t number_size = dtype->size / (dtype->category == ACHAR_CATEGORY_COMPLEX ? 2 : 1);
    achar_planes planes = {
        .size = size, .width = (uint8_t)achar_gcd(achar_gcd(number_size, size), ACHAR_MAX_PLANES)};
    bool has_byte_exponent = dtype->type == ACHAR_BFLOAT16 || dtype->type == ACHAR_FLOAT32 ||
                             dtype->type == ACHAR_COMPLEX64;
    if (has_byte_exponent && !dtype->big_endian && planes.width == number_size) {
        planes.filter = ACHAR_FILTER_ROTATED;
        consider_nibbles(&planes, block);
    }
    return planes;
}

/* Moves a part to `dst`, which is not after it, as a frame if that is shorter. */
static achar_status put_part(achar_floats_encoder *encoder, unsigned char *dst, size_t *length,
                             const unsigned char *part, size_t size, bool of_floats,
                             achar_error *err)
{
    achar_buffer *frame = &encoder->frame;
    *length = size;
    if (!of_floats || !is_noise(part, size)) {
        achar_status status =
            achar_zstd_compress(&encoder->zstd, frame, part, size, !of_floats, err);
        if (status != ACHAR_OK)
            return status;
        if (frame->size < size) {
            part = frame->data;
            *length = frame->size;
        }
    }
    if (dst != part)
        memmove(dst, part, *length);
    return ACHAR_OK;
}

achar_status achar_floats_encode(achar_floats_encoder *encoder, unsigned char *dst,
                                 size_t *coded_size, const unsigned char *block, size_t size,
                                 const achar_dtype *dtype, achar_error *err)
{
    achar_planes planes = choose_filter(block, size, dtype);
    dst[0] = planes.width;
    dst[1] = planes.filter;
    dst[2] = planes.base;
    unsigned char *lengths = dst + ACHAR_FLOATS_FILTER_SIZE;
    size_t count = achar_planes_part_count(&planes);
    size_t used = ACHAR_FLOATS_FILTER_SIZE + count * ACHAR_FLOATS_LENGTH_SIZE;
    /* The mantissas come first and seldom shrink, so splitting puts them where they stay. */
    for (size_t i = 0, at = used; i < count; at += achar_planes_part_size(&planes, i++))
        planes.parts[i] = dst + at;
    achar_planes_split(&planes, block);

    bool of_floats =
        dtype->category == ACHAR_CATEGORY_FLOAT || dtype->category == ACHAR_CATEGORY_COMPLEX;
    for (size_t i = 0, length; i < count; i++, used += length) {
        achar_status status = put_part(encoder, dst + used, &length, planes.parts[i],
                                       achar_planes_part_size(&planes, i), of_floats, err);
        if (status != ACHAR_OK)
            return status;
        achar_store_le(lengths + i * ACHAR_FLOATS_LENGTH_SIZE, length, ACHAR_FLOATS_LENGTH_SIZE);
    }
    *coded_size = achar_max(used, size / ACHAR_FLOATS_MOST_RATIO);
    memset(dst + used, 0, *coded_size - used);
    return ACHAR_OK;
}

void achar_floats_encoder_free(achar_floats_encoder *encoder)
{
    achar_zstd_free(&encoder->zstd);
    achar_buffer_free(&encoder->frame);
}
