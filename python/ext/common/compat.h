/* Python.h, and the newer C API on the Pythons that lack it. Include it first. */
#ifndef ACHAR_EXT_COMPAT_H
#define ACHAR_EXT_COMPAT_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#ifdef Py_GIL_DISABLED
#error "achar needs the GIL: its walk and its loader borrow references. Use a standard CPython."
#endif

#if PY_VERSION_HEX < 0x030C0000
static inline PyObject *PyErr_GetRaisedException(void)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (value && traceback)
        (void)PyException_SetTraceback(value, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

static inline void PyErr_SetRaisedException(PyObject *error)
{
    PyErr_Restore(Py_NewRef(Py_TYPE(error)), error, PyException_GetTraceback(error));
}
#endif

#if PY_VERSION_HEX < 0x030D0000
#define PyObject_GetOptionalAttr _PyObject_LookupAttr
#endif

#if PY_VERSION_HEX < 0x030E0000
static inline PyObject *PyImport_ImportModuleAttrString(const char *module_name, const char *name)
{
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *value = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return value;
}
#endif

/* Writes an int that fits `size` bytes in two's complement. Negative on failure. */
static inline int long_as_little_endian(PyObject *number, unsigned char *bytes, size_t size)
{
#if PY_VERSION_HEX < 0x030D0000
    return _PyLong_AsByteArray((PyLongObject *)number, bytes, size, 1, 1);
#else
    int order = Py_ASNATIVEBYTES_LITTLE_ENDIAN;
    return PyLong_AsNativeBytes(number, bytes, (Py_ssize_t)size, order) < 0 ? -1 : 0;
#endif
}

#endif
