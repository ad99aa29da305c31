/* Implements the methods of Plan that look for non-finite values and note the verdict. */
#include "plan_type.h"

#include "base/checked.h"
#include "formats/achar/plan.h"
#include "reader_type.h"
#include "tensor/finite.h"

enum {
    CHUNK = 4 << 20
};

typedef struct chunk {
    size_t tensor; /* its position in the caller's list */
    const achar_view *view;
    uint64_t address, begin;
    size_t size;
    achar_finiteness found;
} chunk;

typedef struct chunk_list {
    chunk *items;
    size_t count, capacity;
    uint64_t size;
} chunk_list;

static achar_status scan_chunk(void *chunks, size_t index, unsigned Py_UNUSED(worker),
                               achar_error *Py_UNUSED(err))
{
    chunk *each = (chunk *)chunks + index;
    each->found = achar_scan_finite(each->view, each->address, each->begin, each->size);
    return ACHAR_OK;
}

/* Points `to` at a tensor's values: in the snapshot if there is one, and otherwise the live ones.
 */
static int locate(chunk *to, const achar_plan *plan, const tensor_list *tensors, PyObject *number)
{
    size_t index = index_from_python(number, tensors->count);
    if (index == ACHAR_NONE)
        return -1;
    const achar_tensor *live = &tensors->tensors[index];
    if (plan->has_snapshot) {
        const achar_entry *entry = &plan->table.entries[index];
        const achar_payload *payload = &plan->payloads[entry->member];
        to->view = &entry->view;
        to->address = payload->address + entry->offset - payload->lead;
    } else if (live->source) {
        PyErr_SetString(PyExc_ValueError, "a tensor on a device is scanned only in a snapshot");
        return -1;
    } else {
        to->view = &live->view;
        to->address = live->address;
    }
    return 0;
}

static int add_chunks(chunk_list *list, chunk next)
{
    uint64_t size = achar_view_nbytes(next.view);
    for (; next.begin < size; next.begin += CHUNK) {
        chunk *items = achar_grow(list->items, &list->capacity, list->count + 1, sizeof *items);
        if (!items) {
            PyErr_NoMemory();
            return -1;
        }
        next.size = achar_min(CHUNK, size - next.begin);
        list->items = items;
        items[list->count++] = next;
    }
    list->size += size;
    return 0;
}

PyObject *scan_plan(const achar_plan *plan, const tensor_list *tensors, PyObject *args)
{
    PyObject *indexes, *report, *result = NULL;
    if (!PyArg_ParseTuple(args, "O!O:scan", &PyTuple_Type, &indexes, &report))
        return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(indexes);
    chunk_list chunks = {0};
    for (Py_ssize_t i = 0; i < count; i++) {
        chunk first = {.tensor = (size_t)i};
        if (locate(&first, plan, tensors, PyTuple_GET_ITEM(indexes, i)) < 0 ||
            add_chunks(&chunks, first) < 0)
            goto done;
    }
    achar_progress progress;
    progress_init(&progress, report, chunks.size);
    achar_error err;
    PyThreadState *thread = PyEval_SaveThread();
    achar_status status = achar_parallel_for(chunks.count, achar_threads_for(chunks.size),
                                             scan_chunk, chunks.items, &progress, &err);
    PyEval_RestoreThread(thread);
    if (call_finish(status, &err, NULL, WRITING) < 0 ||
        !(result = PyBytes_FromStringAndSize(NULL, count)))
        goto done;
    unsigned char *worst = memset(PyBytes_AS_STRING(result), ACHAR_ALL_FINITE, (size_t)count);
    for (size_t i = 0; i < chunks.count; i++)
        if (chunks.items[i].found > worst[chunks.items[i].tensor])
            worst[chunks.items[i].tensor] = (unsigned char)chunks.items[i].found;
done:
    achar_free(chunks.items);
    return result;
}

PyObject *amend_plan(achar_plan *plan, PyObject *args)
{
    PyObject *old, *new;
    if (!PyArg_ParseTuple(args, "SS:amend", &old, &new))
        return NULL;
    size_t size = (size_t)PyBytes_GET_SIZE(old);
    void *found = memmem(plan->manifest.data, plan->manifest.size, PyBytes_AS_STRING(old), size);
    if (!found || PyBytes_GET_SIZE(new) != PyBytes_GET_SIZE(old))
        return PyErr_Format(PyExc_ValueError, "the manifest has no such text of that length");
    memcpy(found, PyBytes_AS_STRING(new), size);
    Py_RETURN_NONE;
}
