/* The module achar._native.code: the recipe for an ordinary closure, made with no Python call.
 *
 * _objects/functions/reducers.py holds the rules. Once it has saved one function of some code, it
 * leaves a plan, and this repeats its answer for the others. Whatever a plan does not settle goes
 * back.
 */
#include "common/compat.h"

#include <stdbool.h>

#define CODE_NAMES(X)                                                                              \
    X(annotations, "__annotations__")                                                              \
    X(by_value, "by_value")                                                                        \
    X(cell, "cell")                                                                                \
    X(closure, "<closure>")                                                                        \
    X(copy, "copy")                                                                                \
    X(defaults, "__defaults__")                                                                    \
    X(globals, "<globals>")                                                                        \
    X(kwdefaults, "__kwdefaults__")                                                                \
    X(pickle, "pickle")                                                                            \
    X(plan, "plan")                                                                                \
    X(purpose, "purpose")                                                                          \
    X(scratch, "scratch")

/* Nothing but strong references, so that the collector can treat it as an array. */
typedef struct {
    PyObject *recipe_type, *named_type;
    PyObject *make, *fill, *cell_type; /* each a Global */
    PyObject *known, *registered;      /* from packing.py and importability.py */
#define DECLARE_NAME(field, text) PyObject *field;
    CODE_NAMES(DECLARE_NAME)
#undef DECLARE_NAME
} code_state;

#define REFERENCE_COUNT (sizeof(code_state) / sizeof(PyObject *))

/* The fields of Plan in _objects/functions/packing.py. */
enum {
    PLAN_PACKED,
    PLAN_NAMES,
    PLAN_FREE,
    PLAN_DOC,
    PLAN_MODULE,
    PLAN_HOME,
    PLAN_SIZE
};

/* Each step ends one of three ways. */
enum {
    FAILED = -1,
    DECLINED = 0,
    DONE = 1
};

static int is_plain_pickle(const code_state *state, PyObject *session)
{
    PyObject *purpose = PyObject_GetAttr(session, state->purpose);
    PyObject *by_value = purpose ? PyObject_GetAttr(session, state->by_value) : NULL;
    int result = by_value ? purpose == state->pickle && by_value == Py_True : FAILED;
    Py_XDECREF(purpose);
    Py_XDECREF(by_value);
    return result;
}

/* The plan for `code`, or None. */
static PyObject *plan_of(const code_state *state, PyObject *code)
{
    PyObject *key = PyLong_FromVoidPtr(code);
    PyObject *facts = key ? PyDict_GetItemWithError(state->known, key) : NULL;
    Py_XDECREF(key);
    if (facts)
        return PyObject_GetAttr(facts, state->plan);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* Whether the function is as its definition made it, in the module that the plan was made for. */
static int fits_plan(const code_state *state, const PyFunctionObject *function, PyObject *plan)
{
    if (!PyTuple_Check(plan) || PyTuple_GET_SIZE(plan) != PLAN_SIZE)
        return DECLINED;
    const PyCodeObject *code = (const PyCodeObject *)function->func_code;
    PyObject *module = PyTuple_GET_ITEM(plan, PLAN_MODULE);
    bool is_script = PyDict_CheckExact(PyTuple_GET_ITEM(plan, PLAN_HOME));
    if (function->func_name != code->co_name || function->func_qualname != code->co_qualname ||
        function->func_doc != PyTuple_GET_ITEM(plan, PLAN_DOC) ||
        (function->func_dict && PyDict_GET_SIZE(function->func_dict) > 0) ||
        !function->func_module || !PyUnicode_CheckExact(function->func_module) ||
        !PyModule_Check(module) || function->func_globals != PyModule_GetDict(module) ||
        (!is_script && PySet_GET_SIZE(state->registered) > 0))
        return DECLINED;
#if PY_VERSION_HEX >= 0x030C0000
    if (function->func_typeparams && PyTuple_GET_SIZE(function->func_typeparams) > 0)
        return DECLINED;
#endif
    PyObject *imported = PyDict_GetItemWithError(PyImport_GetModuleDict(), function->func_module);
    return !imported && PyErr_Occurred() ? FAILED : imported == module;
}

/* What stands for `obj` throughout the session, borrowed. It is kept in `scratch` as
 * (kind, id(obj)): (stand-in, obj). The first is a copy of `model`, or else a call of it. */
static PyObject *stand_in(const code_state *state, PyObject *scratch, PyObject *kind, PyObject *obj,
                          PyObject *model)
{
    PyObject *id = PyLong_FromVoidPtr(obj);
    PyObject *key = id ? PyTuple_Pack(2, kind, id) : NULL;
    PyObject *entry = key ? PyDict_GetItemWithError(scratch, key) : NULL;
    if (!entry && !PyErr_Occurred()) {
        PyObject *made = PyDict_CheckExact(model)
                             ? PyDict_Copy(model)
                             : PyObject_CallFunction(state->recipe_type, "O()", model);
        PyObject *fresh = made ? PyTuple_Pack(2, made, obj) : NULL;
        entry = fresh ? PyDict_SetDefault(scratch, key, fresh) : NULL;
        Py_XDECREF(made);
        Py_XDECREF(fresh);
    }
    Py_XDECREF(id);
    Py_XDECREF(key);
    return entry ? PyTuple_GetItem(entry, 0) : NULL;
}

/* Sets `label` in the function's state to the labelled `values`, unless there are none. */
static int add_labelled(const code_state *state, PyObject *saved, PyObject *label, PyObject *values)
{
    if (PyDict_GET_SIZE(values) == 0)
        return DONE;
    PyObject *named = PyObject_CallFunctionObjArgs(state->named_type, label, values, NULL);
    int result = named && PyDict_SetItem(saved, label, named) == 0 ? DONE : FAILED;
    Py_XDECREF(named);
    return result;
}

/* A module may bring submodules, and an importable module spares only what is sure to be small. */
static bool needs_judging(PyObject *value, bool is_script)
{
    if (is_script)
        return PyModule_Check(value);
    return value != Py_None && !PyBool_Check(value) && !PyFloat_CheckExact(value) &&
           !PyLong_CheckExact(value);
}

static int add_globals(const code_state *state, const PyFunctionObject *function, PyObject *plan,
                       PyObject *saved)
{
    PyObject *names = PyTuple_GET_ITEM(plan, PLAN_NAMES);
    if (PyTuple_GET_SIZE(names) == 0)
        return DONE;
    bool is_script = PyDict_CheckExact(PyTuple_GET_ITEM(plan, PLAN_HOME));
    PyObject *values = PyDict_New();
    int result = values ? DONE : FAILED;
    for (Py_ssize_t i = 0; result == DONE && i < PyTuple_GET_SIZE(names); i++) {
        PyObject *name = PyTuple_GET_ITEM(names, i);
        PyObject *value = PyDict_GetItemWithError(function->func_globals, name);
        if (!value)
            result = PyErr_Occurred() ? FAILED : DONE;
        else if (needs_judging(value, is_script))
            result = DECLINED;
        else if (PyDict_SetItem(values, name, value) < 0)
            result = FAILED;
    }
    if (result == DONE)
        result = add_labelled(state, saved, state->globals, values);
    Py_XDECREF(values);
    return result;
}

static int add_closure(const code_state *state, const PyFunctionObject *function, PyObject *plan,
                       PyObject *scratch, PyObject *cells, PyObject *saved)
{
    PyObject *names = PyTuple_GET_ITEM(plan, PLAN_FREE);
    if (PyTuple_GET_SIZE(names) == 0)
        return DONE;
    PyObject *values = PyDict_New();
    int result = values ? DONE : FAILED;
    for (Py_ssize_t i = 0; result == DONE && i < PyTuple_GET_SIZE(names); i++) {
        PyObject *name = PyTuple_GET_ITEM(names, i);
        PyObject *cell = PyTuple_GET_ITEM(function->func_closure, i);
        PyObject *blank = stand_in(state, scratch, state->cell, cell, state->cell_type);
        PyObject *value = PyCell_GET(cell);
        if (!blank || PyDict_SetItem(cells, name, blank) < 0 ||
            (value && PyDict_SetItem(values, name, value) < 0))
            result = FAILED;
        else if (value && PyModule_Check(value))
            result = DECLINED;
    }
    if (result == DONE)
        result = add_labelled(state, saved, state->closure, values);
    Py_XDECREF(values);
    return result;
}

static bool has_module_for_default(const PyFunctionObject *function)
{
    PyObject *defaults = function->func_defaults, *value;
    for (Py_ssize_t i = 0; defaults && i < PyTuple_GET_SIZE(defaults); i++)
        if (PyModule_Check(PyTuple_GET_ITEM(defaults, i)))
            return true;
    Py_ssize_t cursor = 0;
    while (function->func_kwdefaults &&
           PyDict_Next(function->func_kwdefaults, &cursor, NULL, &value))
        if (PyModule_Check(value))
            return true;
    return false;
}

static int add_signature(const code_state *state, PyFunctionObject *function, PyObject *saved)
{
    if (has_module_for_default(function))
        return DECLINED;
    PyObject *defaults = function->func_defaults, *kwdefaults = function->func_kwdefaults;
    if ((defaults && PyDict_SetItem(saved, state->defaults, defaults) < 0) ||
        (kwdefaults && PyDict_SetItem(saved, state->kwdefaults, kwdefaults) < 0))
        return FAILED;
    bool is_annotated = function->func_annotations != NULL;
#if PY_VERSION_HEX >= 0x030E0000
    is_annotated = is_annotated || function->func_annotate != NULL;
#endif
    if (!is_annotated)
        return DONE;
    PyObject *annotations = PyObject_GetAttr((PyObject *)function, state->annotations);
    if (!annotations) {
        if (!PyErr_ExceptionMatches(PyExc_Exception))
            return FAILED;
        PyErr_Clear(); /* a lazy annotation names something undefined */
        return DECLINED;
    }
    bool failed = PyDict_GET_SIZE(annotations) > 0 &&
                  PyDict_SetItem(saved, state->annotations, annotations) < 0;
    Py_DECREF(annotations);
    return failed ? FAILED : DONE;
}

static PyObject *assemble(const code_state *state, const PyFunctionObject *function, PyObject *plan,
                          PyObject *scratch, PyObject *cells, PyObject *saved)
{
    PyObject *home = PyTuple_GET_ITEM(plan, PLAN_HOME);
    if (PyDict_CheckExact(home))
        home = stand_in(state, scratch, state->copy, function->func_globals, home);
    PyObject *args =
        home ? PyTuple_Pack(3, PyTuple_GET_ITEM(plan, PLAN_PACKED), home, cells) : NULL;
    if (!args)
        return NULL;
    PyObject *recipe = PyObject_CallFunctionObjArgs(state->recipe_type, state->make, args, saved,
                                                    Py_None, Py_None, state->fill, NULL);
    Py_DECREF(args);
    return recipe;
}

static PyObject *follow_plan(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (count != 3 || !PyFunction_Check(args[1])) {
        PyErr_SetString(PyExc_TypeError, "follow_plan takes the rules, a function and a session");
        return NULL;
    }
    const code_state *state = PyModule_GetState(module);
    PyFunctionObject *function = (PyFunctionObject *)args[1];
    PyObject *rules = args[0], *session = args[2];
    PyObject *plan = NULL, *scratch = NULL, *cells = NULL, *saved = NULL, *answer = NULL;

    int result = is_plain_pickle(state, session);
    if (result == DONE)
        result = (plan = plan_of(state, function->func_code)) ? fits_plan(state, function, plan)
                                                              : FAILED;
    if (result == DONE && (!(scratch = PyObject_GetAttr(session, state->scratch)) ||
                           !(cells = PyDict_New()) || !(saved = PyDict_New())))
        result = FAILED;
    if (result == DONE)
        result = add_globals(state, function, plan, saved);
    if (result == DONE)
        result = add_closure(state, function, plan, scratch, cells, saved);
    if (result == DONE)
        result = add_signature(state, function, saved);
    if (result == DONE)
        answer = assemble(state, function, plan, scratch, cells, saved);
    else if (result == DECLINED)
        answer = PyObject_CallFunctionObjArgs(rules, function, session, NULL);
    Py_XDECREF(plan);
    Py_XDECREF(scratch);
    Py_XDECREF(cells);
    Py_XDECREF(saved);
    return answer;
}

static int module_exec(PyObject *module)
{
    code_state *state = PyModule_GetState(module);
#define INTERN_NAME(field, text)                                                                   \
    if (!(state->field = PyUnicode_InternFromString(text)))                                        \
        return -1;
    CODE_NAMES(INTERN_NAME)
#undef INTERN_NAME
    PyObject *global = PyImport_ImportModuleAttrString("achar._native.walk", "Global");
    bool ready =
        global &&
        (state->recipe_type = PyImport_ImportModuleAttrString("achar._native.walk", "Recipe")) &&
        (state->named_type = PyImport_ImportModuleAttrString("achar._native.walk", "Named")) &&
        (state->known =
             PyImport_ImportModuleAttrString("achar._objects.functions.packing", "known")) &&
        (state->registered = PyImport_ImportModuleAttrString(
             "achar._objects.functions.importability", "registered")) &&
        (state->make = PyObject_CallFunction(global, "ss", "achar._rebuild", "function_make")) &&
        (state->fill = PyObject_CallFunction(global, "ss", "achar._rebuild", "function_fill")) &&
        (state->cell_type = PyObject_CallFunction(global, "ss", "types", "CellType"));
    Py_XDECREF(global);
    return ready ? 0 : -1;
}

static int module_traverse(PyObject *module, visitproc visit, void *arg)
{
    PyObject **references = (PyObject **)PyModule_GetState(module);
    for (size_t i = 0; i < REFERENCE_COUNT; i++)
        Py_VISIT(references[i]);
    return 0;
}

static int module_clear(PyObject *module)
{
    PyObject **references = (PyObject **)PyModule_GetState(module);
    for (size_t i = 0; i < REFERENCE_COUNT; i++)
        Py_CLEAR(references[i]);
    return 0;
}

static void module_free(void *module)
{
    (void)module_clear(module);
}

static PyMethodDef module_methods[] = {
    {"follow_plan", (PyCFunction)(void (*)(void))follow_plan, METH_FASTCALL,
     "The recipe for a function by its code's plan, or else what `rules` answers."},
    {0},
};

static PyModuleDef_Slot module_slots[] = {{Py_mod_exec, module_exec}, {0, NULL}};

static PyModuleDef module_definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "achar._native.code",
    .m_doc = "The recipe for an ordinary closure, made with no Python call.",
    .m_size = sizeof(code_state),
    .m_methods = module_methods,
    .m_slots = module_slots,
    .m_traverse = module_traverse,
    .m_clear = module_clear,
    .m_free = module_free,
};

PyMODINIT_FUNC PyInit_code(void)
{
    return PyModuleDef_Init(&module_definition);
}
