/* Writes an uncompressed archive in parallel. Offsets are known beforehand, so the file is cut into
 * equal chunks, each of which a thread builds, checksums and writes in one call. The CRC of a
 * member that crosses chunks is patched into its local header at the end. */
#include "formats/achar/plan.h"

#include <string.h>

#include "base/checked.h"
#include "base/crc32.h"
#include "base/cursor.h"
#include "base/error.h"
#include "syntax/zip/write.h"

/* No smaller than a CRC block, so that a block is cut at most once. It is also one huge page of the
 * page cache. */
#define CHUNK_SIZE (2 * ACHAR_CRC_BLOCK)

#define LEAST_DIRECT_SIZE (8 * ACHAR_MIB)

typedef struct job {
    achar_plan *plan;
    achar_output *output;
    achar_progress *progress;
    uint64_t body_size; /* everything before the checksums member */
    bool direct;
    uint32_t *second_halves; /* for a block that crosses chunks, the CRC of its second part */
    achar_pages buffers;
    achar_buffer headers[ACHAR_MAX_THREADS];
    achar_buffer ending; /* begins with the body's last, partial disk block */
} job;

typedef struct chunk {
    uint64_t start, end;
    unsigned char *bytes;
} chunk;

static uint64_t end_of(const achar_member *member)
{
    return member->offset + member->size;
}

static bool lay_out(job *j)
{
    achar_buffer *header = &j->headers[0];
    for (size_t i = 0; i < j->plan->payload_count; i++) {
        achar_member *member = &j->plan->table.members[i];
        member->method = ACHAR_STORED;
        member->flags = 0;
        member->stored_size = member->size;
        member->header_offset = j->body_size;
        header->size = 0;
        achar_zip_put_local_header(header, member);
        member->offset = member->header_offset + header->size;
        j->body_size = end_of(member);
    }
    return !header->failed;
}

static size_t member_at(const achar_plan *plan, uint64_t offset)
{
    size_t low = 0, high = plan->payload_count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (plan->table.members[middle].header_offset <= offset)
            low = middle;
        else
            high = middle;
    }
    return low;
}

static achar_status render_data(job *j, size_t index, const chunk *c, uint32_t *member_crc,
                                achar_error *err)
{
    const achar_member *member = &j->plan->table.members[index];
    uint64_t stop = achar_min(c->end, end_of(member));
    for (uint64_t at = achar_max(c->start, member->offset), size; at < stop; at += size) {
        uint64_t begin = at - member->offset, within = begin % ACHAR_CRC_BLOCK;
        size = achar_min(stop - at, ACHAR_CRC_BLOCK - within);
        uint32_t crc = 0;
        achar_status status =
            achar_plan_render(j->plan, index, begin, c->bytes + (at - c->start), size, &crc, err);
        if (status != ACHAR_OK)
            return status;
        uint32_t *crcs = within ? j->second_halves : j->plan->block_crcs;
        crcs[j->plan->payloads[index].first_block + begin / ACHAR_CRC_BLOCK] = crc;
        *member_crc = achar_crc32_combine(*member_crc, crc, size);
        achar_progress_add(j->progress, size);
    }
    return ACHAR_OK;
}

static achar_status render_chunk(job *j, const chunk *c, achar_buffer *header, achar_error *err)
{
    for (size_t i = member_at(j->plan, c->start); i < j->plan->payload_count; i++) {
        achar_member member = j->plan->table.members[i];
        if (member.header_offset >= c->end)
            break;
        member.crc = 0;
        achar_status status = render_data(j, i, c, &member.crc, err);
        if (status != ACHAR_OK)
            return status;
        if (member.offset <= c->start)
            continue;
        header->size = 0;
        achar_zip_put_local_header(header, &member);
        if (header->failed)
            return achar_fail_memory(err);
        uint64_t from = achar_max(member.header_offset, c->start);
        memcpy(c->bytes + (from - c->start), header->data + (from - member.header_offset),
               achar_min(member.offset, c->end) - from);
    }
    return ACHAR_OK;
}

static achar_status write_chunk(void *context, size_t index, unsigned worker, achar_error *err)
{
    job *j = context;
    chunk c = {.start = index * CHUNK_SIZE, .bytes = j->buffers.data + worker * CHUNK_SIZE};
    c.end = achar_min(c.start + CHUNK_SIZE, j->body_size);
    achar_status status = render_chunk(j, &c, &j->headers[worker], err);
    if (status != ACHAR_OK)
        return status;
    size_t rest = c.end % ACHAR_DIRECT_ALIGNMENT, size = c.end - c.start - rest;
    if (rest)
        achar_buffer_put(&j->ending, c.bytes + size, rest);
    return achar_output_write_at(j->output, c.start, c.bytes, size, err);
}

static achar_status write_body(job *j, achar_error *err)
{
    achar_status status =
        j->body_size > CHUNK_SIZE ? achar_output_reserve(j->output, j->body_size, err) : ACHAR_OK;
    if (status != ACHAR_OK)
        return status;
    j->direct = j->body_size >= LEAST_DIRECT_SIZE && achar_output_begin_direct(j->output);
    unsigned threads =
        j->direct ? achar_io_threads_for(j->body_size) : achar_threads_for(j->body_size);
    if (!achar_pages_reserve(&j->buffers, threads * achar_min(CHUNK_SIZE, j->body_size)))
        return achar_fail_memory(err);
    status = achar_parallel_for(achar_divide_up(j->body_size, CHUNK_SIZE), threads, write_chunk, j,
                                j->progress, err);
    return status == ACHAR_OK ? achar_output_end_direct(j->output, err) : status;
}

static void join_halves(job *j, size_t index)
{
    const achar_member *member = &j->plan->table.members[index];
    size_t block = j->plan->payloads[index].first_block;
    for (uint64_t at = member->offset; at < end_of(member); at += ACHAR_CRC_BLOCK, block++) {
        uint64_t end = achar_min(at + ACHAR_CRC_BLOCK, end_of(member));
        uint64_t cut = achar_round_up(at + 1, CHUNK_SIZE);
        if (cut < end)
            j->plan->block_crcs[block] =
                achar_crc32_combine(j->plan->block_crcs[block], j->second_halves[block], end - cut);
    }
    achar_plan_sum_blocks(j->plan, index);
}

static bool needs_patch(const achar_member *member)
{
    return member->header_offset / CHUNK_SIZE != (end_of(member) - 1) / CHUNK_SIZE;
}

static achar_status finish(job *j, achar_error *err)
{
    const achar_member *members = j->plan->table.members;
    for (size_t i = 0; i < j->plan->payload_count; i++) {
        join_halves(j, i);
        /* Direct writes bypassed the cache, so prefetch all the pages to patch at once. */
        if (j->direct && needs_patch(&members[i]))
            achar_output_expect_patch(j->output,
                                      members[i].header_offset + ACHAR_ZIP_LOCAL_CRC_OFFSET);
    }
    uint64_t offset = j->body_size - j->ending.size;
    achar_plan_put_ending(j->plan, &j->ending, j->body_size, 0);
    if (j->ending.failed)
        return achar_fail_memory(err);
    achar_status status =
        achar_output_write_at(j->output, offset, j->ending.data, j->ending.size, err);

    for (size_t i = 0; i < j->plan->payload_count && status == ACHAR_OK; i++) {
        if (!needs_patch(&members[i]))
            continue;
        unsigned char crc[sizeof members[i].crc];
        achar_store_le(crc, members[i].crc, sizeof crc);
        status = achar_output_write_at(
            j->output, members[i].header_offset + ACHAR_ZIP_LOCAL_CRC_OFFSET, crc, sizeof crc, err);
    }
    return status;
}

achar_status achar_write_parallel(achar_plan *plan, achar_output *output, achar_progress *progress,
                                  achar_error *err)
{
    job j = {.plan = plan,
             .output = output,
             .progress = progress,
             .second_halves = achar_alloc_array(plan->block_count, sizeof *j.second_halves)};
    achar_status status =
        j.second_halves && lay_out(&j) ? write_body(&j, err) : achar_fail_memory(err);
    achar_pages_free(&j.buffers);
    if (status == ACHAR_OK)
        status = finish(&j, err);
    achar_free(j.second_halves);
    for (size_t i = 0; i < ACHAR_MAX_THREADS; i++)
        achar_buffer_free(&j.headers[i]);
    achar_buffer_free(&j.ending);
    return status;
}
