/* Writing a file from start to end through a buffer of bounded size. */
#ifndef ACHAR_WRITE_BUFFERED_SINK_H
#define ACHAR_WRITE_BUFFERED_SINK_H

#include "base/buffer.h"
#include "io/output.h"
#include "tensor/tensor.h"

/* Start from {.sink = ..., .meter = ...}. Headers are appended straight to `pending`. */
typedef struct achar_spool {
    const achar_sink *sink;
    achar_meter *meter;
    achar_buffer pending;
    uint64_t flushed;
} achar_spool;

static inline uint64_t achar_spool_position(const achar_spool *spool)
{
    return spool->flushed + spool->pending.size;
}

/* Appends a tensor's logical values in C order, and continues `*crc` over them unless it is NULL.
 */
achar_status achar_spool_values(achar_spool *spool, const achar_tensor *tensor, uint32_t *crc,
                                achar_error *err);

/* Writes the rest if `status` is ACHAR_OK, frees the buffer, and returns the final status. */
achar_status achar_spool_finish(achar_spool *spool, achar_status status, achar_error *err);

#endif
