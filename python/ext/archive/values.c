/* Implements Reader.members and Reader.values, which read bytes without their saved layout. */
#include "base/checked.h"
#include "call.h"
#include "entry.h"
#include "slots.h"

PyObject *reader_members(Reader *self, PyObject *args)
{
    PyObject *wanted, *allocate, *report, *owners = NULL;
    int mapped;
    if (!PyArg_ParseTuple(args, "OOpO:members", &wanted, &allocate, &mapped, &report))
        return NULL;
    PyObject *members = PySequence_Tuple(wanted);
    if (!members)
        return NULL;
    const achar_table *table = &self->file->table;
    size_t count = (size_t)PyTuple_GET_SIZE(members);
    slot *slots = achar_alloc_array(count, sizeof *slots);
    if (!slots) {
        PyErr_NoMemory();
        goto done;
    }
    for (size_t i = 0; i < count; i++) {
        size_t member =
            index_from_python(PyTuple_GET_ITEM(members, (Py_ssize_t)i), table->member_count);
        if (member == ACHAR_NONE)
            goto done;
        slots[i] = (slot){.member = member,
                          .size = achar_member_data_size(&table->members[member]),
                          .alignment = ACHAR_WIDEST_NUMBER /* the dtype is unknown here */};
    }
    if (mapped && slots_map(self, slots, count) < 0)
        goto done;
    for (slot *each = slots; each < slots + count; each++)
        if (!each->mapped &&
            slot_adopt(self, each,
                       PyObject_CallFunction(allocate, "K", (unsigned long long)each->size)) < 0)
            goto done;
    owners = slots_fill(self, slots, count, report) < 0 ? NULL : PyList_New((Py_ssize_t)count);
    for (size_t i = 0; owners && i < count; i++)
        PyList_SET_ITEM(owners, (Py_ssize_t)i, Py_NewRef(slots[i].owner));
done:
    slots_free(slots, count);
    Py_DECREF(members);
    return owners;
}

/* An entry's values, or some of them, in C order. */
typedef struct part {
    achar_entry entry;
    uint64_t shape[ACHAR_MAX_DIMS];
    int64_t strides[ACHAR_MAX_DIMS];
} part;

static int parse_part(const Reader *reader, const achar_entry *whole, PyObject *place, part *to)
{
    achar_entry *entry = &to->entry;
    *entry = *whole;
    unsigned long long offset;
    PyObject *shape, *strides;
    if (!PyArg_Parse(place, "(KOO)", &offset, &shape, &strides) ||
        dimensions_from_python(&entry->view, shape, strides, to->shape, to->strides) < 0)
        return -1;
    entry->offset = offset;
    if (!achar_view_fits(&entry->view, offset,
                         achar_member_data_size(&reader->file->table.members[entry->member]))) {
        PyErr_SetString(PyExc_IndexError, "that part lies outside the tensor");
        return -1;
    }
    achar_error err;
    return call_finish(achar_entry_check_expansion(entry, &err), &err, reader->label, READING);
}

static int read_part(Reader *reader, const achar_entry *entry, unsigned char *data,
                     PyObject *report)
{
    slot values = {.member = entry->member, .size = achar_view_nbytes(&entry->view), .data = data};
    int64_t dense[ACHAR_MAX_DIMS] = {0};
    if (!is_whole_member(&reader->file->table, entry)) {
        (void)achar_dense_strides(&entry->view, NULL, false,
                                  dense); /* only an empty one can fail */
        values.gathered = entry;
        values.strides = dense;
    }
    return slots_fill(reader, &values, 1, report);
}

PyObject *reader_values(Reader *self, PyObject *args)
{
    PyObject *index, *places, *allocate, *report;
    if (!PyArg_ParseTuple(args, "OO!OO:values", &index, &PyTuple_Type, &places, &allocate, &report))
        return NULL;
    size_t row = index_from_python(index, self->file->table.entry_count);
    if (row == ACHAR_NONE)
        return NULL;
    const achar_entry *whole = &self->file->table.entries[row];
    achar_error err;
    if (call_finish(achar_entry_check_readable(whole, &err), &err, self->label, READING) < 0)
        return NULL;

    /* Every part is checked before any memory is asked for. */
    slot all = {0};
    part next;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(places); i++) {
        if (parse_part(self, whole, PyTuple_GET_ITEM(places, i), &next) < 0)
            return NULL;
        if (!achar_add(all.size, achar_view_nbytes(&next.entry.view), &all.size))
            return PyErr_NoMemory();
    }
    int outcome = slot_adopt(self, &all, PyObject_CallNoArgs(allocate));
    uint64_t done = 0;
    for (Py_ssize_t i = 0; outcome == 0 && i < PyTuple_GET_SIZE(places); i++) {
        outcome = parse_part(self, whole, PyTuple_GET_ITEM(places, i), &next);
        if (outcome == 0) {
            outcome = read_part(self, &next.entry, done ? all.data + done : all.data, report);
            done += achar_view_nbytes(&next.entry.view);
        }
    }
    if (outcome < 0)
        Py_CLEAR(all.owner);
    return all.owner;
}
