/* The implementations behind base/crc32.h. Tests compare each one that the CPU can run. */
#ifndef ACHAR_BASE_CRC32_KERNELS_H
#define ACHAR_BASE_CRC32_KERNELS_H

#include <stddef.h>
#include <stdint.h>

/* Continues `crc` over `src`. Unless `dst` is NULL, also copies exactly those bytes to it. */
typedef uint32_t achar_crc32_kernel(uint32_t crc, unsigned char *dst, const unsigned char *src,
                                    size_t size);

achar_crc32_kernel achar_crc32_portable;

/* The kernels that this CPU can run, fastest first, down to achar_crc32_portable and then NULL. */
achar_crc32_kernel *const *achar_crc32_kernels(void);

#endif
