/* Writes an archive sequentially, in waves of blocks. Threads copy, checksum and perhaps compress
 * each block of a wave independently: deflate streams that end on a byte boundary can be joined. */
#include "formats/achar/plan.h"

#include <string.h>
#include <zlib.h>

#include "base/checked.h"
#include "base/error.h"
#include "syntax/floats/encode.h"
#include "syntax/zip/write.h"
#include "write/buffered_sink.h"

enum {
    WAVE_SIZE = 17 << 20, /* sixteen full blocks, with the room that compression may need */
    WAVE_BLOCKS = 4096,   /* or this many small ones */
    RAW_DEFLATE = -MAX_WBITS,
    DEFLATE_MEMORY_LEVEL = 8,
    LEAST_CODED_SIZE = 1024, /* the float codec's headers would cost a smaller member its gain */
};

typedef struct block {
    size_t member;
    uint64_t begin;
    size_t size;
    unsigned char *stored;
    size_t stored_size; /* the capacity of `stored`, until the block is ready */
} block;

typedef struct job {
    achar_plan *plan;
    achar_buffered_sink out;
    achar_progress *progress;
    uint16_t flags;

    size_t next_member;
    uint64_t next_begin;
    block *blocks;
    achar_pages wave;

    achar_pages inputs; /* a block for each worker to compress from */
    z_stream streams[ACHAR_MAX_THREADS];
    achar_floats_encoder encoders[ACHAR_MAX_THREADS];
    achar_buffer starts; /* the float codec's index of the member that is being written */
} job;

static bool is_last(const job *j, const block *b)
{
    return b->begin + b->size == j->plan->table.members[b->member].size;
}

/* Well above deflateBound and a flush, and above ACHAR_FLOATS_LONGEST_HEADER. */
static size_t room_to_compress(size_t size)
{
    return size + size / 256 + 64;
}

static size_t choose_wave(job *j)
{
    size_t count = 0, used = 0;
    while (count < WAVE_BLOCKS && j->next_member < j->plan->payload_count) {
        const achar_member *member = &j->plan->table.members[j->next_member];
        size_t size = achar_min(ACHAR_CRC_BLOCK, member->size - j->next_begin);
        size_t room = member->method == ACHAR_STORED ? size : room_to_compress(size);
        if (room > j->wave.size - used)
            break;
        j->blocks[count++] = (block){.member = j->next_member,
                                     .begin = j->next_begin,
                                     .size = size,
                                     .stored = j->wave.data + used,
                                     .stored_size = room};
        used += room;
        j->next_begin += size;
        if (j->next_begin == member->size) {
            j->next_member++;
            j->next_begin = 0;
        }
    }
    return count;
}

static void *allocate_for_zlib(void *unused, unsigned count, unsigned size)
{
    (void)unused;
    return achar_alloc((size_t)count * size);
}

static void free_for_zlib(void *unused, void *memory)
{
    (void)unused;
    achar_free(memory);
}

static achar_status deflate_block(z_stream *z, block *b, unsigned char *input, bool last,
                                  achar_error *err)
{
    z->zalloc = allocate_for_zlib;
    z->zfree = free_for_zlib;
    if ((z->state ? deflateReset(z)
                  : deflateInit2(z, Z_DEFAULT_COMPRESSION, Z_DEFLATED, RAW_DEFLATE,
                                 DEFLATE_MEMORY_LEVEL, Z_DEFAULT_STRATEGY)) != Z_OK)
        return achar_fail_memory(err);
    z->next_in = input;
    z->avail_in = (unsigned)b->size;
    z->next_out = b->stored;
    z->avail_out = (unsigned)b->stored_size;
    int result = deflate(z, last ? Z_FINISH : Z_SYNC_FLUSH);
    if (result != (last ? Z_STREAM_END : Z_OK) || z->avail_in || !z->avail_out)
        return achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                          "zlib %s could not deflate a block of %zu bytes into %zu", zlibVersion(),
                          b->size, b->stored_size);
    b->stored_size -= z->avail_out;
    return ACHAR_OK;
}

/* A member of one block has no header in the file yet, so it is stored if coding gains little. */
static achar_status code_block(job *j, achar_floats_encoder *encoder, block *b,
                               const unsigned char *input, achar_error *err)
{
    achar_member *member = &j->plan->table.members[b->member];
    achar_status status = achar_floats_encode(encoder, b->stored, &b->stored_size, input, b->size,
                                              j->plan->payloads[b->member].numbers, err);
    if (status == ACHAR_OK && b->size == member->size && b->stored_size > b->size - b->size / 32) {
        member->method = ACHAR_STORED;
        memcpy(b->stored, input, b->stored_size = b->size);
    }
    return status;
}

static achar_status prepare_block(void *context, size_t index, unsigned worker, achar_error *err)
{
    job *j = context;
    block *b = &j->blocks[index];
    uint16_t method = j->plan->table.members[b->member].method;
    bool stored = method == ACHAR_STORED;
    unsigned char *bytes = stored ? b->stored : j->inputs.data + worker * ACHAR_CRC_BLOCK;
    uint32_t crc = 0;
    achar_status status =
        achar_plan_render(j->plan, b->member, b->begin, bytes, b->size, &crc, err);
    j->plan->block_crcs[j->plan->payloads[b->member].first_block + b->begin / ACHAR_CRC_BLOCK] =
        crc;
    if (status != ACHAR_OK || stored)
        return status;
    return method == ACHAR_FLOATS
               ? code_block(j, &j->encoders[worker], b, bytes, err)
               : deflate_block(&j->streams[worker], b, bytes, is_last(j, b), err);
}

static achar_status patch_header(achar_buffered_sink *out, const achar_member *member,
                                 achar_error *err)
{
    achar_status status = achar_buffered_sink_flush(out, err);
    if (status != ACHAR_OK)
        return status;
    achar_zip_put_local_header(&out->pending, member);
    size_t size = out->pending.size;
    out->pending.size = 0;
    if (out->pending.failed)
        return achar_fail_memory(err);
    return out->sink->patch(out->sink->context, member->header_offset, out->pending.data, size,
                            err);
}

static achar_status emit_block(job *j, const block *b, achar_error *err)
{
    achar_member *member = &j->plan->table.members[b->member];
    bool first = b->begin == 0, last = is_last(j, b);
    if (first)
        j->starts.size = 0;
    else if (member->method == ACHAR_FLOATS)
        achar_buffer_put_le(&j->starts, member->stored_size, ACHAR_FLOATS_START_SIZE);
    if (j->starts.failed)
        return achar_fail_memory(err);
    member->stored_size += b->stored_size + (last ? j->starts.size : 0);
    if (last)
        achar_plan_sum_blocks(j->plan, b->member);
    if (first) {
        member->header_offset = achar_buffered_sink_position(&j->out);
        achar_zip_put_local_header(&j->out.pending, member);
        member->offset = achar_buffered_sink_position(&j->out);
    }
    achar_status status = achar_buffered_sink_put(&j->out, b->stored, b->stored_size, err);
    if (status == ACHAR_OK && last) {
        achar_buffer_put(&j->out.pending, j->starts.data, j->starts.size);
        if (!j->out.sink->patch)
            achar_zip_put_descriptor(&j->out.pending, member);
        else if (!first)
            status = patch_header(&j->out, member, err);
    }
    achar_progress_add(j->progress, b->size);
    return status == ACHAR_OK ? achar_progress_poll(j->progress, err) : status;
}

static achar_status write_waves(job *j, unsigned threads, achar_error *err)
{
    achar_status status = ACHAR_OK;
    for (size_t count; status == ACHAR_OK && (count = choose_wave(j));) {
        status = achar_parallel_for(count, threads, prepare_block, j, j->progress, err);
        for (size_t i = 0; i < count && status == ACHAR_OK; i++)
            status = emit_block(j, &j->blocks[i], err);
    }
    if (status == ACHAR_OK)
        achar_plan_put_ending(j->plan, &j->out.pending, achar_buffered_sink_position(&j->out),
                              j->flags);
    return status;
}

static uint16_t method_of(const achar_plan *plan, size_t member, uint16_t method)
{
    bool is_small = plan->table.members[member].size < LEAST_CODED_SIZE;
    return member == 0 || (method == ACHAR_FLOATS && is_small) ? ACHAR_STORED : method;
}

achar_status achar_write_ordered(achar_plan *plan, const achar_sink *sink, uint16_t method,
                                 achar_progress *progress, achar_error *err)
{
    job j = {.plan = plan,
             .out.sink = sink,
             .progress = progress,
             .flags = sink->patch ? 0 : ACHAR_ZIP_DESCRIPTOR_FLAG,
             .blocks = achar_alloc_array(achar_min(plan->block_count, WAVE_BLOCKS), sizeof(block))};
    for (size_t i = 0; i < plan->payload_count; i++) {
        achar_member *member = &plan->table.members[i];
        member->method = method_of(plan, i, method);
        member->flags = j.flags;
        member->stored_size = member->crc = 0;
    }
    unsigned threads = achar_threads_for(plan->size);
    size_t wave_size = achar_min(WAVE_SIZE, room_to_compress(plan->size));
    bool ready =
        j.blocks && achar_pages_reserve(&j.wave, wave_size) &&
        (method == ACHAR_STORED || achar_pages_reserve(&j.inputs, threads * ACHAR_CRC_BLOCK));
    achar_status status = ready ? write_waves(&j, threads, err) : achar_fail_memory(err);

    for (size_t i = 0; i < threads; i++) {
        if (j.streams[i].state)
            (void)deflateEnd(&j.streams[i]);
        achar_floats_encoder_free(&j.encoders[i]);
    }
    achar_buffer_free(&j.starts);
    achar_free(j.blocks);
    achar_pages_free(&j.wave);
    achar_pages_free(&j.inputs);
    return achar_buffered_sink_finish(&j.out, status, err);
}
