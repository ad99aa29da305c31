/* Converts the walk's views and names to the tensors that the library's writers take. */
#ifndef ACHAR_EXT_ARCHIVE_VIEWS_H
#define ACHAR_EXT_ARCHIVE_VIEWS_H

#include "module.h"

#include "call.h"
#include "formats/achar/writer.h"

/* Start from {0}. */
typedef struct tensor_list {
    achar_tensor *tensors;
    size_t count;
    uint64_t nbytes;
    PyObject *views; /* keeps the data alive */
    struct device *devices;
    achar_arena arena;
} tensor_list;

/* `readers` maps each accelerator's name to its `read`. It and `names` may be NULL if nothing is to
 * be written. Free the list even after a failure. */
int tensor_list_fill(tensor_list *list, PyObject *views, PyObject *names, PyObject *readers);

/* call_finish, for a call that may have read from accelerators. */
int tensor_list_finish(tensor_list *list, achar_status status, const achar_error *err,
                       PyObject *label);

/* Releases the tensors' data, and keeps their descriptions. */
void tensor_list_release(tensor_list *list);

void tensor_list_free(tensor_list *list);

/* archive.pyi states their contracts. */
PyObject *covered_bytes(PyObject *module, PyObject *args);
PyObject *group_views(PyObject *module, PyObject *views);

#endif
