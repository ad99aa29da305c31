/* achar._native.archive: the C library's reader and writers, for Python. */
#ifndef ACHAR_EXT_ARCHIVE_MODULE_H
#define ACHAR_EXT_ARCHIVE_MODULE_H

#include "common/compat.h"

typedef struct module_state {
    PyTypeObject *entry_type;
    PyTypeObject *mapped_type;
    PyTypeObject *pages_type;
    PyTypeObject *plan_type;
    PyTypeObject *reader_type;
    PyObject *data_ptr, *nbytes;
} module_state;

/* For an instance of one of the types above, none of which has subclasses. */
static inline module_state *state_of(void *object)
{
    return PyType_GetModuleState(Py_TYPE(object));
}

/* The last step of every tp_dealloc. */
static inline void free_instance(void *object)
{
    PyTypeObject *type = Py_TYPE(object);
    type->tp_free(object);
    Py_DECREF(type);
}

#define FINAL_TYPE_FLAGS (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE)

extern PyType_Spec plan_spec, pages_spec;
int add_names(PyObject *module);
PyObject *export_tensors(PyObject *module, PyObject *args);

/* Has the library read the delegated formats through achar._formats, and adds LIMITS. */
int add_delegate(PyObject *module);

#endif
