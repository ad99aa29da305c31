/* Implements Reader.verify, check and fill, with which a restore reads into live memory. */
#include "base/error.h"
#include "call.h"
#include "entry.h"
#include "read/cached.h"
#include "read/read_members.h"
#include "slots.h"

/* Returns the entry at `index`, or NULL with an exception if it cannot be read. */
static const achar_entry *readable_entry(const Reader *reader, PyObject *index)
{
    const achar_table *table = &reader->file->table;
    size_t row = index_from_python(index, table->entry_count);
    if (row == ACHAR_NONE)
        return NULL;
    achar_error err;
    achar_status status = achar_entry_check_readable(&table->entries[row], &err);
    if (status == ACHAR_OK)
        status = achar_entry_check_expansion(&table->entries[row], &err);
    return call_finish(status, &err, reader->label, READING) < 0 ? NULL : &table->entries[row];
}

/* With `faults`, a message for each damaged request goes there, as in achar_check_members. */
static int serve(Reader *self, achar_request *requests, size_t count, char **faults,
                 PyObject *report)
{
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += achar_member_data_size(&self->file->table.members[requests[i].member]);
    achar_progress progress;
    progress_init(&progress, report, total);
    achar_error err;
    PyThreadState *thread = PyEval_SaveThread();
    achar_status status = achar_serve_from_cache(self->file, requests, &count, &progress, &err);
    if (status == ACHAR_OK)
        status = achar_check_members(self->file, requests, count, faults, &progress, &err);
    PyEval_RestoreThread(thread);
    for (size_t i = 0; faults && i < count; i++) {
        if (status == ACHAR_OK && faults[i])
            status = achar_fail(&err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET, "%s", faults[i]);
        achar_free(faults[i]);
    }
    return call_finish(status, &err, self->label, READING);
}

static PyObject *none_unless_failed(void)
{
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

PyObject *reader_verify(Reader *self, PyObject *report)
{
    size_t count = self->file->table.member_count;
    achar_request *requests = achar_alloc_array(count, sizeof *requests);
    char **faults = (char **)achar_alloc_array(count, sizeof *faults);
    for (size_t i = 0; requests && i < count; i++)
        requests[i].member = i;
    if (requests && faults)
        (void)serve(self, requests, count, faults, report);
    else
        PyErr_NoMemory();
    achar_free((void *)faults);
    achar_free(requests);
    return none_unless_failed();
}

PyObject *reader_check(Reader *self, PyObject *args)
{
    PyObject *indexes, *report;
    if (!PyArg_ParseTuple(args, "O!O:check", &PyTuple_Type, &indexes, &report))
        return NULL;
    size_t count = 0;
    achar_request *requests =
        achar_alloc_array((size_t)PyTuple_GET_SIZE(indexes), sizeof *requests);
    bool *listed = achar_alloc_array(self->file->table.member_count, sizeof *listed);
    if (!requests || !listed)
        PyErr_NoMemory();
    for (Py_ssize_t i = 0; requests && listed && i < PyTuple_GET_SIZE(indexes); i++) {
        const achar_entry *entry = readable_entry(self, PyTuple_GET_ITEM(indexes, i));
        if (!entry)
            break;
        if (!listed[entry->member])
            requests[count++].member = entry->member;
        listed[entry->member] = true;
    }
    if (requests && !PyErr_Occurred())
        (void)serve(self, requests, count, NULL, report);
    achar_free(listed);
    achar_free(requests);
    return none_unless_failed();
}

static int parse_target(Reader *self, slot *to, PyObject *target, achar_arena *arena)
{
    PyObject *index, *shape, *strides;
    unsigned long long address, nbytes;
    if (!PyArg_Parse(target, "(OKOOK)", &index, &address, &shape, &strides, &nbytes))
        return -1;
    const achar_entry *entry = readable_entry(self, index);
    if (!entry)
        return -1;
    uint64_t sizes[ACHAR_MAX_DIMS];
    int64_t steps[ACHAR_MAX_DIMS];
    achar_view view = entry->view;
    if (dimensions_from_python(&view, shape, strides, sizes, steps) < 0)
        return -1;
    if (!address || view.ndim != entry->view.ndim || nbytes != achar_view_nbytes(&entry->view) ||
        (view.ndim && memcmp(sizes, entry->view.shape, view.ndim * sizeof *sizes) != 0)) {
        PyErr_Format(PyExc_ValueError, "the target of '%s' has another size", entry->name);
        return -1;
    }
    *to = (slot){.member = entry->member,
                 .size = nbytes,
                 .owner = Py_None,
                 .data = (unsigned char *)(uintptr_t)address};
    if (achar_view_is_dense(&view, false) && is_whole_member(&self->file->table, entry))
        return 0;
    to->gathered = entry;
    to->strides = achar_arena_copy(arena, steps, view.ndim * sizeof *steps);
    if (!to->strides)
        PyErr_NoMemory();
    return to->strides ? 0 : -1;
}

PyObject *reader_fill(Reader *self, PyObject *args)
{
    PyObject *targets, *report;
    if (!PyArg_ParseTuple(args, "O!O:fill", &PyTuple_Type, &targets, &report))
        return NULL;
    size_t count = (size_t)PyTuple_GET_SIZE(targets), whole = 0, gathered = 0;
    achar_arena arena = {0};
    achar_request *requests = achar_arena_array(&arena, count, sizeof *requests);
    slot *slots = achar_arena_array(&arena, count, sizeof *slots);
    int outcome = requests && slots ? 0 : -1;
    if (outcome < 0)
        PyErr_NoMemory();
    for (size_t i = 0; outcome == 0 && i < count; i++) {
        slot to = {0};
        outcome = parse_target(self, &to, PyTuple_GET_ITEM(targets, (Py_ssize_t)i), &arena);
        if (to.gathered)
            slots[gathered++] = to;
        else
            requests[whole++] = (achar_request){.member = to.member, .dst = to.data};
    }
    if (outcome == 0 && serve(self, requests, whole, NULL, report) == 0)
        (void)slots_fill(self, slots, gathered, report);
    achar_arena_free(&arena);
    return none_unless_failed();
}
