/* The system's Zstandard library. It is loaded on first use, so that building achar needs no
 * headers of it and only files with coded members need it at all. */
#ifndef ACHAR_SYNTAX_FLOATS_ZSTD_H
#define ACHAR_SYNTAX_FLOATS_ZSTD_H

#include "achar.h"
#include "base/buffer.h"

/* Start from {0}. One thread uses it at a time. */
typedef struct achar_zstd {
    void *compressor, *decompressor;
} achar_zstd;

/* Fails with ACHAR_E_IO if the library is missing, so that nobody takes the file for damaged. The
 * functions below call this themselves. */
achar_status achar_zstd_load(achar_error *err);

/* Replaces what `frame` holds with one frame. `seeks_matches` is false for data that
 * only entropy coding makes smaller. */
achar_status achar_zstd_compress(achar_zstd *zstd, achar_buffer *frame, const void *src,
                                 size_t size, bool seeks_matches, achar_error *err);

/* Fails with ACHAR_E_CORRUPT unless the untrusted `frame` is one frame of exactly `size` bytes. */
achar_status achar_zstd_decompress(achar_zstd *zstd, void *dst, size_t size, const void *frame,
                                   size_t frame_size, achar_error *err);

void achar_zstd_free(achar_zstd *zstd);

#endif
