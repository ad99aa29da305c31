/* What the walk learns once about each class. */
#include "walk.h"

static bool inherits_from_object(PyTypeObject *type, PyObject *name)
{
    return _PyType_Lookup(type, name) == _PyType_Lookup(&PyBaseObject_Type, name);
}

/* Slots and C fields both show as bytes beyond those for the dict and the weak references. */
static bool holds_only_a_dict(PyTypeObject *type)
{
    Py_ssize_t pointers = (type->tp_dictoffset > 0) + (type->tp_weaklistoffset > 0);
    return type->tp_itemsize == 0 && type->tp_dictoffset != 0 &&
           type->tp_basicsize <=
               PyBaseObject_Type.tp_basicsize + pointers * (Py_ssize_t)sizeof(PyObject *);
}

/* Whether object.__reduce_ex__ is sure to answer with __newobj__ and the instance's __dict__. */
static bool is_plain(const walk_state *state, PyTypeObject *type)
{
    PyObject *hooks[] = {state->name___reduce_ex__,     state->name___reduce__,
                         state->name___getstate__,      state->name___getnewargs__,
                         state->name___getnewargs_ex__, state->name___class__};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(hooks); i++)
        if (!inherits_from_object(type, hooks[i]))
            return false;
    return PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) && type->tp_new &&
           type->tp_getattro == PyObject_GenericGetAttr && holds_only_a_dict(type);
}

static class_plan *add_plan(walker *w, PyTypeObject *type)
{
    if (before_python(w) < 0)
        return NULL;
    PyObject *reducers =
        PyObject_CallMethodOneArg(w->session, w->state->name_reducers_for, (PyObject *)type);
    if (reducers && !PyTuple_Check(reducers)) {
        PyErr_SetString(PyExc_TypeError, "reducers_for must return a tuple");
        Py_CLEAR(reducers);
    }
    class_plan *plan = reducers ? array_append(&w->plans) : NULL;
    if (!plan) {
        Py_XDECREF(reducers);
        return NULL;
    }
    *plan = (class_plan){.reducers = reducers};
    return memo_add(&w->plan_index, (PyObject *)type, w->plans.count - 1, NONE) < 0 ? NULL : plan;
}

const class_plan *plan_for(walker *w, PyTypeObject *type)
{
    const memo_entry *entry = memo_find(&w->plan_index, (PyObject *)type);
    class_plan *plan = entry ? &w->plans.items[entry->slot] : add_plan(w, type);
    /* A reducer may alter the class, which resets its tag. */
    if (plan && PyTuple_GET_SIZE(plan->reducers) == 0 &&
        (plan->version == 0 || plan->version != type->tp_version_tag)) {
        plan->plain = is_plain(w->state, type);
        plan->sets_own_state = !inherits_from_object(type, w->state->name___setstate__);
        plan->version = type->tp_version_tag;
    }
    return plan;
}

void clear_plans(walker *w)
{
    memo_clear(&w->plan_index);
    while (w->plans.count > 0)
        Py_DECREF(w->plans.items[--w->plans.count].reducers);
    array_free(&w->plans);
}
