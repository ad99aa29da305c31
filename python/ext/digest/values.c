#include "values.h"

#include "common/device.h"

static PyObject *gathered(const achar_view *view, uint64_t address, uint64_t begin, Py_ssize_t size,
                          PyObject *read)
{
    PyObject *copy = PyBytes_FromStringAndSize(NULL, size);
    if (!copy)
        return NULL;
    achar_error err;
    device_memory device;
    device_memory_init(&device, read);
    PyThreadState *thread = PyEval_SaveThread();
    achar_status status = achar_gather(view, read == Py_None ? NULL : &device.source, address,
                                       begin, PyBytes_AS_STRING(copy), (size_t)size, &err);
    PyEval_RestoreThread(thread);
    if (status == ACHAR_OK)
        return copy;
    Py_DECREF(copy);
    if (!device.failure)
        return PyErr_NoMemory();
    PyErr_SetRaisedException(device.failure);
    return NULL;
}

PyObject *read_values(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *shape, *strides, *read;
    const char *dtype;
    unsigned long long address, nbytes, begin;
    int conjugate, negative;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "(sKO!O!Kpp)KnO:read_values", &dtype, &address, &PyTuple_Type,
                          &shape, &PyTuple_Type, &strides, &nbytes, &conjugate, &negative, &begin,
                          &size, &read))
        return NULL;
    Py_ssize_t ndim = PyTuple_GET_SIZE(shape);
    if (ndim > ACHAR_MAX_DIMS || ndim != PyTuple_GET_SIZE(strides) || size <= 0 || begin >= nbytes)
        return PyErr_Format(PyExc_ValueError, "cannot read from byte %llu of shape %R", begin,
                            shape);

    uint64_t sizes[ACHAR_MAX_DIMS];
    int64_t steps[ACHAR_MAX_DIMS];
    achar_dtype opaque = {.type = ACHAR_OTHER, .size = nbytes};
    for (Py_ssize_t i = 0; i < ndim; i++) {
        sizes[i] = PyLong_AsUnsignedLongLong(PyTuple_GET_ITEM(shape, i));
        steps[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(strides, i));
        opaque.size /= Py_MAX(sizes[i], 1);
    }
    if (PyErr_Occurred())
        return NULL;
    const achar_dtype *named = achar_dtype_named(dtype, strlen(dtype));
    achar_view view = {named ? named : &opaque, (size_t)ndim, sizes, steps, conjugate, negative, 0};
    size = (Py_ssize_t)Py_MIN((uint64_t)size, nbytes - begin);
    if (read == Py_None && !achar_view_is_lazy(&view) && achar_view_is_dense(&view, false))
        return PyMemoryView_FromMemory((char *)(uintptr_t)(address + begin), size, PyBUF_READ);
    return gathered(&view, address, begin, size, read);
}
