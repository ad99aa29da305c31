/* Reads parts of members. A block is read in full and checked on first use, and after that only the
 * wanted bytes are read. Nothing here holds a lock, so the process may fork at any time. */
#include "read/read_range.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/crc32.h"
#include "base/error.h"
#include "base/memory.h"
#include "io/file.h"
#include "io/reopen.h"
#include "read/read_members.h"
#include "syntax/npy/read.h"

#define BLOCK ACHAR_CRC_BLOCK

/* Bytes read between progress checks, and in one request to a callback. */
#define STEP (8 * ACHAR_MIB)

enum {
    MOST_REWINDS = 2,
    SHORT_PASS = 4 * BLOCK, /* what reading a row or two may decode and leave unused */
};

typedef struct member_state {
    achar_source source; /* its context is this state */
    const achar_reader *reader;
    _Atomic uint64_t offset; /* of the data in the file; ACHAR_NO_OFFSET before check_headers */
    atomic_bool *checked;    /* one for each block that has a CRC, or else one for the member */
    _Atomic pid_t checker;   /* the process in which a thread is checking the one CRC, or 0 */
} member_state;

/* A thread's place in a compressed member, and the block that it inflated last. */
typedef struct inflation {
    achar_stream stream;
    unsigned rewinds;
    uint64_t decoded, used; /* bytes, since the last rewind */
    uint64_t wasted;        /* by the float codec's earlier passes */
    FILE *inflated;         /* the inflated member, after too many backward seeks */
    unsigned char block[BLOCK];
} inflation;

struct achar_cache {
    member_state *members;
    atomic_bool *checked;
    _Atomic(inflation *) idle[ACHAR_MAX_THREADS];
};

/* A read in progress. Positions count from the start of the member, header included. */
typedef struct part {
    member_state *state;
    const achar_member *member;
    const achar_input *input;
    uint64_t position, end;
    unsigned char *dst;
} part;

static size_t index_of(const member_state *state)
{
    return (size_t)(state - state->reader->cache->members);
}

static uint64_t block_end(const achar_member *member, uint64_t position)
{
    return achar_min((position / BLOCK + 1) * BLOCK, member->size);
}

static void advance(part *p, uint64_t size)
{
    p->position += size;
    p->dst += size;
}

static achar_status check_headers(member_state *state, achar_error *err)
{
    if (state->offset != ACHAR_NO_OFFSET)
        return ACHAR_OK;
    const achar_member *member = &state->reader->table.members[index_of(state)];
    achar_stream stream = {0};
    achar_status status =
        achar_stream_open(&stream, achar_reader_input(state->reader, member), member, err);
    /* The NPY header only repeats the manifest, which is not worth decoding a whole block for. */
    if (status == ACHAR_OK && member->array && member->method != ACHAR_FLOATS)
        status = achar_npy_pass_header(&stream, err);
    if (status == ACHAR_OK)
        state->offset = stream.offset;
    achar_stream_free(&stream);
    return status;
}

/* Checks a member that has a single CRC. Other threads wait for the result, rather than repeat
 * it. */
static achar_status check_member_crc(member_state *state, achar_error *err)
{
    while (!*state->checked) {
        pid_t self = getpid();
        if (atomic_exchange(&state->checker, self) == self) {
            (void)nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
            continue;
        }
        achar_request request = {.member = index_of(state)};
        achar_status status = achar_read_members(state->reader, &request, 1, NULL, err);
        *state->checked = status == ACHAR_OK;
        state->checker = 0;
        if (status != ACHAR_OK)
            return status;
    }
    return ACHAR_OK;
}

/* Stored members. */

static achar_status check_stored_block(const part *p, uint64_t begin, const unsigned char *bytes,
                                       achar_error *err)
{
    uint32_t crc = achar_crc32(0, bytes, block_end(p->member, begin) - begin);
    achar_status status = achar_check_block(p->member, begin / BLOCK, crc, err);
    p->state->checked[begin / BLOCK] = status == ACHAR_OK;
    return status;
}

/* Reads and checks a block of which only a part is wanted. */
static achar_status read_edge(part *p, achar_error *err)
{
    uint64_t begin = p->position / BLOCK * BLOCK, end = block_end(p->member, begin);
    unsigned char *block = achar_alloc(end - begin);
    if (!block)
        return achar_fail_memory(err);
    achar_status status =
        achar_input_read(p->input, p->state->offset + begin, block, end - begin, err);
    if (status == ACHAR_OK)
        status = check_stored_block(p, begin, block, err);
    if (status == ACHAR_OK) {
        uint64_t size = achar_min(end, p->end) - p->position;
        memcpy(p->dst, block + (p->position - begin), size);
        advance(p, size);
    }
    achar_free(block);
    return status;
}

static bool covers_block(const part *p, uint64_t position)
{
    return position % BLOCK == 0 && block_end(p->member, position) <= p->end;
}

/* Reads straight into `dst` while each block is either wanted in full or already checked. */
static achar_status read_blocks(part *p, achar_error *err)
{
    uint64_t most = p->input->callback.read ? STEP : BLOCK, end = p->position;
    while (end < p->end && end - p->position < most &&
           (covers_block(p, end) || p->state->checked[end / BLOCK]))
        end = achar_min(block_end(p->member, end), p->end);
    if (end == p->position)
        return read_edge(p, err);
    achar_status status =
        achar_input_read(p->input, p->state->offset + p->position, p->dst, end - p->position, err);
    while (status == ACHAR_OK && p->position < end) {
        if (covers_block(p, p->position))
            status = check_stored_block(p, p->position, p->dst, err);
        advance(p, achar_min(block_end(p->member, p->position), end) - p->position);
    }
    return status;
}

static achar_status read_stored(part *p, achar_error *err)
{
    if (!achar_member_has_block_crcs(p->member))
        return achar_input_read(p->input, p->state->offset + p->position, p->dst,
                                p->end - p->position, err);
    achar_status status = ACHAR_OK;
    while (status == ACHAR_OK && p->position < p->end)
        status = read_blocks(p, err);
    return status;
}

/* Compressed members. */

static void forget_member(inflation *work)
{
    if (work->inflated)
        (void)fclose(work->inflated);
    work->inflated = NULL;
    work->wasted = work->rewinds = 0;
}

static void inflation_free(inflation *work)
{
    if (!work)
        return;
    forget_member(work);
    achar_stream_free(&work->stream);
    achar_free(work);
}

static achar_status inflate_block(inflation *work, achar_error *err)
{
    achar_stream *stream = &work->stream;
    uint64_t begin = stream->position;
    stream->crc = 0;
    work->decoded += BLOCK;
    achar_status status =
        achar_stream_read(stream, work->block, block_end(stream->member, begin) - begin, err);
    return status == ACHAR_OK ? achar_check_block(stream->member, begin / BLOCK, stream->crc, err)
                              : status;
}

/* Counts a rewind. The float codec can start at any block, so there only long passes that use
 * little of what they decode count, and reading rows at random does not. */
static bool rewinds_too_often(inflation *work)
{
    const achar_member *member = work->stream.member;
    if (member->method == ACHAR_DEFLATED)
        return ++work->rewinds > MOST_REWINDS;
    if (work->decoded > SHORT_PASS && work->used < work->decoded / 2)
        work->wasted += work->decoded;
    return work->wasted / MOST_REWINDS > member->size;
}

/* A transposed tensor is read in many passes, each of which would decompress it again. After a few,
 * the member is inflated into a temporary file, if one can be created. */
static achar_status rewind_member(inflation *work, const part *p, achar_error *err)
{
    achar_stream *stream = &work->stream;
    if (stream->member != p->member)
        forget_member(work);
    else if (rewinds_too_often(work))
        work->inflated = tmpfile();
    work->decoded = work->used = 0;
    achar_status status = achar_stream_start(stream, p->input, p->member, p->state->offset, err);
    stream->floats.expected_end = p->member->size;
    while (status == ACHAR_OK && work->inflated && stream->position < p->member->size) {
        size_t size = block_end(p->member, stream->position) - stream->position;
        status = inflate_block(work, err);
        if (status == ACHAR_OK &&
            (fwrite(work->block, 1, size, work->inflated) != size || fflush(work->inflated) != 0))
            return achar_fail_system(err, errno, "cannot unpack member '%s' into a temporary file",
                                     p->member->name);
    }
    return status;
}

static achar_status read_inflated(inflation *work, part *p, achar_error *err)
{
    achar_stream *stream = &work->stream;
    achar_status status = ACHAR_OK;
    if (stream->member != p->member ||
        (!work->inflated && block_end(p->member, p->position) < stream->position))
        status = rewind_member(work, p, err);
    if (status == ACHAR_OK && work->inflated)
        return achar_file_read(fileno(work->inflated), p->position, p->dst, p->end - p->position,
                               err);
    stream->floats.expected_end = p->end;
    work->used += p->end - p->position;
    while (status == ACHAR_OK && p->position < p->end) {
        uint64_t begin = p->position / BLOCK * BLOCK;
        if (stream->position <= begin &&
            (status = achar_stream_advance(stream, begin, err)) == ACHAR_OK)
            status = inflate_block(work, err);
        if (status == ACHAR_OK) {
            uint64_t size = achar_min(stream->position, p->end) - p->position;
            memcpy(p->dst, work->block + (p->position - begin), size);
            advance(p, size);
        }
    }
    return status;
}

/* Gives each thread a fixed slot, so that it resumes inflating where it stopped. */
static size_t own_slot(void)
{
    static atomic_size_t threads_seen;
    static _Thread_local size_t number;
    if (!number)
        number = ++threads_seen;
    return number % ACHAR_MAX_THREADS;
}

static achar_status read_compressed(part *p, achar_error *err)
{
    _Atomic(inflation *) *slot = &p->state->reader->cache->idle[own_slot()];
    inflation *work = atomic_exchange(slot, NULL);
    if (!work && !(work = achar_alloc_array(1, sizeof *work)))
        return achar_fail_memory(err);
    achar_status status = read_inflated(work, p, err);
    inflation_free(status == ACHAR_OK ? atomic_exchange(slot, work) : work);
    return status;
}

/* Any member. */

static achar_status read_checked(void *context, uint64_t address, void *dst, size_t size,
                                 achar_error *err)
{
    member_state *state = context;
    const achar_member *member = &state->reader->table.members[index_of(state)];
    if (!achar_within(address, size, achar_member_data_size(member)))
        return achar_fail(err, ACHAR_E_RANGE, ACHAR_NO_OFFSET, "a read passes the end of a member");
    if (size == 0)
        return ACHAR_OK;
    bool has_one_crc = member->has_crc && !achar_member_has_block_crcs(member);
    achar_status status = has_one_crc ? check_member_crc(state, err) : ACHAR_OK;
    if (status != ACHAR_OK)
        return status;
    achar_input in_memory = achar_input_over(member->bytes, member->size);
    part p = {.state = state,
              .member = member,
              .input = member->bytes ? &in_memory : achar_reader_input(state->reader, member),
              .position = member->data_offset + address,
              .end = member->data_offset + address + size,
              .dst = dst};
    status = check_headers(state, err);
    if (status == ACHAR_OK)
        status = member->method == ACHAR_STORED ? read_stored(&p, err) : read_compressed(&p, err);
    return achar_error_in_member(state->reader, index_of(state), status, err);
}

const achar_source *achar_member_source(const achar_reader *reader, size_t member)
{
    return &reader->cache->members[member].source;
}

static achar_status check_request(const achar_entry *entry, const achar_member *member,
                                  uint64_t begin, size_t size, achar_extent *extent,
                                  achar_error *err)
{
    if (!achar_view_measure(&entry->view, extent) ||
        !achar_view_fits(&entry->view, entry->offset, achar_member_data_size(member)))
        return achar_fail(err, ACHAR_E_RANGE, ACHAR_NO_OFFSET, "the slice lies outside tensor '%s'",
                          entry->name);
    if (!achar_within(begin, size, extent->nbytes))
        return achar_fail(err, ACHAR_E_RANGE, ACHAR_NO_OFFSET,
                          "tensor '%s' has %" PRIu64 " bytes, so not %zu from byte %" PRIu64,
                          entry->name, extent->nbytes, size, begin);
    return achar_entry_check_expansion(entry, err);
}

typedef struct gathering {
    const achar_entry *entry;
    const achar_source *source;
    uint64_t begin;
    char *dst;
    size_t size;
    achar_progress *progress;
} gathering;

static achar_status gather_step(void *context, size_t index, unsigned worker, achar_error *err)
{
    (void)worker;
    const gathering *g = context;
    size_t done = index * STEP, step = achar_min(g->size - done, STEP);
    achar_status status = achar_gather(&g->entry->view, g->source, g->entry->offset,
                                       g->begin + done, g->dst + done, step, err);
    achar_progress_add(g->progress, step);
    return status;
}

achar_status achar_read_values(const achar_reader *reader, const achar_entry *entry, uint64_t begin,
                               void *dst, size_t size, achar_progress *progress, achar_error *err)
{
    achar_status status = achar_entry_check_readable(entry, err);
    if (status != ACHAR_OK)
        return status;
    const achar_member *member = &reader->table.members[entry->member];
    const achar_view *view = &entry->view;
    achar_extent extent;
    if ((status = check_request(entry, member, begin, size, &extent, err)) != ACHAR_OK)
        return status;
    uint64_t data_size = achar_member_data_size(member);
    if (size == data_size && achar_view_is_dense(view, false) && !achar_view_is_lazy(view))
        return achar_read_members(reader, &(achar_request){entry->member, dst}, 1, progress, err);

    gathering g = {entry, achar_member_source(reader, entry->member), begin, dst, size, progress};
    /* Each thread would inflate a member from its start. */
    bool overlaps = reader->input.callback.is_remote && member->method != ACHAR_DEFLATED;
    return achar_parallel_for(achar_divide_up(size, STEP), overlaps ? achar_network_threads() : 1,
                              gather_step, &g, progress, err);
}

bool achar_member_is_mappable(const achar_reader *reader, size_t member)
{
    const achar_member *row = &reader->table.members[member];
    return row->method == ACHAR_STORED && !row->bytes &&
           achar_input_is_file(achar_reader_input(reader, row));
}

achar_status achar_member_locate(const achar_reader *reader, size_t member, uint64_t *offset,
                                 achar_error *err)
{
    if (!achar_member_is_mappable(reader, member))
        return achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                          "only uncompressed data in a file can be mapped");
    member_state *state = &reader->cache->members[member];
    achar_status status = check_headers(state, err);
    *offset = state->offset + reader->table.members[member].data_offset;
    return achar_error_in_member(reader, member, status, err);
}

static size_t flag_count(const achar_member *member)
{
    return member->block_crcs ? achar_block_crc_count(member->size) : 1;
}

achar_status achar_cache_new(achar_cache **cache, const achar_reader *reader, achar_error *err)
{
    const achar_table *table = &reader->table;
    size_t flags = 0;
    for (size_t i = 0; i < table->member_count; i++)
        flags += flag_count(&table->members[i]);
    achar_cache *made = *cache = achar_alloc_array(1, sizeof *made);
    if (!made || !(made->members = achar_alloc_array(table->member_count, sizeof *made->members)) ||
        !(made->checked = achar_alloc_array(flags, sizeof *made->checked)))
        return achar_fail_memory(err);
    atomic_bool *checked = made->checked;
    for (size_t i = 0; i < table->member_count; i++) {
        member_state *state = &made->members[i];
        state->source = (achar_source){.read = read_checked, .context = state};
        state->reader = reader;
        atomic_init(&state->offset, ACHAR_NO_OFFSET);
        state->checked = checked;
        checked += flag_count(&table->members[i]);
    }
    return ACHAR_OK;
}

void achar_cache_free(achar_cache *cache)
{
    if (!cache)
        return;
    for (size_t i = 0; i < ACHAR_MAX_THREADS; i++)
        inflation_free(cache->idle[i]);
    achar_free(cache->members);
    achar_free(cache->checked);
    achar_free(cache);
}
