/* Implements Reader.blocks and Reader.values, which return raw memory. */
#include "call.h"
#include "entry.h"
#include "slots.h"

static slot slot_for_member(const achar_table *table, size_t member)
{
    return (slot){.member = member,
                  .size = achar_member_data_size(&table->members[member]),
                  .alignment = ACHAR_WIDEST_NUMBER /* the dtype is unknown here */};
}

PyObject *reader_blocks(Reader *self, PyObject *args)
{
    PyObject *wanted, *report, *blocks = NULL;
    int mapped;
    if (!PyArg_ParseTuple(args, "OpO:blocks", &wanted, &mapped, &report))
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
        slots[i] = slot_for_member(table, member);
    }
    if ((mapped && slots_map(self, slots, count) < 0) || slots_pool(self, slots, count) < 0 ||
        slots_fill(self, slots, count, report) < 0)
        goto done;
    blocks = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; blocks && i < count; i++)
        PyList_SET_ITEM(blocks, (Py_ssize_t)i, Py_NewRef(slots[i].owner));
done:
    slots_free(slots, count);
    Py_DECREF(members);
    return blocks;
}

static int narrow(const achar_table *table, achar_entry *entry, PyObject *part, uint64_t *sizes,
                  int64_t *steps)
{
    unsigned long long offset;
    PyObject *shape, *strides;
    if (!PyArg_Parse(part, "(KOO)", &offset, &shape, &strides) ||
        dimensions_from_python(&entry->view, shape, strides, sizes, steps) < 0)
        return -1;
    entry->offset = offset;
    if (achar_view_fits(&entry->view, offset,
                        achar_member_data_size(&table->members[entry->member])))
        return 0;
    PyErr_SetString(PyExc_IndexError, "that part lies outside the tensor");
    return -1;
}

PyObject *reader_values(Reader *self, PyObject *args)
{
    PyObject *index, *part, *report;
    if (!PyArg_ParseTuple(args, "OOO:values", &index, &part, &report))
        return NULL;
    const achar_table *table = &self->file->table;
    size_t row = index_from_python(index, table->entry_count);
    if (row == ACHAR_NONE)
        return NULL;
    achar_entry entry = table->entries[row];
    uint64_t sizes[ACHAR_MAX_DIMS];
    int64_t steps[ACHAR_MAX_DIMS], dense[ACHAR_MAX_DIMS] = {0};
    achar_error err;
    if (call_finish(achar_entry_check_readable(&entry, &err), &err, self->label, READING) < 0 ||
        (part != Py_None && narrow(table, &entry, part, sizes, steps) < 0) ||
        call_finish(achar_entry_check_expansion(&entry, &err), &err, self->label, READING) < 0)
        return NULL;

    slot values = slot_for_member(table, entry.member);
    if (!is_whole_member(table, &entry)) {
        (void)achar_dense_strides(&entry.view, NULL, false, dense); /* only an empty one can fail */
        values.size = achar_view_nbytes(&entry.view);
        values.gathered = &entry;
        values.strides = dense;
    }
    if (slots_fill(self, &values, 1, report) < 0)
        Py_CLEAR(values.owner);
    return values.owner;
}
