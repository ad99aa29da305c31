#include "keys.h"

enum {
    DEEPEST_KEY = 100,
    BYTES_PER_STEP = 64,
    SMALL_CONTAINER = 32, /* whose keys may all collide at little cost */
};

static bool spend(key_budget *budget, int64_t steps)
{
    budget->steps -= steps;
    if (budget->steps >= 0)
        return true;
    PyErr_SetString(budget->refusal, "hashing the file's keys would take too long for its size; "
                                     "only trust=True lifts this limit");
    return false;
}

static bool is_small_integer(PyObject *key)
{
    int overflow = 1;
    if (PyLong_Check(key))
        (void)PyLong_AsLongLongAndOverflow(key, &overflow);
    return !overflow;
}

static bool weigh(key_budget *budget, PyObject *key, int depth);

static bool weigh_items(key_budget *budget, PyObject *key, int depth)
{
    if (depth == DEEPEST_KEY) {
        PyErr_Format(budget->refusal,
                     "a key is nested more than %d deep; only trust=True lifts this limit", depth);
        return false;
    }
    PyObject *items = PyTuple_Check(key) ? Py_NewRef(key) : PySequence_Tuple(key);
    bool fits = items && spend(budget, 1);
    for (Py_ssize_t i = 0; fits && i < PyTuple_GET_SIZE(items); i++)
        fits = weigh(budget, PyTuple_GET_ITEM(items, i), depth + 1);
    Py_XDECREF(items);
    return fits;
}

static bool weigh(key_budget *budget, PyObject *key, int depth)
{
    if (PyUnicode_Check(key))
        return spend(budget, 1 + PyUnicode_GET_LENGTH(key) / BYTES_PER_STEP);
    if (PyBytes_Check(key))
        return spend(budget, 1 + PyBytes_GET_SIZE(key) / BYTES_PER_STEP);
    if (PyTuple_Check(key) || PyFrozenSet_Check(key))
        return weigh_items(budget, key, depth);
    if (!PyLong_Check(key) || is_small_integer(key))
        return spend(budget, 1);
    PyObject *bits = PyObject_CallMethod((PyObject *)&PyLong_Type, "bit_length", "O", key);
    bool fits = bits && spend(budget, 1 + PyLong_AsSsize_t(bits) / 64);
    Py_XDECREF(bits);
    return fits;
}

/* How many earlier keys of the container had this key's hash; -1 on failure. */
static Py_ssize_t count_collisions(key_budget *budget, PyObject *key, const void *container)
{
    Py_hash_t hash = PyObject_Hash(key);
    if (hash == -1 || (!budget->seen && !(budget->seen = PyDict_New())))
        return -1;
    /* As bytes, whose hash is salted, so that these keys cannot be made to collide in turn. */
    uintptr_t pair[] = {(uintptr_t)container, (uintptr_t)hash};
    PyObject *slot = PyBytes_FromStringAndSize((const char *)pair, sizeof pair);
    if (!slot)
        return -1;
    PyObject *before = PyDict_GetItemWithError(budget->seen, slot);
    Py_ssize_t count = before ? PyLong_AsSsize_t(before) : 0;
    PyObject *after = PyLong_FromSsize_t(count + 1);
    if (!after || PyDict_SetItem(budget->seen, slot, after) < 0)
        count = -1;
    Py_XDECREF(after);
    Py_DECREF(slot);
    return count;
}

bool key_budget_admit(key_budget *budget, PyObject *key, const void *container, Py_ssize_t size)
{
    int64_t before = budget->steps;
    if (!weigh(budget, key, 0))
        return false;
    if (size < SMALL_CONTAINER || PyUnicode_Check(key) || PyBytes_Check(key) ||
        is_small_integer(key))
        return true;
    Py_ssize_t collisions = count_collisions(budget, key, container);
    return collisions >= 0 && spend(budget, Py_MIN(collisions, size) * (before - budget->steps));
}
