#include "write/buffered_sink.h"

#include "base/checked.h"
#include "base/crc32.h"
#include "base/error.h"

static achar_status flush(achar_buffered_sink *buffered, achar_error *err)
{
    achar_buffer *pending = &buffered->pending;
    if (pending->failed)
        return achar_fail_memory(err);
    achar_status status = ACHAR_OK;
    if (pending->size)
        status = buffered->sink->write(buffered->sink->context, pending->data, pending->size, err);
    buffered->flushed += pending->size;
    pending->size = 0;
    return status == ACHAR_OK ? achar_progress_poll(buffered->progress, err) : status;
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
            status = flush(buffered, err);
    }
    return status;
}

achar_status achar_buffered_sink_finish(achar_buffered_sink *buffered, achar_status status,
                                        achar_error *err)
{
    if (status == ACHAR_OK)
        status = flush(buffered, err);
    achar_buffer_free(&buffered->pending);
    return status;
}
