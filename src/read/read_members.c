/* Reads entire members. The work is cut into tasks of two kinds: a run of small adjacent members,
 * which one system call fetches, and a piece of a large member, which is read or
 * decoded straight into place. */
#include "read/read_members.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/crc32.h"
#include "base/error.h"
#include "base/error_context.h"
#include "base/memory.h"
#include "syntax/npy/read.h"

/* Sizes in bytes; `piece` is a multiple of ACHAR_CRC_BLOCK. */
typedef struct task_sizes {
    uint64_t small_member, gap, run, piece;
} task_sizes;

static const task_sizes for_files = {
    .small_member = 32 << 10, .gap = 8 << 10, .run = 512 << 10, .piece = 4 << 20};

/* A callback's request may cross a network, so each is large. A run has room for the headers of
 * tensors whose sizes add up to a power of two. */
static const task_sizes for_callbacks = {
    .small_member = 9 << 20, .gap = 64 << 10, .run = 9 << 20, .piece = 8 << 20};

typedef struct item {
    const achar_member *member;
    unsigned char *dst;
    size_t request;
    uint64_t offset; /* of the stored bytes, once a member that is read in pieces is located */
} item;

typedef struct task {
    size_t first, count; /* a run's items; a piece has a count of 0 */
    uint64_t begin, end; /* a run's range of the file, or a piece's of the member */
    uint32_t crc;        /* of a piece */
    char *fault;         /* the damage found in a piece, when collecting faults */
} task;

typedef struct worker {
    achar_stream stream;
    achar_buffer fetched;
} worker;

typedef struct batch {
    const achar_reader *reader;
    const task_sizes *sizes;
    item *items;
    size_t item_count;
    task *tasks;
    size_t task_count, task_capacity;
    worker *workers;
    unsigned threads;
    char **faults; /* collects damage for each request; if NULL, the first damage fails the read */
    const achar_relay *relay;
    bool cold;
    size_t stretch; /* how many neighbouring tasks a thread takes at a time */
    achar_progress *progress;
    atomic_bool cancelled;
} batch;

static achar_status error_in_file(const achar_reader *reader, const achar_member *member,
                                  achar_status status, achar_error *err)
{
    if (!member->file)
        return status;
    return achar_error_in(status, reader->format->is_index ? "shard" : "pack",
                          reader->shards[member->file - 1]->path, err);
}

achar_status achar_error_in_member(const achar_reader *reader, size_t member, achar_status status,
                                   achar_error *err)
{
    if (!achar_is_file_fault(status))
        return status;
    for (size_t i = 0; i < reader->table.entry_count; i++) {
        const achar_entry *entry = &reader->table.entries[i];
        if (entry->member == member && entry->name) {
            if (err && reader->format->if_edited && status == ACHAR_E_CORRUPT)
                achar_error_set(err, status, 0, err->offset, "%.300s (%s)", err->message,
                                reader->format->if_edited);
            (void)achar_error_in(status, "tensor", entry->name, err);
            break;
        }
    }
    return error_in_file(reader, &reader->table.members[member], status, err);
}

static achar_status check_crc(const achar_member *member, uint64_t begin, uint64_t end,
                              uint32_t crc, uint32_t recorded, achar_error *err)
{
    if (crc == recorded)
        return ACHAR_OK;
    bool placed = member->offset != ACHAR_NO_OFFSET && member->method == ACHAR_STORED;
    return achar_fail(err, ACHAR_E_CORRUPT, placed ? member->offset + begin : member->header_offset,
                      "member '%s' is damaged: bytes %" PRIu64 " to %" PRIu64
                      " have the checksum %08" PRIx32 ", not %08" PRIx32,
                      member->name, begin, end, crc, recorded);
}

achar_status achar_check_block(const achar_member *member, uint64_t block, uint32_t crc,
                               achar_error *err)
{
    if (!achar_member_has_block_crcs(member))
        return ACHAR_OK;
    uint64_t begin = block * ACHAR_CRC_BLOCK;
    return check_crc(member, begin, achar_min(begin + ACHAR_CRC_BLOCK, member->size), crc,
                     member->block_crcs ? member->block_crcs[block] : member->crc, err);
}

static achar_status check_member_crc(const achar_member *member, uint32_t crc, achar_error *err)
{
    return member->has_crc ? check_crc(member, 0, member->size, crc, member->crc, err) : ACHAR_OK;
}

/* Handles an item's failure. When collecting faults, stores damage in `*fault` and succeeds. */
static achar_status handle_failure(const batch *b, const item *it, achar_status status,
                                   char **fault, achar_error *cause)
{
    if (status == ACHAR_OK)
        return status;
    if (!b->faults)
        return achar_error_in_member(b->reader, (size_t)(it->member - b->reader->table.members),
                                     status, cause);
    bool bad_sector =
        status == ACHAR_E_IO && cause->system_errno == EIO && !b->reader->input.callback.read;
    if (!achar_is_file_fault(status) && !bad_sector)
        return status;
    /* What a library cannot decode may well be valid. */
    if (status == ACHAR_E_UNSUPPORTED && !b->reader->salvaging && b->reader->format->is_delegated)
        return achar_error_in(status, "tensor", it->member->name, cause);
    (void)error_in_file(b->reader, it->member, status, cause);
    return *fault || (*fault = achar_strdup(cause->message)) ? ACHAR_OK : achar_fail_memory(cause);
}

static char **fault_of(const batch *b, const item *it)
{
    return b->faults ? &b->faults[it->request] : NULL;
}

/* Reading. */

/* Checks for cancellation inside a task. Only a deflated member makes one long enough to need
 * it. */
static achar_status poll_progress(batch *b, bool is_caller, achar_error *err)
{
    if (is_caller && !b->cancelled && achar_progress_poll(b->progress, err) != ACHAR_OK)
        b->cancelled = true;
    return b->cancelled ? achar_fail(err, ACHAR_E_CANCELLED, ACHAR_NO_OFFSET, "cancelled")
                        : ACHAR_OK;
}

/* Reads from the stream's position, which starts a block, up to `end`. */
static achar_status read_blocks(batch *b, worker *w, const item *it, uint64_t end, uint32_t *crc,
                                achar_error *err)
{
    achar_stream *stream = &w->stream;
    const achar_member *member = it->member;
    uint64_t first = stream->position;
    stream->floats.expected_end = end;
    do {
        uint64_t begin = stream->position, stop = achar_min(begin + ACHAR_CRC_BLOCK, end);
        stream->crc = 0;
        achar_status status = begin ? ACHAR_OK : achar_npy_pass_header(stream, err);
        if (status != ACHAR_OK)
            return status;
        uint64_t size = stop - stream->position, offset = stream->position - member->data_offset;
        size_t staged = (size_t)(w - b->workers) * ACHAR_CRC_BLOCK;
        unsigned char *dst = it->dst ? it->dst + (b->relay ? staged : offset) : NULL;
        if (dst && !b->relay)
            achar_pages_populate(dst, size);
        status = achar_stream_read(stream, dst, size, err);
        if (status == ACHAR_OK)
            status = achar_check_block(member, begin / ACHAR_CRC_BLOCK, stream->crc, err);
        if (status == ACHAR_OK && b->relay && size)
            status = b->relay->take(b->relay->context, it->request, offset, staged, size, err);
        if (status == ACHAR_OK && stop < end && member->method != ACHAR_STORED)
            status = poll_progress(b, w == b->workers, err);
        if (status != ACHAR_OK)
            return status;
        *crc = begin == first ? stream->crc : achar_crc32_combine(*crc, stream->crc, stop - begin);
        achar_progress_add(b->progress, size);
    } while (stream->position < end);
    return ACHAR_OK;
}

/* Without a destination or a CRC, reading stored data would tell nothing. */
static bool is_worth_reading(const item *it)
{
    const achar_member *member = it->member;
    return it->dst || member->has_crc || member->assembled || member->method != ACHAR_STORED;
}

/* Only verifying checks the data descriptor, since that costs an extra read. */
static achar_status open_item(const batch *b, achar_stream *stream, const achar_input *input,
                              const item *it, achar_error *err)
{
    achar_status status = achar_stream_open(stream, input, it->member, err);
    if (status == ACHAR_OK && b->faults && it->member->exact)
        status = achar_zip_check_descriptor(input, it->member, err);
    return status;
}

static achar_status read_item(batch *b, worker *w, const achar_input *input, const item *it,
                              achar_error *err)
{
    uint32_t crc = 0;
    achar_status status = open_item(b, &w->stream, input, it, err);
    if (status == ACHAR_OK && !is_worth_reading(it)) {
        achar_progress_add(b->progress, achar_member_data_size(it->member));
        return ACHAR_OK;
    }
    if (status == ACHAR_OK)
        status = read_blocks(b, w, it, it->member->size, &crc, err);
    if (status == ACHAR_OK)
        status = achar_stream_finish(&w->stream, err);
    return status == ACHAR_OK ? check_member_crc(it->member, crc, err) : status;
}

static achar_status fetch(worker *w, achar_input *near, const achar_input *input, uint64_t offset,
                          uint64_t size, achar_error *err)
{
    *near = *input;
    if (achar_input_peek(input, offset, size))
        return ACHAR_OK;
    w->fetched.size = 0;
    unsigned char *room = achar_buffer_extend(&w->fetched, size);
    return room ? achar_input_hold(near, input, offset, room, size, err) : achar_fail_memory(err);
}

static achar_status read_run(batch *b, worker *w, const task *t, achar_error *err)
{
    const achar_input *input = achar_reader_input(b->reader, b->items[t->first].member);
    achar_input near;
    achar_status status = fetch(w, &near, input, t->begin, t->end - t->begin, err);
    /* When collecting faults, fall back to reading each member of the run separately. */
    if (b->faults && status != ACHAR_E_MEMORY && !input->callback.read)
        status = ACHAR_OK;
    for (const item *it = &b->items[t->first];
         status == ACHAR_OK && it < &b->items[t->first + t->count]; it++)
        status = handle_failure(b, it, read_item(b, w, &near, it, err), fault_of(b, it), err);
    return status;
}

static achar_status read_piece(batch *b, worker *w, task *t, achar_error *err)
{
    const item *it = &b->items[t->first];
    const achar_input *input = achar_reader_input(b->reader, it->member);
    achar_input near = *input;
    uint64_t offset = it->offset + t->begin, size = t->end - t->begin;
    achar_status status = input->callback.read && it->member->method == ACHAR_STORED
                              ? fetch(w, &near, input, offset, size, err)
                              : ACHAR_OK;
    if (status == ACHAR_OK)
        status = achar_stream_start(&w->stream, &near, it->member, it->offset, err);
    if (status == ACHAR_OK)
        status = achar_stream_advance(&w->stream, t->begin, err);
    if (status == ACHAR_OK)
        status = read_blocks(b, w, it, t->end, &t->crc, err);
    return handle_failure(b, it, status, &t->fault, err);
}

static achar_status do_stretch(void *context, size_t index, unsigned worker_index, achar_error *err)
{
    batch *b = context;
    task *t = &b->tasks[index * b->stretch];
    const task *end = &b->tasks[achar_min((index + 1) * b->stretch, b->task_count)];
    worker *w = &b->workers[worker_index];
    if (b->cold)
        achar_input_expect_long_reads(achar_reader_input(b->reader, b->items[t->first].member));
    achar_error cause;
    achar_status status = ACHAR_OK;
    for (; status == ACHAR_OK && t < end; t++)
        status = t->count ? read_run(b, w, t, &cause) : read_piece(b, w, t, &cause);
    if (status != ACHAR_OK && err)
        *err = cause;
    return status;
}

/* Checks the CRC of each member that was read in pieces. */
static achar_status join_pieces(batch *b, achar_error *err)
{
    achar_status status = ACHAR_OK;
    uint32_t crc = 0;
    for (size_t i = 0; status == ACHAR_OK && i < b->task_count; i++) {
        task *t = &b->tasks[i];
        if (t->count)
            continue;
        const item *it = &b->items[t->first];
        char **fault = fault_of(b, it);
        if (fault && !*fault) {
            *fault = t->fault;
            t->fault = NULL;
        }
        crc = t->begin ? achar_crc32_combine(crc, t->crc, t->end - t->begin) : t->crc;
        if (t->end == it->member->size)
            status = handle_failure(b, it, check_member_crc(it->member, crc, err), fault, err);
    }
    return status;
}

/* Dividing the work into tasks. */

static uint64_t start_of(const achar_member *member)
{
    return member->in_zip ? member->header_offset : member->offset;
}

static uint64_t end_of(const achar_member *member)
{
    return member->in_zip ? member->end : member->offset + member->stored_size;
}

static int by_place(const void *a, const void *b)
{
    const achar_member *left = ((const item *)a)->member, *right = ((const item *)b)->member;
    return left->file != right->file ? achar_compare(left->file, right->file)
                                     : achar_compare(start_of(left), start_of(right));
}

static achar_status add_task(batch *b, task t, achar_error *err)
{
    task *tasks = achar_grow(b->tasks, &b->task_capacity, b->task_count + 1, sizeof *tasks);
    if (!tasks)
        return achar_fail_memory(err);
    b->tasks = tasks;
    tasks[b->task_count++] = t;
    return ACHAR_OK;
}

static achar_status add_to_run(batch *b, size_t index, achar_error *err)
{
    const achar_member *member = b->items[index].member;
    uint64_t begin = start_of(member), end = end_of(member);
    task *last = b->task_count ? &b->tasks[b->task_count - 1] : NULL;
    if (last && last->count && last->end > last->begin && last->first + last->count == index &&
        b->items[last->first].member->file == member->file && begin <= last->end + b->sizes->gap &&
        end - last->begin <= b->sizes->run) {
        last->count++;
        last->end = achar_max(last->end, end);
        return ACHAR_OK;
    }
    return add_task(b, (task){.first = index, .count = 1, .begin = begin, .end = end}, err);
}

static bool is_in_file(const item *it)
{
    return !it->member->bytes && !it->member->assembled && is_worth_reading(it);
}

static bool is_read_in_run(const batch *b, const item *it)
{
    return is_in_file(it) && end_of(it->member) - start_of(it->member) <= b->sizes->small_member;
}

static bool is_read_in_pieces(const batch *b, const item *it)
{
    return it->member->size > b->sizes->small_member && it->member->method != ACHAR_DEFLATED &&
           is_in_file(it) && !is_read_in_run(b, it);
}

/* Reads the header that says where a large member's bytes start. */
static achar_status locate_item(void *context, size_t index, unsigned worker_index,
                                achar_error *err)
{
    batch *b = context;
    item *it = &b->items[index];
    if (!is_read_in_pieces(b, it))
        return ACHAR_OK;
    achar_stream *stream = &b->workers[worker_index].stream;
    achar_status status = open_item(b, stream, achar_reader_input(b->reader, it->member), it, err);
    it->offset = status == ACHAR_OK ? stream->offset : ACHAR_NO_OFFSET;
    return handle_failure(b, it, status, fault_of(b, it), err);
}

static achar_status add_pieces(batch *b, size_t index, achar_error *err)
{
    uint64_t size = b->items[index].member->size, piece = b->sizes->piece;
    achar_status status = ACHAR_OK;
    for (uint64_t begin = 0, end; status == ACHAR_OK && begin < size; begin = end) {
        /* A header often leaves a short tail, which is not worth a request of its own. */
        end = size - begin <= piece + b->sizes->gap ? size : begin + piece;
        status = add_task(b, (task){.first = index, .begin = begin, .end = end}, err);
    }
    return status;
}

static achar_status make_tasks(batch *b, achar_error *err)
{
    unsigned threads = b->reader->input.callback.is_remote ? b->threads : 1;
    achar_status status = achar_parallel_for(b->item_count, threads, locate_item, b, NULL, err);
    for (size_t i = 0; status == ACHAR_OK && i < b->item_count; i++) {
        const item *it = &b->items[i];
        if (is_read_in_run(b, it))
            status = add_to_run(b, i, err);
        else if (!is_read_in_pieces(b, it)) /* a run of one, with nothing fetched ahead */
            status = add_task(b, (task){.first = i, .count = 1}, err);
        else if (it->offset != ACHAR_NO_OFFSET)
            status = add_pieces(b, i, err);
    }
    return status;
}

static achar_status list_items(batch *b, const achar_request *requests, achar_error *err)
{
    const achar_table *table = &b->reader->table;
    bool sorted = true;
    if (!(b->items = achar_alloc_array(b->item_count, sizeof *b->items)))
        return achar_fail_memory(err);
    for (size_t i = 0; i < b->item_count; i++) {
        if (requests[i].member >= table->member_count)
            return achar_fail(err, ACHAR_E_RANGE, ACHAR_NO_OFFSET, "the file has no such member");
        b->items[i] = (item){.member = &table->members[requests[i].member],
                             .dst = b->relay ? b->relay->staging : requests[i].dst,
                             .request = i};
        sorted = sorted && (i == 0 || by_place(&b->items[i - 1], &b->items[i]) <= 0);
    }
    if (!sorted)
        qsort(b->items, b->item_count, sizeof *b->items, by_place);
    return ACHAR_OK;
}

/* Samples the page cache. Uncached data needs more threads, to keep the disk busy. */
static bool is_cold(const batch *b)
{
    enum {
        SAMPLES = 4
    };
    for (size_t i = 1; b->task_count > SAMPLES && i <= SAMPLES; i++) {
        const task *t = &b->tasks[b->task_count * i / (SAMPLES + 1)];
        const item *it = &b->items[t->first];
        uint64_t offset = t->count || it->member->method != ACHAR_STORED
                              ? (start_of(it->member) + end_of(it->member)) / 2
                              : it->offset + t->end - 1;
        if (achar_input_is_cold(achar_reader_input(b->reader, it->member), offset))
            return true;
    }
    return false;
}

static void free_workers(batch *b)
{
    for (unsigned i = 0; i < b->threads; i++) {
        achar_stream_free(&b->workers[i].stream);
        achar_buffer_free(&b->workers[i].fetched);
    }
    achar_free(b->workers);
}

static bool set_threads(batch *b, unsigned threads)
{
    if (threads == b->threads)
        return true;
    free_workers(b);
    b->workers = achar_alloc_array(threads, sizeof *b->workers);
    b->threads = b->workers ? threads : 0;
    return b->workers != NULL;
}

static achar_status run_tasks(batch *b, achar_error *err)
{
    enum {
        MEMBER_COST = 2048, /* the fixed cost of a member, as an equivalent number of bytes */
        LONGEST_STRETCH = 8
    };
    uint64_t bytes = 0;
    for (size_t i = 0; i < b->item_count; i++)
        bytes += b->items[i].member->size + MEMBER_COST;
    b->cold = is_cold(b);
    if (!b->reader->input.callback.read &&
        !set_threads(b, b->cold ? achar_io_threads_for(bytes) : achar_threads_for(bytes)))
        return achar_fail_memory(err);
    /* A long sequential read makes the kernel read ahead into large pages, which also speeds up
     * later loads and maps of the file. POSIX_FADV_WILLNEED fills small pages, and was slower. */
    b->stretch = b->cold ? achar_min(b->task_count / b->threads / 2 + 1, LONGEST_STRETCH) : 1;
    return achar_parallel_for(achar_divide_up(b->task_count, b->stretch), b->threads, do_stretch, b,
                              b->progress, err);
}

static achar_status read_batch(const achar_reader *reader, const achar_request *requests,
                               size_t count, char **faults, const achar_relay *relay,
                               achar_progress *progress, achar_error *err)
{
    batch b = {.reader = reader,
               .sizes = reader->input.callback.read ? &for_callbacks : &for_files,
               .item_count = count,
               .faults = faults,
               .relay = relay,
               .progress = progress};
    achar_error cause;
    achar_status status = list_items(&b, requests, &cause);
    if (status == ACHAR_OK &&
        !set_threads(&b, reader->input.callback.is_remote ? achar_network_threads() : 1))
        status = achar_fail_memory(&cause);
    if (status == ACHAR_OK)
        status = make_tasks(&b, &cause);
    if (status == ACHAR_OK)
        status = run_tasks(&b, &cause);
    if (status == ACHAR_OK)
        status = join_pieces(&b, &cause);
    for (size_t i = 0; i < b.task_count; i++)
        achar_free(b.tasks[i].fault);
    free_workers(&b);
    achar_free(b.tasks);
    achar_free(b.items);
    if (status != ACHAR_OK && err)
        *err = cause;
    return status;
}

achar_status achar_check_members(const achar_reader *reader, const achar_request *requests,
                                 size_t count, char **faults, achar_progress *progress,
                                 achar_error *err)
{
    return read_batch(reader, requests, count, faults, NULL, progress, err);
}

achar_status achar_relay_members(const achar_reader *reader, const achar_request *requests,
                                 size_t count, const achar_relay *relay, achar_progress *progress,
                                 achar_error *err)
{
    return read_batch(reader, requests, count, NULL, relay, progress, err);
}

achar_status achar_read_members(const achar_reader *reader, const achar_request *requests,
                                size_t count, achar_progress *progress, achar_error *err)
{
    return achar_check_members(reader, requests, count, NULL, progress, err);
}

achar_status achar_read_member(const achar_reader *reader, size_t member, unsigned char **data,
                               size_t *size, achar_error *err)
{
    *data = NULL;
    if (member >= reader->table.member_count)
        return achar_fail(err, ACHAR_E_RANGE, ACHAR_NO_OFFSET, "the file has no such member");
    *size = achar_member_data_size(&reader->table.members[member]);
    achar_request request = {.member = member, .dst = achar_alloc(*size)};
    achar_status status =
        request.dst ? achar_read_members(reader, &request, 1, NULL, err) : achar_fail_memory(err);
    if (status == ACHAR_OK)
        *data = request.dst;
    else
        achar_free(request.dst);
    return status;
}
