/* Writes a file sequentially through a buffer of bounded size. */
#ifndef ACHAR_WRITE_BUFFERED_SINK_H
#define ACHAR_WRITE_BUFFERED_SINK_H

#include "base/buffer.h"
#include "io/output.h"
#include "tensor/tensor.h"

/* Start from {.sink = ..., .progress = ...}. Headers are appended straight to `pending`. */
typedef struct achar_buffered_sink {
    const achar_sink *sink;
    achar_progress *progress;
    achar_buffer pending;
    uint64_t flushed;
} achar_buffered_sink;

static inline uint64_t achar_buffered_sink_position(const achar_buffered_sink *buffered)
{
    return buffered->flushed + buffered->pending.size;
}

achar_status achar_buffered_sink_put(achar_buffered_sink *buffered, const void *bytes, size_t size,
                                     achar_error *err);
achar_status achar_buffered_sink_flush(achar_buffered_sink *buffered, achar_error *err);

/* Appends a tensor's logical values in C order, and updates `*crc` unless it is NULL. */
achar_status achar_buffered_sink_values(achar_buffered_sink *buffered, const achar_tensor *tensor,
                                        uint32_t *crc, achar_error *err);

/* Writes the rest if `status` is ACHAR_OK, frees the buffer, and returns the final status. */
achar_status achar_buffered_sink_finish(achar_buffered_sink *buffered, achar_status status,
                                        achar_error *err);

#endif
