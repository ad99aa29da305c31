#include "base/crc32.h"

#include <string.h>
#include <zlib.h>

uint32_t achar_crc32(uint32_t crc, const void *bytes, size_t size)
{
    return size ? (uint32_t)crc32_z(crc, bytes, size) : crc;
}

uint32_t achar_crc32_copy(uint32_t crc, void *dst, const void *src, size_t size)
{
    return size ? achar_crc32(crc, memcpy(dst, src, size), size) : crc;
}

uint32_t achar_crc32_combine(uint32_t first, uint32_t second, uint64_t second_size)
{
    return (uint32_t)crc32_combine(first, second, (z_off_t)second_size);
}
