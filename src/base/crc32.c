#include "base/crc32.h"

#include <string.h>
#include <zlib.h>

#include "base/crc32_kernels.h"

uint32_t achar_crc32_portable(uint32_t crc, unsigned char *dst, const unsigned char *src,
                              size_t size)
{
    if (!size)
        return crc;
    return (uint32_t)crc32_z(crc, dst ? memcpy(dst, src, size) : src, size);
}

uint32_t achar_crc32(uint32_t crc, const void *bytes, size_t size)
{
    return achar_crc32_kernels()[0](crc, NULL, bytes, size);
}

uint32_t achar_crc32_copy(uint32_t crc, void *dst, const void *src, size_t size)
{
    return achar_crc32_kernels()[0](crc, dst, src, size);
}

#ifndef __x86_64__
uint32_t achar_crc32_copy_out(uint32_t crc, void *dst, const void *src, size_t size)
{
    return achar_crc32_copy(crc, dst, src, size);
}
#endif

/* Polynomials are bit-reflected, as CRCs are: the top bit is x^0. */
#define POLYNOMIAL 0xEDB88320U
#define X_TO_THE_8 0x00800000U

static uint32_t multiply(uint32_t a, uint32_t b)
{
    uint32_t product = 0;
    for (; a; a <<= 1) {
        product ^= b & -(a >> 31);
        b = b >> 1 ^ (POLYNOMIAL & -(b & 1));
    }
    return product;
}

/* Each byte that follows multiplies a CRC by x^8. zlib has this too, but before 1.2.12 it builds
 * matrices on every call. */
uint32_t achar_crc32_combine(uint32_t first, uint32_t second, uint64_t second_size)
{
    for (uint32_t power = X_TO_THE_8; first && second_size; second_size >>= 1) {
        if (second_size & 1)
            first = multiply(first, power);
        power = multiply(power, power);
    }
    return first ^ second;
}
