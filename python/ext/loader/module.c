/* achar._native.loader. Its stub, loader.pyi, documents the functions. */
#include "list_imports.h"
#include "machine.h"

/* From this size on, a load makes so many objects that the garbage collector would dominate it. */
enum {
    LARGE_STREAM = 1 << 16
};

static PyObject *run_without_collector(machine *m, achar_op_reader *reader)
{
    if (!machine_grow_stack(m)) /* C allows no arithmetic on a null pointer, not even adding 0 */
        return NULL;
    bool paused = m->stream_size >= LARGE_STREAM && PyGC_Disable();
    PyObject *result = machine_run(m, reader);
    machine_clear(m);
    if (paused)
        PyGC_Enable();
    return result;
}

static bool parse_supervision(machine *m, key_budget *keys, PyObject *supervision)
{
    long long steps;
    if (supervision == Py_None)
        return true;
    if (!PyArg_Parse(supervision, "(O!O!L)", &PySet_Type, &m->foreign, &PySet_Type, &m->plain,
                     &steps))
        return false;
    *keys = key_budget_for(steps, m->stream_size / 4, m->module->refused);
    m->keys = steps < 0 ? NULL : keys;
    return true;
}

static PyObject *py_run(PyObject *module, PyObject *args)
{
    machine m = {.module = PyModule_GetState(module), .tensors = Py_None};
    key_budget keys = {0};
    Py_buffer stream;
    PyObject *supervision = Py_None, *result = NULL;
    int disposable = 0;
    if (!PyArg_ParseTuple(args, "y*O|OOp:run", &stream, &m.host, &m.tensors, &supervision,
                          &disposable))
        return NULL;
    m.stream_size = (size_t)stream.len;
    m.kept = disposable ? stream.buf : NULL;

    achar_op_reader reader = achar_op_reader_over(stream.buf, m.stream_size);
    if (m.tensors != Py_None && !PyList_Check(m.tensors))
        PyErr_SetString(PyExc_TypeError, "tensors must be a list or None");
    else if (parse_supervision(&m, &keys, supervision))
        result = run_without_collector(&m, &reader);
    key_budget_clear(&keys);
    PyBuffer_Release(&stream);
    return result;
}

static PyObject *py_list_imports(PyObject *module, PyObject *arg)
{
    Py_buffer stream;
    if (PyObject_GetBuffer(arg, &stream, PyBUF_SIMPLE) < 0)
        return NULL;
    PyObject *names = list_imports(PyModule_GetState(module), stream.buf, (size_t)stream.len);
    PyBuffer_Release(&stream);
    return names;
}

static PyObject *py_admit_keys(PyObject *module, PyObject *args)
{
    const module_state *state = PyModule_GetState(module);
    PyObject *keys;
    long long steps;
    if (!PyArg_ParseTuple(args, "O!L:admit_keys", &PyTuple_Type, &keys, &steps))
        return NULL;
    key_budget budget = key_budget_for(steps, (size_t)PyTuple_GET_SIZE(keys), state->refused);
    bool fits = true;
    for (Py_ssize_t i = 0; fits && i < PyTuple_GET_SIZE(keys); i++)
        fits = key_budget_admit(&budget, PyTuple_GET_ITEM(keys, i), keys, i);
    key_budget_clear(&budget);
    return fits ? PyLong_FromLongLong(budget.steps) : NULL;
}

static int execute(PyObject *module)
{
#define AS_TEXT(word) #word,
    static const char *const texts[] = {LOADER_NAMES(AS_TEXT)};
#undef AS_TEXT
    module_state *state = PyModule_GetState(module);
    for (size_t i = 0; i < NAME_COUNT; i++)
        if (!(state->names[i] = PyUnicode_InternFromString(texts[i])))
            return -1;
    state->malformed = PyImport_ImportModuleAttrString("pickle", "UnpicklingError");
    state->refused = state->malformed
                         ? PyImport_ImportModuleAttrString("achar._errors", "UntrustedError")
                         : NULL;
    return state->refused ? 0 : -1;
}

static int traverse(PyObject *module, visitproc visit, void *arg)
{
    module_state *state = PyModule_GetState(module);
    Py_VISIT(state->malformed);
    Py_VISIT(state->refused);
    return 0;
}

static int clear(PyObject *module)
{
    module_state *state = PyModule_GetState(module);
    for (size_t i = 0; i < NAME_COUNT; i++)
        Py_CLEAR(state->names[i]);
    Py_CLEAR(state->malformed);
    Py_CLEAR(state->refused);
    return 0;
}

static void release(void *module)
{
    (void)clear(module);
}

static PyMethodDef functions[] = {
    {"run", py_run, METH_VARARGS, "Runs a pickle and gives its object."},
    {"list_imports", py_list_imports, METH_O, "The names in a pickle, found without running it."},
    {"admit_keys", py_admit_keys, METH_VARARGS, "Charges for hashing keys."},
    {0},
};

static PyModuleDef_Slot slots[] = {{Py_mod_exec, execute}, {0}};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "achar._native.loader",
    .m_doc = "The pickle machine.",
    .m_size = sizeof(module_state),
    .m_methods = functions,
    .m_slots = slots,
    .m_traverse = traverse,
    .m_clear = clear,
    .m_free = release,
};

PyMODINIT_FUNC PyInit_loader(void)
{
    return PyModuleDef_Init(&definition);
}
