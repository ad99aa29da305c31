/* Copies a plan's tensors, so that the originals may change while it is written. */
#include "formats/achar/plan.h"

#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/checked.h"
#include "base/error.h"

enum {
    CHUNK = 4 << 20,
    CACHE_LINE = 64,
    LEAST_STREAMED = 64 << 10
};

typedef struct job {
    const achar_payload *payloads;
    size_t count;
    uint64_t *starts; /* each payload's offset in the snapshot, and last the total size */
    unsigned char *snapshot;
    achar_progress *progress;
} job;

/* Copies with non-temporal stores, which avoid reading the destination into the cache. memcpy uses
 * them only for sizes far above our chunks. `dst` must be aligned to a cache line. */
static void copy_past_cache(unsigned char *dst, const unsigned char *src, size_t size)
{
    size_t at = 0;
#ifdef __SSE2__
    if (size >= LEAST_STREAMED) {
#pragma GCC unroll 4
        for (; at < size - size % CACHE_LINE; at += sizeof(__m128i))
            _mm_stream_si128((__m128i *)(dst + at), _mm_loadu_si128((const __m128i *)(src + at)));
        _mm_sfence();
    }
#endif
    memcpy(dst + at, src + at, size - at);
}

static size_t payload_at(const job *j, uint64_t offset)
{
    size_t low = 0, high = j->count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (j->starts[middle] <= offset)
            low = middle;
        else
            high = middle;
    }
    return low;
}

static achar_status copy_chunk(void *context, size_t index, unsigned worker, achar_error *err)
{
    (void)worker;
    const job *j = context;
    uint64_t start = (uint64_t)index * CHUNK, end = achar_min(start + CHUNK, j->starts[j->count]);
    achar_status status = ACHAR_OK;
    for (size_t i = payload_at(j, start); j->starts[i] < end && status == ACHAR_OK; i++) {
        const achar_payload *payload = &j->payloads[i];
        uint64_t from = achar_max(start, j->starts[i]), begin = from - j->starts[i];
        size_t size = achar_min(end - from, achar_view_nbytes(&payload->view) - begin);
        if (payload->plain && size)
            copy_past_cache(j->snapshot + from,
                            (const unsigned char *)(uintptr_t)(payload->address + begin), size);
        else
            status = achar_gather(&payload->view, payload->source, payload->address, begin,
                                  j->snapshot + from, size, err);
    }
    achar_progress_add(j->progress, end - start);
    return status;
}

achar_status achar_plan_snapshot(achar_plan *plan, achar_pages *pages, achar_progress *progress,
                                 achar_error *err)
{
    if (plan->has_snapshot)
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET, "the plan has its snapshot");
    achar_payload *payloads = plan->payloads + plan->first_tensor;
    size_t count = plan->payload_count - plan->first_tensor;
    uint64_t *starts = achar_alloc_array(count + 1, sizeof *starts);
    if (!starts)
        return achar_fail_memory(err);
    for (size_t i = 0; i < count; i++)
        starts[i + 1] =
            starts[i] + achar_round_up(achar_view_nbytes(&payloads[i].view), CACHE_LINE);

    uint64_t size = starts[count];
    achar_status status = (size_t)size == size && achar_pages_reserve(pages, (size_t)size)
                              ? ACHAR_OK
                              : achar_fail_memory(err);
    job j = {payloads, count, starts, pages->data, progress};
    achar_progress_restart(progress, size);
    if (status == ACHAR_OK)
        status = achar_parallel_for(achar_divide_up(size, CHUNK), achar_threads_for(size),
                                    copy_chunk, &j, progress, err);
    plan->has_snapshot = status == ACHAR_OK;
    for (size_t i = 0; i < count && plan->has_snapshot; i++) {
        payloads[i].plain = true;
        payloads[i].address = (uintptr_t)(pages->data + starts[i]);
    }
    achar_free(starts);
    return status;
}
