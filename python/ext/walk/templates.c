/* Reducers for small arrays and scalars, of which a replay buffer has millions. Python writes one
 * template for all that have the same form, and these add each one's own arguments to it. */
#include "walk.h"

/* NumPy's PyArrayInterface, which is what the capsule `__array_struct__` holds. */
typedef struct {
    int two, ndim;
    char kind;
    int item_size, flags;
    Py_intptr_t *shape, *strides;
    char *data;
} array_interface;

enum {
    NOT_SWAPPED = 0x200,
    WRITEABLE = 0x400,
    MOST_AXES = 64,
};

typedef struct {
    uint64_t start, end;
} extent;

typedef struct {
    PyObject *template; /* borrowed; None if the array is left to the next reducer */
    const char *data;
    size_t size;
} described_array;

/* One call of reduce_array or digest_array. */
typedef struct {
    const walk_state *state;
    PyObject *template_of, *inlining;
} context;

static PyObject *extended(PyObject *tuple, PyObject *first, PyObject *second)
{
    Py_ssize_t count = PyTuple_Size(tuple);
    PyObject *longer = count < 0 ? NULL : PyTuple_New(count + 1 + (second != NULL));
    if (!longer)
        return NULL;
    for (Py_ssize_t i = 0; i < count; i++)
        PyTuple_SET_ITEM(longer, i, Py_NewRef(PyTuple_GET_ITEM(tuple, i)));
    PyTuple_SET_ITEM(longer, count, Py_NewRef(first));
    if (second)
        PyTuple_SET_ITEM(longer, count + 1, Py_NewRef(second));
    return longer;
}

/* Returns a copy of `template`, with `first` and any `second` added to its tuple. */
static PyObject *filled_in(const walk_state *state, PyObject *template, PyObject *first,
                           PyObject *second)
{
    PyTypeObject *type = Py_TYPE(template);
    PyObject *values[2], *answer = NULL;
    if (type == state->recipe_type) {
        values[0] = ((recipe_term *)template)->make;
        if ((values[1] = extended(((recipe_term *)template)->args, first, second)))
            answer = recipe_from_values(type, values, 2, PyExc_TypeError);
    } else if (type == state->named_type) {
        values[0] = Py_None;
        if ((values[1] = extended(((named_term *)template)->value, first, second)))
            answer = PyObject_Vectorcall((PyObject *)type, values, 2, NULL);
    } else {
        return PyErr_Format(PyExc_TypeError, "a template is a Recipe or a Named");
    }
    Py_XDECREF(values[1]);
    return answer;
}

static PyObject *with_bytes(const walk_state *state, PyObject *template, const char *data,
                            size_t size)
{
    PyObject *bytes = PyBytes_FromStringAndSize(data, (Py_ssize_t)size);
    PyObject *recipe = bytes ? filled_in(state, template, bytes, NULL) : NULL;
    Py_XDECREF(bytes);
    return recipe;
}

PyObject *reduce_scalar(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    Py_buffer value;
    if (count != 3)
        return PyErr_Format(PyExc_TypeError, "reduce_scalar takes 3 arguments");
    if (PyObject_GetBuffer(args[1], &value, PyBUF_SIMPLE) < 0)
        return NULL;
    PyObject *recipe = with_bytes(PyModule_GetState(module), args[0], value.buf, (size_t)value.len);
    PyBuffer_Release(&value);
    return recipe;
}

/* Returns bytes that are equal for arrays that can share a template. The class of the dtype stands
 * for it, since each array that came out of a pickle may have a dtype object of its own. */
static PyObject *form_of(const array_interface *array, PyObject *dtype, bool is_view)
{
    Py_intptr_t form[2 + 2 * MOST_AXES];
    size_t length = 0;
    form[length++] = (Py_intptr_t)Py_TYPE(dtype);
    form[length++] = (array->flags & (NOT_SWAPPED | WRITEABLE)) | is_view;
    for (int axis = 0; axis < array->ndim; axis++) {
        form[length++] = array->shape[axis];
        form[length++] = array->strides[axis];
    }
    return PyBytes_FromStringAndSize((const char *)form, (Py_ssize_t)(length * sizeof *form));
}

/* Returns an attribute of the Inlining, borrowed from it, or NULL. Its class documents them. */
static PyObject *part_of(const context *c, PyObject *name)
{
    PyObject *part = PyObject_GetAttr(c->inlining, name);
    Py_XDECREF(part);
    return part;
}

static PyObject *template_for(const context *c, PyObject *form, PyObject *array, bool is_view)
{
    PyObject *templates = part_of(c, c->state->name_templates);
    PyObject *known = templates ? PyDict_GetItemWithError(templates, form) : NULL;
    if (known || PyErr_Occurred())
        return known;
    PyObject *made =
        PyObject_CallFunctionObjArgs(c->template_of, array, is_view ? Py_True : Py_False, NULL);
    known = made ? PyDict_SetDefault(templates, form, made) : NULL;
    Py_XDECREF(made);
    return known;
}

static int describe(const context *c, PyObject *array, bool is_view, described_array *out)
{
    const walk_state *state = c->state;
    PyObject *dtype = PyObject_GetAttr(array, state->name_dtype), *form = NULL;
    PyObject *metadata = dtype ? PyObject_GetAttr(dtype, state->name_metadata) : NULL;
    PyObject *capsule = metadata ? PyObject_GetAttr(array, state->name___array_struct__) : NULL;
    const array_interface *found = capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
    *out = (described_array){.template = found ? Py_None : NULL};
    if (found && metadata == Py_None && found->ndim <= MOST_AXES) {
        out->data = found->data;
        out->size = (size_t)found->item_size;
        for (int axis = 0; axis < found->ndim; axis++)
            out->size *= (size_t)found->shape[axis];
        form = form_of(found, dtype, is_view);
        out->template = form ? template_for(c, form, array, is_view) : NULL;
    }
    Py_XDECREF(form);
    Py_XDECREF(capsule);
    Py_XDECREF(metadata);
    Py_XDECREF(dtype);
    return out->template ? 0 : -1;
}

static bool overlaps_any(PyObject *sorted, extent memory)
{
    size_t low = 0, high = (size_t)PyBytes_GET_SIZE(sorted) / sizeof(extent);
    while (low < high) {
        size_t middle = (low + high) / 2;
        extent other;
        memcpy(&other, PyBytes_AS_STRING(sorted) + middle * sizeof other, sizeof other);
        if (other.end <= memory.start)
            low = middle + 1;
        else if (other.start >= memory.end)
            high = middle;
        else
            return true;
    }
    return false;
}

static int log_extent(const context *c, extent memory)
{
    PyObject *log = part_of(c, c->state->name_log);
    Py_ssize_t size = log ? PyByteArray_Size(log) : -1;
    if (size < 0 || PyByteArray_Resize(log, size + (Py_ssize_t)sizeof memory) < 0)
        return -1;
    memcpy(PyByteArray_AS_STRING(log) + size, &memory, sizeof memory);
    return 0;
}

/* Returns the first array that borrowed exactly this memory, which may be `array`. Borrowed. */
static PyObject *first_borrower(const context *c, PyObject *array, extent memory)
{
    PyObject *borrowers = part_of(c, c->state->name_borrowers);
    PyObject *key =
        borrowers ? PyBytes_FromStringAndSize((const char *)&memory, sizeof memory) : NULL;
    PyObject *first = key ? PyDict_SetDefault(borrowers, key, array) : NULL;
    Py_XDECREF(key);
    return first;
}

static PyObject *reduce_view(const context *c, PyObject *view, PyObject *owner, const char *start)
{
    described_array found;
    if (describe(c, view, true, &found) < 0)
        return NULL;
    if (found.template == Py_None)
        Py_RETURN_NOTIMPLEMENTED;
    PyObject *offset = PyLong_FromSsize_t(found.data - start);
    PyObject *recipe = offset ? filled_in(c->state, found.template, owner, offset) : NULL;
    Py_XDECREF(offset);
    return recipe;
}

/* `owner` is the last array among the bases of `array`, or else `array` itself. */
static PyObject *reduce_within(const context *c, PyObject *array, PyObject *owner, bool borrows)
{
    described_array whole;
    PyObject *reserved = part_of(c, c->state->name_reserved);
    if (!reserved)
        return NULL;
    if (!PyBytes_Check(reserved) || !Py_IS_TYPE(owner, Py_TYPE(array)))
        Py_RETURN_NOTIMPLEMENTED;
    if (describe(c, owner, false, &whole) < 0)
        return NULL;
    extent memory = {(uintptr_t)whole.data, (uintptr_t)whole.data + whole.size};
    if (whole.template == Py_None || overlaps_any(reserved, memory))
        Py_RETURN_NOTIMPLEMENTED;
    if (borrows && !(owner = first_borrower(c, owner, memory)))
        return NULL;
    if (owner != array)
        return reduce_view(c, array, owner, whole.data);
    return log_extent(c, memory) < 0 ? NULL
                                     : with_bytes(c->state, whole.template, whole.data, whole.size);
}

/* Reads the arguments that the two functions below share. The session keeps the Inlining alive. */
static bool read_context(context *c, PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (count != 3) {
        PyErr_SetString(PyExc_TypeError, "expected a function, an array and a session");
        return false;
    }
    const walk_state *state = PyModule_GetState(module);
    *c = (context){state, args[0], PyObject_GetAttr(args[2], state->name_inlining)};
    Py_XDECREF(c->inlining);
    return c->inlining != NULL;
}

PyObject *reduce_array(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    context c;
    if (!read_context(&c, module, args, count))
        return NULL;
    PyObject *array = args[1], *owner = Py_NewRef(array), *base;
    while ((base = PyObject_GetAttr(owner, c.state->name_base)) &&
           PyObject_TypeCheck(base, Py_TYPE(array)))
        Py_SETREF(owner, base);
    PyObject *answer = base ? reduce_within(&c, array, owner, base != Py_None) : NULL;
    Py_XDECREF(base);
    Py_DECREF(owner);
    return answer;
}

PyObject *digest_array(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    context c;
    described_array found;
    if (!read_context(&c, module, args, count) || describe(&c, args[1], false, &found) < 0)
        return NULL;
    if (found.template == Py_None)
        Py_RETURN_NOTIMPLEMENTED;
    return with_bytes(c.state, found.template, found.data, found.size);
}
