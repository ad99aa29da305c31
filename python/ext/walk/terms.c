#include "terms.h"

#include <structmember.h>

#define TERM_FLAGS (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE)

static void free_term(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    type->tp_free(self);
    Py_DECREF(type);
}

/* Terms nest as deeply as the objects that they describe, so use CPython's trashcan. */
static void nested_term_dealloc(PyObject *self)
{
    PyObject_GC_UnTrack(self);
    /* clang-format off */
    Py_TRASHCAN_BEGIN(self, nested_term_dealloc)
    (void)Py_TYPE(self)->tp_clear(self);
    free_term(self);
    Py_TRASHCAN_END
    /* clang-format on */
}

static PyObject *unless_none(PyObject *value)
{
    return value == Py_None ? NULL : value;
}

static PyObject *global_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"", "", NULL};
    PyObject *module, *qualname;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "UU:Global", names, &module, &qualname))
        return NULL;
    global_term *self = (global_term *)type->tp_alloc(type, 0);
    if (self) {
        self->module = Py_NewRef(module);
        self->qualname = Py_NewRef(qualname);
    }
    return (PyObject *)self;
}

static void global_dealloc(global_term *self)
{
    Py_DECREF(self->module);
    Py_DECREF(self->qualname);
    free_term((PyObject *)self);
}

static PyMemberDef global_members[] = {
    {"module", T_OBJECT_EX, offsetof(global_term, module), READONLY, NULL},
    {"qualname", T_OBJECT_EX, offsetof(global_term, qualname), READONLY, NULL},
    {0},
};

static PyType_Slot global_slots[] = {
    {Py_tp_new, global_new},
    {Py_tp_dealloc, global_dealloc},
    {Py_tp_members, global_members},
    {0, NULL},
};

PyType_Spec global_spec = {
    .name = "achar._native.walk.Global",
    .basicsize = sizeof(global_term),
    .flags = TERM_FLAGS,
    .slots = global_slots,
};

static bool can_be_called(const walk_state *state, PyObject *value)
{
    return is_term(state, value) || PyCallable_Check(value);
}

PyObject *recipe_from_values(PyTypeObject *type, PyObject *const *values, Py_ssize_t count,
                             PyObject *error)
{
    if (count < 2 || count > 6)
        return PyErr_Format(error, "__reduce__ must return 2 to 6 values, not %zd", count);
    const walk_state *module = PyType_GetModuleState(type);
    PyObject *make = values[0], *args = values[1];
    PyObject *state = count > 2 ? unless_none(values[2]) : NULL;
    PyObject *items = count > 3 ? unless_none(values[3]) : NULL;
    PyObject *pairs = count > 4 ? unless_none(values[4]) : NULL;
    PyObject *setter = count > 5 ? unless_none(values[5]) : NULL;

    const char *complaint = "the %s value from __reduce__ must be %s, not %.100s";
    if (!can_be_called(module, make))
        return PyErr_Format(error, complaint, "first", "callable", Py_TYPE(make)->tp_name);
    if (!PyTuple_Check(args))
        return PyErr_Format(error, complaint, "second", "a tuple", Py_TYPE(args)->tp_name);
    if (items && !PyIter_Check(items))
        return PyErr_Format(error, complaint, "fourth", "an iterator", Py_TYPE(items)->tp_name);
    if (pairs && !PyIter_Check(pairs))
        return PyErr_Format(error, complaint, "fifth", "an iterator", Py_TYPE(pairs)->tp_name);
    if (setter && !can_be_called(module, setter))
        return PyErr_Format(error, complaint, "sixth", "callable", Py_TYPE(setter)->tp_name);

    recipe_term *self = (recipe_term *)type->tp_alloc(type, 0);
    if (self) {
        self->make = Py_NewRef(make);
        self->args = Py_NewRef(args);
        self->state = Py_XNewRef(state);
        self->items = Py_XNewRef(items);
        self->pairs = Py_XNewRef(pairs);
        self->setter = Py_XNewRef(setter);
    }
    return (PyObject *)self;
}

static PyObject *recipe_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    if (!keywords && PyTuple_GET_SIZE(args) >= 2)
        return recipe_from_values(type, PySequence_Fast_ITEMS(args), PyTuple_GET_SIZE(args),
                                  PyExc_TypeError);
    static char *names[] = {"make", "args", "state", "items", "pairs", "setter", NULL};
    PyObject *no_args = PyTuple_New(0), *self = NULL;
    PyObject *values[6] = {NULL, no_args, Py_None, Py_None, Py_None, Py_None};
    if (no_args &&
        PyArg_ParseTupleAndKeywords(args, keywords, "O|OOOOO:Recipe", names, &values[0], &values[1],
                                    &values[2], &values[3], &values[4], &values[5]))
        self = recipe_from_values(type, values, 6, PyExc_TypeError);
    Py_XDECREF(no_args);
    return self;
}

static int recipe_traverse(recipe_term *self, visitproc visit, void *arg)
{
    PyObject *held[] = {(PyObject *)Py_TYPE(self),
                        self->make,
                        self->args,
                        self->state,
                        self->items,
                        self->pairs,
                        self->setter};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(held); i++)
        Py_VISIT(held[i]);
    return 0;
}

static int recipe_clear(recipe_term *self)
{
    Py_CLEAR(self->make);
    Py_CLEAR(self->args);
    Py_CLEAR(self->state);
    Py_CLEAR(self->items);
    Py_CLEAR(self->pairs);
    Py_CLEAR(self->setter);
    return 0;
}

static PyMemberDef recipe_members[] = {
    {"make", T_OBJECT, offsetof(recipe_term, make), READONLY, NULL},
    {"args", T_OBJECT, offsetof(recipe_term, args), READONLY, NULL},
    {"state", T_OBJECT, offsetof(recipe_term, state), READONLY, NULL},
    {"items", T_OBJECT, offsetof(recipe_term, items), READONLY, NULL},
    {"pairs", T_OBJECT, offsetof(recipe_term, pairs), READONLY, NULL},
    {"setter", T_OBJECT, offsetof(recipe_term, setter), READONLY, NULL},
    {0},
};

static PyType_Slot recipe_slots[] = {
    {Py_tp_new, recipe_new},           {Py_tp_dealloc, nested_term_dealloc},
    {Py_tp_traverse, recipe_traverse}, {Py_tp_clear, recipe_clear},
    {Py_tp_members, recipe_members},   {0, NULL},
};

PyType_Spec recipe_spec = {
    .name = "achar._native.walk.Recipe",
    .basicsize = sizeof(recipe_term),
    .flags = TERM_FLAGS | Py_TPFLAGS_HAVE_GC,
    .slots = recipe_slots,
};

static bool text_equals(PyObject *text, const char *word)
{
    return text && PyUnicode_CompareWithASCIIString(text, word) == 0;
}

static PyObject *named_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    PyObject *label, *value, *role_name = Py_None;
    if (keywords)
        return PyErr_Format(PyExc_TypeError, "Named takes no keywords");
    if (!PyArg_UnpackTuple(args, "Named", 2, 3, &label, &value, &role_name))
        return NULL;
    label = unless_none(label);
    role_name = unless_none(role_name);
    if ((label && !PyUnicode_Check(label)) || (role_name && !PyUnicode_Check(role_name)))
        return PyErr_Format(PyExc_TypeError, "a label or a role is a string or None");

    reference_role role = ROLE_PLAIN;
    if (text_equals(role_name, "owned"))
        role = ROLE_OWNED;
    else if (text_equals(role_name, "wrapped"))
        role = ROLE_WRAPPED;
    else if (text_equals(role_name, "part"))
        role = ROLE_PART;
    else if (role_name)
        return PyErr_Format(PyExc_ValueError, "unknown role %R", role_name);
    else if (text_equals(label, "<globals>") || text_equals(label, "<closure>"))
        role = ROLE_CAPTURED;

    named_term *self = (named_term *)type->tp_alloc(type, 0);
    if (self) {
        self->label = Py_XNewRef(label);
        self->value = Py_NewRef(value);
        self->role = role;
    }
    return (PyObject *)self;
}

static int named_traverse(named_term *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(self->label);
    Py_VISIT(self->value);
    return 0;
}

static int named_clear(named_term *self)
{
    Py_CLEAR(self->label);
    Py_CLEAR(self->value);
    return 0;
}

static PyMemberDef named_members[] = {
    {"label", T_OBJECT, offsetof(named_term, label), READONLY, NULL},
    {"value", T_OBJECT, offsetof(named_term, value), READONLY, NULL},
    {0},
};

static PyType_Slot named_slots[] = {
    {Py_tp_new, named_new},           {Py_tp_dealloc, nested_term_dealloc},
    {Py_tp_traverse, named_traverse}, {Py_tp_clear, named_clear},
    {Py_tp_members, named_members},   {0, NULL},
};

PyType_Spec named_spec = {
    .name = "achar._native.walk.Named",
    .basicsize = sizeof(named_term),
    .flags = TERM_FLAGS | Py_TPFLAGS_HAVE_GC,
    .slots = named_slots,
};
