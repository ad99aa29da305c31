/* Caches each class's reducers, and whether its instances can be written without any call. */
#include "walk.h"

static bool inherits_from_object(PyTypeObject *type, PyObject *name)
{
    return _PyType_Lookup(type, name) == _PyType_Lookup(&PyBaseObject_Type, name);
}

/* Slots and C fields both make an instance larger than its dict and weakref pointers explain. */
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

static class_info *add_class(walker *w, PyTypeObject *type)
{
    if (before_python(w) < 0)
        return NULL;
    PyObject *reducers =
        PyObject_CallMethodOneArg(w->session, w->state->name_reducers_for, (PyObject *)type);
    if (reducers && !PyTuple_Check(reducers)) {
        PyErr_SetString(PyExc_TypeError, "reducers_for must return a tuple");
        Py_CLEAR(reducers);
    }
    class_info *info = reducers ? array_append(&w->classes) : NULL;
    if (!info) {
        Py_XDECREF(reducers);
        return NULL;
    }
    *info = (class_info){.reducers = reducers};
    return memo_add(&w->class_index, (PyObject *)type, w->classes.count - 1, NONE) < 0 ? NULL
                                                                                       : info;
}

const class_info *class_info_for(walker *w, PyTypeObject *type)
{
    const memo_entry *entry = memo_find(&w->class_index, (PyObject *)type);
    class_info *info = entry ? &w->classes.items[entry->slot] : add_class(w, type);
    /* A reducer may alter the class, which resets its tag. */
    if (info && PyTuple_GET_SIZE(info->reducers) == 0 &&
        (info->version == 0 || info->version != type->tp_version_tag)) {
        info->plain = is_plain(w->state, type);
        info->sets_own_state = !inherits_from_object(type, w->state->name___setstate__);
        info->version = type->tp_version_tag;
    }
    return info;
}

void clear_classes(walker *w)
{
    memo_clear(&w->class_index);
    while (w->classes.count > 0)
        Py_DECREF(w->classes.items[--w->classes.count].reducers);
    array_free(&w->classes);
}
