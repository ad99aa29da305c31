/* The work goes strip by strip, so that the passes over one strip meet it in the first-level cache.
 * Each pass is a plain loop for the compiler to vectorise. */
#include "syntax/floats/planes.h"

#include <string.h>

#include "base/checked.h"

#define INLINE static inline __attribute__((always_inline))

/* AVX2 joins bfloat16 twice as fast. The choice at run time needs glibc's indirect functions. */
#if defined(__x86_64__) && defined(__GLIBC__)
#define ALSO_FOR_AVX2 __attribute__((target_clones("avx2", "default")))
#else
#define ALSO_FOR_AVX2
#endif

enum {
    STRIP = 4096 /* bytes of the block; a whole number of pairs of the widest numbers */
};

typedef unsigned char byte;

bool achar_planes_are_valid(const achar_planes *planes)
{
    size_t width = planes->width;
    if (!width || ACHAR_MAX_PLANES % width || planes->size % width)
        return false;
    if (planes->filter == ACHAR_FILTER_NIBBLES)
        return width > 1 && planes->size / width % 2 == 0;
    return !planes->base && (planes->filter == ACHAR_FILTER_PLANES ||
                             (planes->filter == ACHAR_FILTER_ROTATED && width > 1));
}

/* Splitting. */

INLINE void deal(byte *const *planes, const byte *restrict src, size_t count, size_t width)
{
    byte *to[ACHAR_MAX_PLANES];
    memcpy(to, planes, sizeof to);
#ifndef __clang__
#pragma GCC ivdep /* the planes do not overlap */
#endif
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < width; j++)
            to[j][i] = src[i * width + j];
}

INLINE void rotate_left(byte *restrict low, byte *restrict high, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        byte l = low[i], h = high[i];
        low[i] = (byte)(l << 1 | h >> 7);
        high[i] = (byte)(h << 1 | l >> 7);
    }
}

INLINE void pack_nibbles(byte *restrict low, byte *restrict high, const byte *restrict plane,
                         size_t pairs, byte base)
{
    for (size_t i = 0; i < pairs; i++) {
        byte first = (byte)(plane[2 * i] - base), second = (byte)(plane[2 * i + 1] - base);
        low[i] = (byte)((first & 0x0F) | second << 4);
        high[i] = (byte)(first >> 4 | (second & 0xF0));
    }
}

ALSO_FOR_AVX2 static void split_strip(const achar_planes *p, size_t first, const byte *src,
                                      size_t count)
{
    size_t top = p->width - 1;
    bool has_nibbles = p->filter == ACHAR_FILTER_NIBBLES;
    byte exponents[STRIP / 2], *planes[ACHAR_MAX_PLANES] = {0};
    for (size_t j = 0; j <= top; j++)
        planes[j] = j == top && has_nibbles ? exponents : p->parts[j] + first;
    switch (p->width) {
    case 1:
        memcpy(p->parts[0] + first, src, count);
        return;
    case 2:
        deal(planes, src, count, 2);
        break;
    case 4:
        deal(planes, src, count, 4);
        break;
    default:
        deal(planes, src, count, 8);
    }
    if (p->filter != ACHAR_FILTER_PLANES)
        rotate_left(planes[top - 1], planes[top], count);
    if (has_nibbles)
        pack_nibbles(p->parts[top] + first / 2, p->parts[top + 1] + first / 2, exponents, count / 2,
                     p->base);
}

void achar_planes_split(const achar_planes *planes, const unsigned char *block)
{
    for (size_t at = 0; at < planes->size; at += STRIP)
        split_strip(planes, at / planes->width, block + at,
                    achar_min(STRIP, planes->size - at) / planes->width);
}

/* Joining. */

INLINE void unpack_nibbles(byte *restrict plane, const byte *restrict low,
                           const byte *restrict high, size_t pairs, byte base)
{
    for (size_t i = 0; i < pairs; i++) {
        plane[2 * i] = (byte)(((low[i] & 0x0F) | high[i] << 4) + base);
        plane[2 * i + 1] = (byte)((low[i] >> 4 | (high[i] & 0xF0)) + base);
    }
}

INLINE void interleave(byte *restrict dst, const byte *const *planes, size_t count, size_t width,
                       bool is_rotated)
{
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < width - 2; j++)
            dst[i * width + j] = planes[j][i];
        byte l = planes[width - 2][i], h = planes[width - 1][i];
        dst[i * width + width - 2] = is_rotated ? (byte)(l >> 1 | h << 7) : l;
        dst[i * width + width - 1] = is_rotated ? (byte)(h >> 1 | l << 7) : h;
    }
}

ALSO_FOR_AVX2 static void join_strip(const achar_planes *p, size_t first, byte *dst, size_t count)
{
    size_t top = p->width - 1;
    byte exponents[STRIP / 2];
    const byte *planes[ACHAR_MAX_PLANES] = {0};
    bool has_nibbles = p->filter == ACHAR_FILTER_NIBBLES;
    for (size_t j = 0; j <= top; j++)
        planes[j] = j == top && has_nibbles ? exponents : p->parts[j] + first;
    if (has_nibbles)
        unpack_nibbles(exponents, p->parts[top] + first / 2, p->parts[top + 1] + first / 2,
                       count / 2, p->base);
    bool is_rotated = p->filter != ACHAR_FILTER_PLANES;
    switch (p->width) {
    case 1:
        memcpy(dst, p->parts[0] + first, count);
        break;
    case 2:
        interleave(dst, planes, count, 2, is_rotated);
        break;
    case 4:
        interleave(dst, planes, count, 4, is_rotated);
        break;
    default:
        interleave(dst, planes, count, 8, is_rotated);
    }
}

void achar_planes_join(const achar_planes *planes, size_t begin, unsigned char *dst, size_t size)
{
    size_t width = planes->width;
    while (size) {
        byte edge[STRIP];
        size_t skipped = begin % (2 * width), start = begin - skipped;
        size_t wanted = achar_min(size, STRIP - skipped);
        size_t length =
            achar_min(achar_round_up(skipped + wanted, 2 * width), planes->size - start);
        join_strip(planes, start / width, length == wanted ? dst : edge, length / width);
        if (length != wanted)
            memcpy(dst, edge + skipped, wanted);
        begin += wanted;
        dst += wanted;
        size -= wanted;
    }
}
