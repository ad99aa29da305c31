/* Writes named tensors alone, in the format that the file's suffix names. */
#include "module.h"

#include "base/error.h"
#include "ops/export/export.h"
#include "tensor/numbers.h"
#include "views.h"

static int choose(achar_export_options *options, PyObject *label, const char *dtype)
{
    PyObject *name = PyUnicode_EncodeFSDefault(label);
    if (!name)
        return -1;
    achar_error err;
    achar_status status = achar_target_of(PyBytes_AS_STRING(name), &options->target, &err);
    options->dtype = dtype ? achar_dtype_named(dtype, strlen(dtype)) : NULL;
    if (status == ACHAR_OK && dtype && !(options->dtype && achar_can_cast(options->dtype)))
        status =
            achar_fail(&err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                       "dtype= takes a floating-point type, such as bfloat16, and not '%s'", dtype);
    Py_DECREF(name);
    return call_finish(status, &err, label, WRITING);
}

PyObject *export_tensors(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *views, *names, *readers, *target, *label, *report, *flags = NULL, *result = NULL;
    const char *dtype, *metadata;
    if (!PyArg_ParseTuple(args, "OOOOUzyO:export_tensors", &views, &names, &readers, &target,
                          &label, &dtype, &metadata, &report))
        return NULL;
    achar_progress progress;
    progress_init(&progress, report, 0);
    achar_export_options options = {.metadata = {.data = metadata, .size = strlen(metadata)},
                                    .write = {.durable = true, .progress = &progress}};
    tensor_list list = {0};
    destination to = {0};
    if (choose(&options, label, dtype) < 0 || destination_from_python(&to, target) < 0 ||
        tensor_list_fill(&list, views, names, readers) < 0 ||
        !(flags = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)list.count)))
        goto done;
    options.overflows = memset(PyBytes_AS_STRING(flags), 0, list.count);

    achar_error err;
    PyThreadState *thread = PyEval_SaveThread();
    const char *path = to.path ? PyBytes_AS_STRING(to.path) : NULL;
    achar_status status = achar_export(list.tensors, list.count, path, &to.sink, &options, &err);
    PyEval_RestoreThread(thread);
    if (tensor_list_finish(&list, status, &err, label) == 0)
        result = Py_NewRef(flags);
done:
    Py_XDECREF(flags);
    Py_XDECREF(to.path);
    tensor_list_free(&list);
    return result;
}
