#include "slots.h"

#include "base/checked.h"
#include "base/error.h"
#include "call.h"

/* Below these sizes page faults cost little, and a library's own allocator serves better: only its
 * storages can be resized. */
#define SMALLEST_POOLED ((uint64_t)32 << 10)
#define SMALLEST_POOL ((uint64_t)16 << 20)

#define SCATTER_BYTES ((uint64_t)4 << 20)

bool is_whole_member(const achar_table *table, const achar_entry *entry)
{
    const achar_view *view = &entry->view;
    return !achar_view_is_lazy(view) && achar_view_is_dense(view, false) &&
           achar_view_nbytes(view) == achar_member_data_size(&table->members[entry->member]);
}

static int give(slot *to, Block *block)
{
    if (!block)
        return -1;
    to->owner = (PyObject *)block;
    to->data = block->data;
    return 0;
}

static achar_status locate_all(const achar_reader *file, const slot *slots, size_t count,
                               uint64_t *offsets, achar_error *err)
{
    for (size_t i = 0; i < count; i++) {
        offsets[i] = ACHAR_NO_OFFSET;
        if (slots[i].gathered || !slots[i].size || !achar_member_is_mappable(file, slots[i].member))
            continue;
        achar_status status = achar_member_locate(file, slots[i].member, &offsets[i], err);
        if (status != ACHAR_OK)
            return status;
        if (offsets[i] % slots[i].alignment)
            offsets[i] = ACHAR_NO_OFFSET;
    }
    return ACHAR_OK;
}

/* `maps` holds the map of each file, made when it is first needed. */
static int map_slot(Reader *reader, slot *to, uint64_t offset, Block **maps)
{
    const achar_member *member = &reader->file->table.members[to->member];
    Block **map = &maps[member->file];
    achar_error err;
    if (!*map) {
        achar_mapping mapping;
        achar_status status =
            achar_input_map(achar_reader_input(reader->file, member), &mapping, &err);
        if (call_finish(status, &err, reader->label, READING) < 0)
            return -1;
        *map = block_of_mapping(state_of(reader), mapping);
        if (!*map)
            return -1;
    }
    if (!achar_within(offset, to->size, (*map)->size))
        return call_finish(achar_fail(&err, ACHAR_E_CORRUPT, offset, "a tensor runs past the end"),
                           &err, reader->label, READING);
    to->mapped = true;
    return give(to, block_within(*map, offset, to->size));
}

int slots_map(Reader *reader, slot *slots, size_t count)
{
    size_t file_count = reader->file->shard_count + 1;
    Block **maps = (Block **)achar_alloc_array(file_count, sizeof *maps);
    uint64_t *offsets = achar_alloc_array(count, sizeof *offsets);
    achar_error err;
    PyThreadState *thread = PyEval_SaveThread();
    achar_status status = maps && offsets ? locate_all(reader->file, slots, count, offsets, &err)
                                          : achar_fail_memory(&err);
    PyEval_RestoreThread(thread);
    int outcome = call_finish(status, &err, reader->label, READING);
    for (size_t i = 0; status == ACHAR_OK && outcome == 0 && i < count; i++)
        if (offsets[i] != ACHAR_NO_OFFSET)
            outcome = map_slot(reader, &slots[i], offsets[i], maps);
    for (size_t i = 0; maps && i < file_count; i++)
        Py_XDECREF(maps[i]);
    achar_free((void *)maps);
    achar_free(offsets);
    return outcome;
}

static uint64_t pooled_size(const slot *candidate)
{
    if (candidate->owner || candidate->size < SMALLEST_POOLED)
        return 0;
    return achar_round_up(candidate->size, BLOCK_ALIGNMENT);
}

int slots_pool(Reader *reader, slot *slots, size_t count)
{
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        if (slots[i].size > PY_SSIZE_T_MAX || !achar_add(total, pooled_size(&slots[i]), &total)) {
            PyErr_NoMemory();
            return -1;
        }
    }
    if (total < SMALLEST_POOL)
        return 0;
    Block *pool = block_new(state_of(reader), total);
    int outcome = pool ? 0 : -1;
    for (uint64_t i = 0, used = 0; outcome == 0 && i < count; i++) {
        uint64_t size = pooled_size(&slots[i]);
        if (size)
            outcome = give(&slots[i], block_within(pool, used, slots[i].size));
        used += size;
    }
    Py_XDECREF(pool);
    return outcome;
}

/* The position in a strided target of the next value in C order. */
typedef struct odometer {
    uint64_t index[ACHAR_MAX_DIMS];
    unsigned char *place;
} odometer;

static void scatter(const achar_view *target, odometer *next, const unsigned char *values,
                    size_t size)
{
    size_t width = target->dtype->size;
    for (const unsigned char *end = values + size; values < end; values += width) {
        /* Fixed sizes become single moves. */
        if (width == 4)
            memcpy(next->place, values, 4);
        else if (width == 2)
            memcpy(next->place, values, 2);
        else
            memcpy(next->place, values, width);
        for (size_t dim = target->ndim; dim-- > 0;) {
            if (++next->index[dim] < target->shape[dim]) {
                next->place += target->strides[dim];
                break;
            }
            next->place -= (int64_t)(target->shape[dim] - 1) * target->strides[dim];
            next->index[dim] = 0;
        }
    }
}

/* A copy whose dimensions are sorted into the order that they have in the file. */
typedef struct transfer {
    achar_entry from;
    achar_view to;
    uint64_t shape[ACHAR_MAX_DIMS];
    int64_t from_strides[ACHAR_MAX_DIMS], to_strides[ACHAR_MAX_DIMS];
} transfer;

static void follow_file(transfer *copy, const slot *wanted)
{
    const achar_view *view = &wanted->gathered->view;
    uint8_t order[ACHAR_MAX_DIMS];
    achar_view_order_by_stride(view, order);
    for (size_t i = 0; i < view->ndim; i++) {
        copy->shape[i] = view->shape[order[i]];
        copy->from_strides[i] = view->strides[order[i]];
        copy->to_strides[i] = wanted->strides[order[i]];
    }
    copy->from = *wanted->gathered;
    copy->from.view.shape = copy->shape;
    copy->from.view.strides = copy->from_strides;
    copy->to = copy->from.view;
    copy->to.strides = copy->to_strides;
}

/* The file is read in its own order whatever the target's, so that a deflated member inflates once
 * and a remote one comes in few pieces. */
static achar_status gather_slot(const achar_reader *file, const slot *to, achar_progress *progress,
                                achar_error *err)
{
    transfer copy;
    follow_file(&copy, to);
    if (!to->size || achar_view_is_dense(&copy.to, false))
        return achar_read_values(file, &copy.from, 0, to->data, to->size, progress, err);

    uint64_t width = copy.to.dtype->size;
    uint64_t step = achar_min(achar_max(SCATTER_BYTES / width, 1) * width, to->size);
    unsigned char *values = achar_alloc(step);
    achar_status status = values ? ACHAR_OK : achar_fail_memory(err);
    odometer next = {.place = to->data};
    for (uint64_t done = 0; status == ACHAR_OK && done < to->size; done += step) {
        size_t size = achar_min(step, to->size - done);
        status = achar_read_values(file, &copy.from, done, values, size, progress, err);
        if (status == ACHAR_OK)
            scatter(&copy.to, &next, values, size);
    }
    achar_free(values);
    return status;
}

static achar_status read_slots(const achar_reader *file, const slot *slots, size_t count,
                               achar_progress *progress, achar_error *err)
{
    achar_request *requests = achar_alloc_array(count, sizeof *requests);
    if (!requests)
        return achar_fail_memory(err);
    size_t request_count = 0;
    for (size_t i = 0; i < count; i++)
        if (!slots[i].mapped && !slots[i].gathered)
            requests[request_count++] =
                (achar_request){.member = slots[i].member, .dst = slots[i].data};
    achar_status status = achar_read_members(file, requests, request_count, progress, err);
    achar_free(requests);
    for (size_t i = 0; status == ACHAR_OK && i < count; i++)
        if (slots[i].gathered)
            status = gather_slot(file, &slots[i], progress, err);
    return status == ACHAR_OK ? achar_progress_poll(progress, err) : status;
}

int slots_fill(Reader *reader, slot *slots, size_t count, PyObject *report)
{
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        if (!slots[i].owner && give(&slots[i], block_new(state_of(reader), slots[i].size)) < 0)
            return -1;
        total += slots[i].mapped ? 0 : slots[i].size;
    }
    achar_progress progress;
    progress_init(&progress, report, total);
    achar_error err;
    PyThreadState *thread = PyEval_SaveThread();
    achar_status status = read_slots(reader->file, slots, count, &progress, &err);
    PyEval_RestoreThread(thread);
    return call_finish(status, &err, reader->label, READING);
}

void slots_free(slot *slots, size_t count)
{
    for (size_t i = 0; slots && i < count; i++)
        Py_XDECREF(slots[i].owner);
    achar_free(slots);
}
