#include "base/crc32.h"
#include "base/crc32_kernels.h"
#include "check.h"

static uint32_t bit_by_bit(uint32_t crc, const unsigned char *bytes, size_t size)
{
    crc = ~crc;
    for (size_t i = 0; i < size; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320U : 0);
    }
    return ~crc;
}

int main(void)
{
    static unsigned char data[2100], copy[sizeof data];
    for (size_t i = 0; i < sizeof data; i++)
        data[i] = (unsigned char)(i * i * 2654435761U >> 13);

    for (achar_crc32_kernel *const *kernel = achar_crc32_kernels(); *kernel; kernel++) {
        for (size_t size = 0; size < 2048; size++) {
            const unsigned char *src = data + size % 33;
            unsigned char *dst = copy + size % 7;
            uint32_t seed = (uint32_t)size * 0x9E3779B9U, expected = bit_by_bit(seed, src, size);
            memset(copy, 0xAA, sizeof copy);
            CHECK((*kernel)(seed, NULL, src, size) == expected);
            CHECK((*kernel)(seed, dst, src, size) == expected);
            CHECK(memcmp(dst, src, size) == 0 && dst[size] == 0xAA);
            memset(copy, 0xAA, sizeof copy);
            CHECK(achar_crc32_copy_out(seed, dst, src, size) == expected);
            CHECK(memcmp(dst, src, size) == 0 && dst[size] == 0xAA);
        }
    }

    CHECK(achar_crc32(0, "123456789", 9) == 0xCBF43926);
    CHECK(achar_crc32(7, NULL, 0) == 7);
    for (size_t cut = 0; cut <= 1000; cut += 125)
        CHECK(achar_crc32_combine(achar_crc32(0, data, cut), achar_crc32(0, data + cut, 1000 - cut),
                                  1000 - cut) == achar_crc32_copy(0, copy, data, 1000));
    return 0;
}
