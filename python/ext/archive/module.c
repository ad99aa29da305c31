#include "module.h"

#include "call.h"
#include "entry.h"
#include "mapped.h"
#include "reader_type.h"
#include "support/command.h"
#include "syntax/floats/zstd.h"
#include "views.h"

static PyObject *sweep(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *label, *folder = NULL, *prefix = NULL, *count = NULL;
    if (!PyArg_ParseTuple(args, "UO&:sweep", &label, PyUnicode_FSConverter, &prefix))
        return NULL;
    if (PyUnicode_FSConverter(label, (void *)&folder)) {
        size_t removed = 0;
        achar_error err;
        PyThreadState *thread = PyEval_SaveThread();
        achar_status status = achar_output_sweep(PyBytes_AS_STRING(folder),
                                                 PyBytes_AS_STRING(prefix), &removed, &err);
        PyEval_RestoreThread(thread);
        if (call_finish(status, &err, label, WRITING) == 0)
            count = PyLong_FromSize_t(removed);
    }
    Py_XDECREF(folder);
    Py_DECREF(prefix);
    return count;
}

static PyObject *replace_file(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *label, *data, *path;
    if (!PyArg_ParseTuple(args, "US:replace_file", &label, &data) ||
        !PyUnicode_FSConverter(label, (void *)&path))
        return NULL;
    achar_output *output;
    achar_error err;
    PyThreadState *thread = PyEval_SaveThread();
    achar_status status = achar_output_open(&output, PyBytes_AS_STRING(path),
                                            &(achar_write_options){.durable = true}, &err);
    if (status == ACHAR_OK)
        status = achar_output_write(output, PyBytes_AS_STRING(data), (size_t)PyBytes_GET_SIZE(data),
                                    &err);
    if (status == ACHAR_OK)
        status = achar_output_commit(output, &err);
    achar_output_close(output);
    PyEval_RestoreThread(thread);
    Py_DECREF(path);
    return call_finish(status, &err, label, WRITING) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *sync_path(PyObject *Py_UNUSED(module), PyObject *label)
{
    PyObject *path;
    if (!PyUnicode_FSConverter(label, (void *)&path))
        return NULL;
    achar_error err;
    PyThreadState *thread = PyEval_SaveThread();
    achar_status status = achar_output_sync_path(PyBytes_AS_STRING(path), &err);
    PyEval_RestoreThread(thread);
    Py_DECREF(path);
    return call_finish(status, &err, label, WRITING) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *load_zstd(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    achar_error err;
    return call_finish(achar_zstd_load(&err), &err, NULL, WRITING) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *run_command(PyObject *Py_UNUSED(module), PyObject *words)
{
    int count = (int)PyTuple_GET_SIZE(words), status = 0;
    char **argv = (char **)PyMem_Calloc((size_t)count + 1, sizeof *argv);
    if (!argv)
        return PyErr_NoMemory();
    for (int i = 0; i < count && !PyErr_Occurred(); i++)
        argv[i] = PyBytes_AsString(PyTuple_GET_ITEM(words, i));
    if (!PyErr_Occurred()) {
        PyThreadState *thread = PyEval_SaveThread();
        status = cli_main(count, argv);
        PyEval_RestoreThread(thread);
    }
    PyMem_Free((void *)argv);
    return PyErr_Occurred() ? NULL : PyLong_FromLong(status);
}

/* The process whose exit is to fail, so that a forked child's does not. */
static _Atomic pid_t failing_process;

/* Runs after the interpreter has finalized, so the program's own clean-up is complete. */
static void replace_success(int status, void *Py_UNUSED(argument))
{
    if (status == 0 && failing_process == getpid()) {
        (void)fflush(NULL);
        _exit(1);
    }
}

#ifndef __GLIBC__
/* Only glibc's on_exit tells a handler the status. */
static void replace_any_status(void)
{
    replace_success(0, NULL);
}
#define on_exit(handler, argument) atexit(replace_any_status)
#endif

static PyObject *fail_at_exit(PyObject *Py_UNUSED(module), PyObject *fails)
{
    static bool is_registered;
    is_registered = is_registered || on_exit(replace_success, NULL) == 0;
    failing_process = fails == Py_True ? getpid() : 0;
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"covered_bytes", covered_bytes, METH_VARARGS, NULL},
    {"export_tensors", export_tensors, METH_VARARGS, NULL},
    {"fail_at_exit", fail_at_exit, METH_O, NULL},
    {"group_views", group_views, METH_O, NULL},
    {"load_zstd", load_zstd, METH_NOARGS, NULL},
    {"replace_file", replace_file, METH_VARARGS, NULL},
    {"run_command", run_command, METH_VARARGS, NULL},
    {"sweep", sweep, METH_VARARGS, NULL},
    {"sync_path", sync_path, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static int add_type(PyObject *module, PyTypeObject **slot, PyType_Spec *spec)
{
    *slot = (PyTypeObject *)PyType_FromModuleAndSpec(module, spec, NULL);
    return *slot ? PyModule_AddType(module, *slot) : -1;
}

static int module_exec(PyObject *module)
{
    module_state *state = PyModule_GetState(module);
    state->entry_type = entry_type_new();
    if (!state->entry_type || PyModule_AddType(module, state->entry_type) < 0 ||
        add_type(module, &state->mapped_type, &mapped_spec) < 0 ||
        add_type(module, &state->pages_type, &pages_spec) < 0 ||
        add_type(module, &state->plan_type, &plan_spec) < 0 ||
        add_type(module, &state->reader_type, &reader_spec) < 0 ||
        !(state->data_ptr = PyUnicode_InternFromString("data_ptr")) ||
        !(state->nbytes = PyUnicode_InternFromString("nbytes")))
        return -1;
    return add_names(module) < 0 ? -1 : add_delegate(module);
}

static int module_traverse(PyObject *module, visitproc visit, void *arg)
{
    module_state *state = PyModule_GetState(module);
    Py_VISIT(state->mapped_type);
    Py_VISIT(state->entry_type);
    Py_VISIT(state->pages_type);
    Py_VISIT(state->plan_type);
    Py_VISIT(state->reader_type);
    return 0;
}

static int module_clear(PyObject *module)
{
    module_state *state = PyModule_GetState(module);
    Py_CLEAR(state->mapped_type);
    Py_CLEAR(state->entry_type);
    Py_CLEAR(state->pages_type);
    Py_CLEAR(state->plan_type);
    Py_CLEAR(state->reader_type);
    Py_CLEAR(state->data_ptr);
    Py_CLEAR(state->nbytes);
    return 0;
}

static void module_free(void *module)
{
    (void)module_clear(module);
}

static PyModuleDef_Slot slots[] = {
    {Py_mod_exec, module_exec},
    {0, NULL},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "achar._native.archive",
    .m_doc = "The C library's reader and writers.",
    .m_size = sizeof(module_state),
    .m_methods = functions,
    .m_slots = slots,
    .m_traverse = module_traverse,
    .m_clear = module_clear,
    .m_free = module_free,
};

PyMODINIT_FUNC PyInit_archive(void)
{
    return PyModuleDef_Init(&definition);
}
