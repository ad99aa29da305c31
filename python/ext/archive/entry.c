#include "entry.h"

#include "base/checked.h"

static PyStructSequence_Field fields[] = {
    {.name = "name"},     {.name = "aliases"},   {.name = "kind"},          {.name = "dtype"},
    {.name = "descr"},    {.name = "shape"},     {.name = "strides"},       {.name = "nbytes"},
    {.name = "member"},   {.name = "offset"},    {.name = "device"},        {.name = "conjugate"},
    {.name = "negative"}, {.name = "read_only"}, {.name = "holds_objects"}, {.name = NULL},
};

PyTypeObject *entry_type_new(void)
{
    PyStructSequence_Desc description = {
        .name = "achar._native.archive.Entry",
        .fields = fields,
        .n_in_sequence = ACHAR_COUNT(fields) - 1,
    };
    return PyStructSequence_NewType(&description);
}

PyObject *name_to_python(const char *name)
{
    return PyUnicode_DecodeUTF8(name, (Py_ssize_t)strlen(name), "surrogateescape");
}

/* Steals `item`. If it is NULL, clears `*tuple`. */
static void put(PyObject **tuple, size_t position, PyObject *item)
{
    if (item)
        PyTuple_SET_ITEM(*tuple, (Py_ssize_t)position, item);
    else
        Py_CLEAR(*tuple);
}

static PyObject *integers_to_python(const int64_t *integers, size_t count)
{
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; tuple && i < count; i++)
        put(&tuple, i, PyLong_FromLongLong(integers[i]));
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
        put(&tuple, i, name_to_python(entry->aliases[i]));
    return tuple;
}

PyObject *entry_to_python(module_state *state, const achar_entry *entry)
{
    const achar_view *view = &entry->view;
    const achar_traits *traits = &entry->traits;
    return PyObject_CallFunction(
        (PyObject *)state->entry_type, "((NNsNNNNKNKNNNNN))", name_to_python(entry->name),
        aliases_to_python(entry), traits->kind == ACHAR_KIND_TORCH ? "torch" : "numpy",
        name_to_python(view->dtype->name), name_to_python(view->dtype->descr),
        shape_to_python(view), integers_to_python(view->strides, view->strides ? view->ndim : 0),
        (unsigned long long)achar_view_nbytes(view),
        achar_entry_is_absent(entry) ? Py_NewRef(Py_None) : PyLong_FromSize_t(entry->member),
        (unsigned long long)entry->offset, name_to_python(traits->device ? traits->device : "cpu"),
        PyBool_FromLong(traits->conj), PyBool_FromLong(traits->neg),
        PyBool_FromLong(traits->readonly), PyBool_FromLong(view->dtype->type == ACHAR_OBJECT));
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
