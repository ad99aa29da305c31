/* Implements Reader.check and Reader.fill, with which a restore reads into live memory. */
#include "call.h"
#include "entry.h"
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

/* Reads the slots unless an exception is set, and then frees them. */
static PyObject *finish(Reader *self, slot *slots, size_t count, PyObject *report)
{
    int outcome = PyErr_Occurred() ? -1 : slots_fill(self, slots, count, report);
    slots_free(slots, count);
    return outcome < 0 ? NULL : Py_NewRef(Py_None);
}

PyObject *reader_check(Reader *self, PyObject *args)
{
    PyObject *indexes, *report;
    if (!PyArg_ParseTuple(args, "O!O:check", &PyTuple_Type, &indexes, &report))
        return NULL;
    const achar_table *table = &self->file->table;
    size_t count = 0;
    slot *slots = achar_alloc_array((size_t)PyTuple_GET_SIZE(indexes), sizeof *slots);
    bool *listed = achar_alloc_array(table->member_count, sizeof *listed);
    if (!slots || !listed)
        PyErr_NoMemory();
    for (Py_ssize_t i = 0; slots && listed && i < PyTuple_GET_SIZE(indexes); i++) {
        const achar_entry *entry = readable_entry(self, PyTuple_GET_ITEM(indexes, i));
        if (!entry)
            break;
        if (!listed[entry->member])
            slots[count++] = (slot){.member = entry->member,
                                    .size = achar_member_data_size(&table->members[entry->member]),
                                    .owner = Py_NewRef(Py_None)};
        listed[entry->member] = true;
    }
    achar_free(listed);
    return finish(self, slots, count, report);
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
                 .owner = Py_NewRef(Py_None),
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
    size_t count = (size_t)PyTuple_GET_SIZE(targets);
    slot *slots = achar_alloc_array(count, sizeof *slots);
    if (!slots)
        return PyErr_NoMemory();
    achar_arena arena = {0};
    for (size_t i = 0; i < count; i++)
        if (parse_target(self, &slots[i], PyTuple_GET_ITEM(targets, (Py_ssize_t)i), &arena) < 0)
            break;
    PyObject *result = finish(self, slots, count, report);
    achar_arena_free(&arena);
    return result;
}
