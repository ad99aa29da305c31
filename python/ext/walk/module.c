/* The module achar._native.walk. */
#include "state.h"
#include "terms.h"
#include "walk.h"

#define REFERENCE_COUNT (sizeof(walk_state) / sizeof(PyObject *))

static int add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type)
{
    *type = (PyTypeObject *)PyType_FromModuleAndSpec(module, spec, NULL);
    return *type ? PyModule_AddType(module, *type) : -1;
}

static int module_exec(PyObject *module)
{
    walk_state *state = PyModule_GetState(module);
#define INTERN_NAME(name)                                                                          \
    if (!(state->name_##name = PyUnicode_InternFromString(#name)))                                 \
        return -1;
    WALK_NAMES(INTERN_NAME)
#undef INTERN_NAME
    if (!(state->view_type =
              (PyTypeObject *)PyImport_ImportModuleAttrString("achar._arrays.view", "View")) ||
        !(state->save_error = PyImport_ImportModuleAttrString("achar._errors", "SaveError")) ||
        add_type(module, &global_spec, &state->global_type) < 0 ||
        add_type(module, &recipe_spec, &state->recipe_type) < 0 ||
        add_type(module, &named_spec, &state->named_type) < 0)
        return -1;
    return add_type(module, &walker_spec, &state->walker_type);
}

static int module_traverse(PyObject *module, visitproc visit, void *arg)
{
    PyObject **references = PyModule_GetState(module);
    for (size_t i = 0; i < REFERENCE_COUNT; i++)
        Py_VISIT(references[i]);
    return 0;
}

static int module_clear(PyObject *module)
{
    PyObject **references = PyModule_GetState(module);
    for (size_t i = 0; i < REFERENCE_COUNT; i++)
        Py_CLEAR(references[i]);
    return 0;
}

static void module_free(void *module)
{
    (void)module_clear(module);
}

static PyMethodDef module_methods[] = {
    {"digest_array", (PyCFunction)(void (*)(void))digest_array, METH_FASTCALL, NULL},
    {"reduce_array", (PyCFunction)(void (*)(void))reduce_array, METH_FASTCALL, NULL},
    {"reduce_scalar", (PyCFunction)(void (*)(void))reduce_scalar, METH_FASTCALL, NULL},
    {"set_dict", set_dict, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef_Slot module_slots[] = {{Py_mod_exec, module_exec}, {0, NULL}};

static PyModuleDef module_definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "achar._native.walk",
    .m_doc = "The walk over objects, and the vocabulary in which reducers answer it.",
    .m_size = sizeof(walk_state),
    .m_methods = module_methods,
    .m_slots = module_slots,
    .m_traverse = module_traverse,
    .m_clear = module_clear,
    .m_free = module_free,
};

PyMODINIT_FUNC PyInit_walk(void)
{
    return PyModuleDef_Init(&module_definition);
}
