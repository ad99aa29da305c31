/* Makes a source of an accelerator's memory, which Python copies to the host. */
#ifndef ACHAR_EXT_DEVICE_H
#define ACHAR_EXT_DEVICE_H

#include "compat.h"

#include "base/error.h"
#include "tensor/view.h"

/* Any thread may use the source. Its owner raises the first exception, kept in `failure`. */
typedef struct device_memory {
    achar_source source;
    PyObject *read; /* read(address, size, *axes), where an axis is a count and a stride */
    PyObject *failure;
} device_memory;

static inline PyObject *call_with_box(PyObject *read, uint64_t address, const achar_box *box)
{
    PyObject *args = PyTuple_New(2 + (Py_ssize_t)box->ndim);
    for (size_t i = 0; args && i < 2 + box->ndim; i++) {
        PyObject *item = i < 2 ? PyLong_FromUnsignedLongLong(i ? box->run : address)
                               : Py_BuildValue("KL", (unsigned long long)box->shape[i - 2],
                                               (long long)box->strides[i - 2]);
        if (!item || PyTuple_SetItem(args, (Py_ssize_t)i, item) < 0)
            Py_CLEAR(args);
    }
    PyObject *answer = args ? PyObject_Call(read, args, NULL) : NULL;
    Py_XDECREF(args);
    return answer;
}

static inline achar_status read_device_box(void *context, uint64_t address, const achar_box *box,
                                           void *dst, achar_error *err)
{
    device_memory *memory = context;
    uint64_t size = box->run;
    for (size_t i = 0; i < box->ndim; i++)
        size *= box->shape[i];
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *answer = PyErr_Occurred() ? NULL : call_with_box(memory->read, address, box);
    Py_buffer got;
    bool ok = answer && PyObject_GetBuffer(answer, &got, PyBUF_SIMPLE) == 0;
    if (ok) {
        if ((ok = (uint64_t)got.len == size)) {
            PyThreadState *thread = PyEval_SaveThread();
            memcpy(dst, got.buf, size);
            PyEval_RestoreThread(thread);
        } else {
            PyErr_SetString(PyExc_ValueError, "a device gave the wrong number of bytes");
        }
        PyBuffer_Release(&got);
    }
    Py_XDECREF(answer);
    if (!ok && !memory->failure)
        memory->failure = PyErr_GetRaisedException();
    PyErr_Clear();
    PyGILState_Release(gil);
    return ok ? ACHAR_OK
              : achar_fail(err, ACHAR_E_CANCELLED, ACHAR_NO_OFFSET, "stopped by an exception");
}

static inline achar_status read_device(void *context, uint64_t address, void *dst, size_t size,
                                       achar_error *err)
{
    return read_device_box(context, address, &(achar_box){.run = size}, dst, err);
}

static inline void device_memory_init(device_memory *memory, PyObject *read)
{
    *memory = (device_memory){
        .source = {.read = read_device, .read_box = read_device_box, .context = memory},
        .read = read};
}

#endif
