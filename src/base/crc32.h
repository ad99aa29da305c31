/* The CRC-32 of ZIP and zlib, on the fastest instructions that this CPU has. Start from 0. */
#ifndef ACHAR_BASE_CRC32_H
#define ACHAR_BASE_CRC32_H

#include <stddef.h>
#include <stdint.h>

uint32_t achar_crc32(uint32_t crc, const void *bytes, size_t size);

/* Copies, and returns the CRC of what `dst` received, even if `src` changes meanwhile. */
uint32_t achar_crc32_copy(uint32_t crc, void *dst, const void *src, size_t size);

/* The same for a `dst` that will not be read soon. Where it can, it writes past the CPU's caches,
 * which spares reading what it overwrites. */
uint32_t achar_crc32_copy_out(uint32_t crc, void *dst, const void *src, size_t size);

/* Returns the CRC of two concatenated ranges, given the CRC of each. */
uint32_t achar_crc32_combine(uint32_t first, uint32_t second, uint64_t second_size);

#endif
