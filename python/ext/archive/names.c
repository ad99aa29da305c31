/* Gives Python the library's rules for the names of tensors, wrappers and pickled calls. */
#include "module.h"

#include "ops/saved_object.h"
#include "tensor/names.h"

static PyObject *unescape(PyObject *Py_UNUSED(module), PyObject *name)
{
    PyObject *utf8 = PyUnicode_AsEncodedString(name, "utf-8", "surrogatepass");
    if (!utf8)
        return NULL;
    achar_text text = {PyBytes_AS_STRING(utf8), (size_t)PyBytes_GET_SIZE(utf8)};
    char *decoded = PyMem_Malloc(text.size);
    PyObject *original =
        decoded ? PyUnicode_DecodeUTF8(decoded, (Py_ssize_t)achar_percent_decode(decoded, text),
                                       "surrogatepass")
                : PyErr_NoMemory();
    PyMem_Free(decoded);
    Py_DECREF(utf8);
    if (original || !PyErr_ExceptionMatches(PyExc_UnicodeDecodeError))
        return original;
    PyErr_Clear();
    return Py_NewRef(name);
}

static PyObject *tensor_call(PyObject *Py_UNUSED(module), PyObject *function)
{
    PyObject *utf8 = PyUnicode_AsEncodedString(function, "utf-8", "surrogatepass");
    if (!utf8)
        return NULL;
    const char *text = PyBytes_AS_STRING(utf8), *dot = strrchr(text, '.');
    achar_tensor_call call = ACHAR_NOT_A_TENSOR;
    if (dot)
        call = achar_tensor_call_of(
            &(achar_global){{text, (size_t)(dot - text)}, achar_text_over(dot + 1)});
    Py_DECREF(utf8);
    return Py_BuildValue("z", call == ACHAR_WRAPS_TENSOR ? "wraps" : call ? "builds" : NULL);
}

static PyMethodDef functions[] = {
    {"tensor_call", tensor_call, METH_O, NULL},
    {"unescape", unescape, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

int add_names(PyObject *module)
{
    PyObject *wrappers = PyDict_New();
    for (const achar_wrapper *row = achar_wrappers; wrappers && row->step; row++) {
        PyObject *step = PyUnicode_FromString(row->step);
        if (!step || PyDict_SetItemString(wrappers, row->class, step) < 0)
            Py_CLEAR(wrappers);
        Py_XDECREF(step);
    }
    int outcome = PyModule_AddObjectRef(module, "WRAPPERS", wrappers);
    Py_XDECREF(wrappers);
    return outcome < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
