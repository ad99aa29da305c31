/* Implements Reader.stored_size and Reader.relay, with which data reaches an accelerator. */
#include "base/error.h"
#include "base/memory.h"
#include "call.h"
#include "read/read_members.h"
#include "reader_type.h"
#include "tensor/numbers.h"

PyObject *reader_stored_size(Reader *self, PyObject *index)
{
    const achar_table *table = &self->file->table;
    size_t row = index_from_python(index, table->entry_count);
    if (row == ACHAR_NONE)
        return NULL;
    achar_entry entry = table->entries[row];
    achar_error ignored;
    if (achar_entry_check_readable(&entry, &ignored) != ACHAR_OK)
        Py_RETURN_NONE;
    achar_view_make_little_endian(&entry.view);
    if (entry.order || achar_view_is_lazy(&entry.view) || entry.traits.conj || entry.traits.neg)
        Py_RETURN_NONE;
    return PyLong_FromUnsignedLongLong(achar_member_data_size(&table->members[entry.member]));
}

typedef struct taker {
    PyObject *take;
    PyObject *failure; /* the first exception on any thread */
} taker;

static achar_status take_block(void *context, size_t request, uint64_t offset, size_t start,
                               size_t size, achar_error *err)
{
    taker *t = context;
    PyGILState_STATE gil = PyGILState_Ensure();
    /* On the calling thread, the report may have raised. */
    bool ok = !PyErr_Occurred();
    if (ok) {
        Py_XDECREF(PyObject_CallFunction(t->take, "nKnn", (Py_ssize_t)request,
                                         (unsigned long long)offset, (Py_ssize_t)start,
                                         (Py_ssize_t)size));
        ok = !PyErr_Occurred();
        if (!ok && !t->failure)
            t->failure = PyErr_GetRaisedException();
        PyErr_Clear();
    }
    PyGILState_Release(gil);
    return ok ? ACHAR_OK
              : achar_fail(err, ACHAR_E_CANCELLED, ACHAR_NO_OFFSET, "stopped by an exception");
}

static int relay_members(Reader *self, PyObject *members, const achar_relay *relay,
                         PyObject *report)
{
    const achar_table *table = &self->file->table;
    size_t count = (size_t)PyTuple_GET_SIZE(members);
    achar_request *requests = achar_alloc_array(count, sizeof *requests);
    if (!requests) {
        PyErr_NoMemory();
        return -1;
    }
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        size_t member =
            index_from_python(PyTuple_GET_ITEM(members, (Py_ssize_t)i), table->member_count);
        if (member == ACHAR_NONE) {
            achar_free(requests);
            return -1;
        }
        requests[i].member = member;
        total += achar_member_data_size(&table->members[member]);
    }
    achar_progress progress;
    progress_init(&progress, report, total);
    achar_error err;
    PyThreadState *thread = PyEval_SaveThread();
    achar_status status = achar_relay_members(self->file, requests, count, relay, &progress, &err);
    if (status == ACHAR_OK)
        status = achar_progress_poll(&progress, &err);
    PyEval_RestoreThread(thread);
    achar_free(requests);
    taker *t = relay->context;
    if (t->failure && !PyErr_Occurred())
        PyErr_SetRaisedException(Py_NewRef(t->failure));
    Py_CLEAR(t->failure);
    return call_finish(status, &err, self->label, READING);
}

PyObject *reader_relay(Reader *self, PyObject *args)
{
    PyObject *members, *allocate, *report;
    taker t = {0};
    if (!PyArg_ParseTuple(args, "O!OOO:relay", &PyTuple_Type, &members, &allocate, &t.take,
                          &report))
        return NULL;
    PyObject *staging = PyObject_CallFunction(allocate, "n", (Py_ssize_t)ACHAR_RELAY_BYTES);
    Py_buffer buffer;
    if (!staging || PyObject_GetBuffer(staging, &buffer, PyBUF_WRITABLE) < 0) {
        Py_XDECREF(staging);
        return NULL;
    }
    int outcome = -1;
    if ((size_t)buffer.len < ACHAR_RELAY_BYTES)
        PyErr_SetString(PyExc_ValueError, "the staging buffer is too small");
    else
        outcome = relay_members(self, members, &(achar_relay){buffer.buf, take_block, &t}, report);
    PyBuffer_Release(&buffer);
    Py_DECREF(staging);
    return outcome < 0 ? NULL : Py_NewRef(Py_None);
}
