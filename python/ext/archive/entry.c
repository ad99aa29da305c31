#include "entry.h"

enum {
    NAME,
    ALIASES,
    KIND,
    DTYPE,
    DESCR,
    SHAPE,
    STRIDES,
    NBYTES,
    MEMBER,
    OFFSET,
    DEVICE,
    CONJUGATE,
    NEGATIVE,
    READ_ONLY,
    HOLDS_OBJECTS,
    FIELD_COUNT,
};

static PyStructSequence_Field fields[FIELD_COUNT + 1] = {
    [NAME] = {.name = "name"},
    [ALIASES] = {.name = "aliases"},
    [KIND] = {.name = "kind"},
    [DTYPE] = {.name = "dtype"},
    [DESCR] = {.name = "descr"},
    [SHAPE] = {.name = "shape"},
    [STRIDES] = {.name = "strides"},
    [NBYTES] = {.name = "nbytes"},
    [MEMBER] = {.name = "member"},
    [OFFSET] = {.name = "offset"},
    [DEVICE] = {.name = "device"},
    [CONJUGATE] = {.name = "conjugate"},
    [NEGATIVE] = {.name = "negative"},
    [READ_ONLY] = {.name = "read_only"},
    [HOLDS_OBJECTS] = {.name = "holds_objects"},
};

PyTypeObject *entry_type_new(void)
{
    PyStructSequence_Desc description = {
        .name = "achar._native.archive.Entry",
        .fields = fields,
        .n_in_sequence = FIELD_COUNT,
    };
    return PyStructSequence_NewType(&description);
}

PyObject *name_to_python(const char *name)
{
    return PyUnicode_DecodeUTF8(name, (Py_ssize_t)strlen(name), "surrogateescape");
}

/* Steals `item`, and drops `*tuple` if there is none. Struct sequences are tuples too. */
static bool put(PyObject **tuple, size_t position, PyObject *item)
{
    if (item)
        PyTuple_SET_ITEM(*tuple, (Py_ssize_t)position, item);
    else
        Py_CLEAR(*tuple);
    return item != NULL;
}

static PyObject *integers_to_python(const int64_t *integers, size_t count)
{
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; tuple && i < count; i++)
        (void)put(&tuple, i, PyLong_FromLongLong(integers[i]));
    return tuple;
}

PyObject *shape_to_python(const achar_view *view)
{
    return integers_to_python((const int64_t *)view->shape, view->ndim);
}

static PyObject *aliases_to_python(const achar_entry *entry)
{
    PyObject *tuple = PyTuple_New((Py_ssize_t)entry->alias_count);
    for (size_t i = 0; tuple && i < entry->alias_count; i++)
        (void)put(&tuple, i, name_to_python(entry->aliases[i]));
    return tuple;
}

PyObject *entry_to_python(module_state *state, const achar_entry *entry)
{
    const achar_view *view = &entry->view;
    const achar_traits *traits = &entry->traits;
    bool absent = achar_entry_is_absent(entry);
    PyObject *row = PyStructSequence_New(state->entry_type);
    bool filled =
        row && put(&row, NAME, name_to_python(entry->name)) &&
        put(&row, ALIASES, aliases_to_python(entry)) &&
        put(&row, KIND, Py_NewRef(state->kind_names[traits->kind])) &&
        put(&row, DTYPE, name_to_python(view->dtype->name)) &&
        put(&row, DESCR, name_to_python(view->dtype->descr)) &&
        put(&row, SHAPE, shape_to_python(view)) &&
        put(&row, STRIDES, integers_to_python(view->strides, view->strides ? view->ndim : 0)) &&
        put(&row, NBYTES, PyLong_FromUnsignedLongLong(achar_view_nbytes(view))) &&
        put(&row, MEMBER, absent ? Py_NewRef(Py_None) : PyLong_FromSize_t(entry->member)) &&
        put(&row, OFFSET, PyLong_FromUnsignedLongLong(entry->offset)) &&
        put(&row, DEVICE,
            traits->device ? name_to_python(traits->device) : Py_NewRef(state->cpu)) &&
        put(&row, CONJUGATE, PyBool_FromLong(traits->conj)) &&
        put(&row, NEGATIVE, PyBool_FromLong(traits->neg)) &&
        put(&row, READ_ONLY, PyBool_FromLong(traits->readonly)) &&
        put(&row, HOLDS_OBJECTS, PyBool_FromLong(view->dtype->type == ACHAR_OBJECT));
    return filled ? row : NULL;
}

int dimensions_from_python(achar_view *view, PyObject *shape, PyObject *strides, uint64_t *sizes,
                           int64_t *steps)
{
    if (!PyTuple_Check(shape) || !PyTuple_Check(strides) ||
        PyTuple_GET_SIZE(shape) != PyTuple_GET_SIZE(strides)) {
        PyErr_SetString(PyExc_TypeError, "a shape and its strides are tuples of one length");
        return -1;
    }
    view->ndim = (size_t)PyTuple_GET_SIZE(shape);
    view->shape = sizes;
    view->strides = steps;
    for (size_t i = 0; i < view->ndim && i < ACHAR_MAX_DIMS; i++) {
        sizes[i] = PyLong_AsUnsignedLongLong(PyTuple_GET_ITEM(shape, (Py_ssize_t)i));
        steps[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(strides, (Py_ssize_t)i));
        if (PyErr_Occurred())
            return -1;
    }
    achar_extent extent;
    if (!achar_view_measure(view, &extent)) {
        PyErr_Format(PyExc_ValueError, "a tensor of shape %R has over %d dimensions or 2^63 bytes",
                     shape, ACHAR_MAX_DIMS);
        return -1;
    }
    return 0;
}
