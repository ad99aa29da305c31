#include "slots.h"

#include "base/checked.h"
#include "base/error.h"
#include "call.h"
#include "mapped.h"

#define SCATTER_BYTES ((uint64_t)4 << 20)

bool is_whole_member(const achar_table *table, const achar_entry *entry)
{
    const achar_view *view = &entry->view;
    return !achar_view_is_lazy(view) && achar_view_is_dense(view, false) &&
           achar_view_nbytes(view) == achar_member_data_size(&table->members[entry->member]);
}

/* Finds the first byte of an array or a tensor, and returns its size, or -1 with an exception. */
static Py_ssize_t find_memory(const module_state *state, PyObject *array, unsigned char **data)
{
    if (PyObject_CheckBuffer(array)) {
        Py_buffer buffer;
        if (PyObject_GetBuffer(array, &buffer, PyBUF_STRIDED) < 0)
            return -1;
        Py_ssize_t size = buffer.len;
        *data = buffer.buf;
        PyBuffer_Release(&buffer);
        return size;
    }
    PyObject *nbytes = PyObject_GetAttr(array, state->nbytes);
    PyObject *address = nbytes ? PyObject_CallMethodNoArgs(array, state->data_ptr) : NULL;
    *data = address ? PyLong_AsVoidPtr(address) : NULL;
    Py_ssize_t size = address && !PyErr_Occurred() ? PyLong_AsSsize_t(nbytes) : -1;
    Py_XDECREF(nbytes);
    Py_XDECREF(address);
    return size;
}

int slot_adopt(Reader *reader, slot *to, PyObject *array)
{
    to->owner = array;
    if (!array) {
        /* This is how torch says that memory has run out. */
        if (to->size && PyErr_ExceptionMatches(PyExc_RuntimeError)) {
            PyObject *cause = PyErr_GetRaisedException();
            PyErr_Format(PyExc_MemoryError, "cannot allocate %llu bytes for a tensor of %S: %S",
                         (unsigned long long)to->size, reader->label, cause);
            Py_DECREF(cause);
        }
        return -1;
    }
    Py_ssize_t size = find_memory(state_of(reader), array, &to->data);
    if (size >= 0 && ((uint64_t)size != to->size || (size && !to->data)))
        PyErr_Format(PyExc_RuntimeError, "a new %s lacks the %llu bytes to load into",
                     Py_TYPE(array)->tp_name, (unsigned long long)to->size);
    return PyErr_Occurred() ? -1 : 0;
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
static int map_slot(Reader *reader, slot *to, uint64_t offset, Mapped **maps)
{
    const achar_member *member = &reader->file->table.members[to->member];
    Mapped **map = &maps[member->file];
    achar_error err;
    if (!*map) {
        achar_mapping mapping;
        achar_status status =
            achar_input_map(achar_reader_input(reader->file, member), &mapping, &err);
        if (call_finish(status, &err, reader->label, READING) < 0)
            return -1;
        *map = mapped_new(state_of(reader), mapping, NULL);
        if (!*map)
            return -1;
    }
    if (!achar_within(offset, to->size, (*map)->range.size))
        return call_finish(achar_fail(&err, ACHAR_E_CORRUPT, offset, "a tensor runs past the end"),
                           &err, reader->label, READING);
    to->mapped = true;
    achar_mapping range = {.data = (*map)->range.data + offset, .size = to->size};
    to->owner = (PyObject *)mapped_new(state_of(reader), range, *map);
    return to->owner ? 0 : -1;
}

int slots_map(Reader *reader, slot *slots, size_t count)
{
    size_t file_count = reader->file->shard_count + 1;
    Mapped **maps = (Mapped **)achar_alloc_array(file_count, sizeof *maps);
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
    for (size_t i = 0; i < count; i++)
        total += slots[i].mapped ? 0 : slots[i].size;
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
