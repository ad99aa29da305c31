#include "write/buffered_sink.h"

#include "base/checked.h"
#include "base/crc32.h"
#include "base/error.h"

enum {
    LARGE_WRITE = 256 << 10 /* smaller pieces are gathered before they go to the sink */
};

static achar_status send(achar_buffered_sink *buffered, const void *bytes, size_t size,
                         achar_error *err)
{
    buffered->flushed += size;
    achar_status status =
        size ? buffered->sink->write(buffered->sink->context, bytes, size, err) : ACHAR_OK;
    return status == ACHAR_OK ? achar_progress_poll(buffered->progress, err) : status;
}

achar_status achar_buffered_sink_flush(achar_buffered_sink *buffered, achar_error *err)
{
    achar_buffer *pending = &buffered->pending;
    size_t size = pending->size;
    pending->size = 0;
    return pending->failed ? achar_fail_memory(err) : send(buffered, pending->data, size, err);
}

achar_status achar_buffered_sink_put(achar_buffered_sink *buffered, const void *bytes, size_t size,
                                     achar_error *err)
{
    if (size >= LARGE_WRITE) {
        achar_status status = achar_buffered_sink_flush(buffered, err);
        return status == ACHAR_OK ? send(buffered, bytes, size, err) : status;
    }
    achar_buffer_put(&buffered->pending, bytes, size);
    return buffered->pending.size >= LARGE_WRITE ? achar_buffered_sink_flush(buffered, err)
                                                 : ACHAR_OK;
}

achar_status achar_buffered_sink_values(achar_buffered_sink *buffered, const achar_tensor *tensor,
                                        uint32_t *crc, achar_error *err)
{
    uint64_t total = achar_view_nbytes(&tensor->view);
    uint64_t piece = achar_view_piece_size(&tensor->view);
    achar_status status = ACHAR_OK;
    for (uint64_t done = 0; done < total && status == ACHAR_OK; done += piece) {
        size_t size = achar_min(piece, total - done);
        unsigned char *dst = achar_buffer_extend(&buffered->pending, size);
        if (!dst)
            return achar_fail_memory(err);
        status = achar_gather(&tensor->view, tensor->source, tensor->address, done, dst, size, err);
        if (status != ACHAR_OK)
            return status;
        if (crc)
            *crc = achar_crc32(*crc, dst, size);
        achar_progress_add(buffered->progress, size);
        if (buffered->pending.size >= ACHAR_MIB)
            status = achar_buffered_sink_flush(buffered, err);
    }
    return status;
}

achar_status achar_buffered_sink_finish(achar_buffered_sink *buffered, achar_status status,
                                        achar_error *err)
{
    if (status == ACHAR_OK)
        status = achar_buffered_sink_flush(buffered, err);
    achar_buffer_free(&buffered->pending);
    return status;
}
