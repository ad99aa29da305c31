/* Writes named tensors alone, in the format that the file's suffix names. */
#include "module.h"

#include "base/error.h"
#include "ops/export/export.h"
#include "ops/export/options.h"
#include "views.h"

static achar_status choose(achar_export_options *options, const char *name, const char *dtype,
                           const char *shard_size, bool has_metadata, achar_error *err)
{
    achar_status status = achar_export_target_of(name, &options->target, err);
    if (status != ACHAR_OK)
        return status;
    if (dtype && !(options->dtype = achar_parse_cast_type(dtype)))
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "dtype= takes a floating-point type, such as bfloat16, and not '%s'",
                          dtype);
    if (shard_size && !(options->shard_size = achar_parse_size(shard_size)))
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "shard_size= takes a number of bytes, or a size such as '500MB' or "
                          "'2GiB', and not '%s'",
                          shard_size);
    if (has_metadata && !options->target->stores_metadata)
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "a torch file has no metadata; .safetensors and .npz have");
    return ACHAR_OK;
}

/* `model` borrows from `parts`, which is a tuple of tuples and so cannot change meanwhile. */
static int model_from_python(achar_model *model, PyObject *parts)
{
    PyObject *files;
    int is_exact;
    if (!PyArg_ParseTuple(parts, "O!zp", &PyTuple_Type, &files, &model->stem, &is_exact))
        return -1;
    model->is_exact = is_exact;
    model->file_count = (size_t)PyTuple_GET_SIZE(files);
    achar_small_file *list = achar_arena_array(&model->arena, model->file_count, sizeof *list);
    if (!(model->files = list)) {
        PyErr_NoMemory();
        return -1;
    }
    for (size_t i = 0; i < model->file_count; i++) {
        Py_ssize_t size;
        if (!PyArg_Parse(PyTuple_GET_ITEM(files, i), "(sy#)", &list[i].path, &list[i].text.data,
                         &size))
            return -1;
        list[i].text.size = (size_t)size;
    }
    return 0;
}

PyObject *export_tensors(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *views, *names, *readers, *target, *label, *parts, *report;
    PyObject *name = NULL, *flags = NULL, *result = NULL;
    const char *dtype, *shard_size, *metadata;
    int has_metadata;
    if (!PyArg_ParseTuple(args, "OOOOUzzypOO:export_tensors", &views, &names, &readers, &target,
                          &label, &dtype, &shard_size, &metadata, &has_metadata, &parts, &report))
        return NULL;
    achar_progress progress;
    progress_init(&progress, report, 0);
    achar_export_options options = {.metadata = {.data = metadata, .size = strlen(metadata)},
                                    .write = {.durable = true, .progress = &progress}};
    achar_error err;
    achar_model model = {0};
    tensor_list list = {0};
    destination to = {0};
    if (!(name = PyUnicode_EncodeFSDefault(label)) ||
        call_finish(
            choose(&options, PyBytes_AS_STRING(name), dtype, shard_size, has_metadata, &err), &err,
            label, WRITING) < 0 ||
        (parts != Py_None && model_from_python(&model, parts) < 0) ||
        destination_from_python(&to, target) < 0 ||
        tensor_list_fill(&list, views, names, readers) < 0 ||
        !(flags = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)list.count)))
        goto done;
    options.overflows = memset(PyBytes_AS_STRING(flags), 0, list.count);
    model.dtype = options.dtype;

    PyThreadState *thread = PyEval_SaveThread();
    const char *path = to.path ? PyBytes_AS_STRING(to.path) : NULL;
    achar_status status =
        path && parts != Py_None
            ? achar_export_model(list.tensors, list.count, path, &model, &options, &err)
            : achar_export(list.tensors, list.count, path, &to.sink, &options, &err);
    PyEval_RestoreThread(thread);
    if (tensor_list_finish(&list, status, &err, label) == 0)
        result = Py_NewRef(flags);
done:
    Py_XDECREF(name);
    Py_XDECREF(flags);
    Py_XDECREF(to.path);
    tensor_list_free(&list);
    achar_arena_free(&model.arena);
    return result;
}
