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

uint32_t achar_crc32_combine(uint32_t first, uint32_t second, uint64_t second_size)
{
    return first ? (uint32_t)crc32_combine(first, second, (z_off_t)second_size) : second;
}
