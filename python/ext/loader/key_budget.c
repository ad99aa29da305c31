#include "key_budget.h"

enum {
    DEEPEST_KEY = 100,
    BYTES_PER_STEP = 64,
    SMALL_CONTAINER = 32, /* up to this size, even keys that all collide cost little */
    MOST_TALLIES = 1 << 22,
};

key_budget key_budget_for(int64_t steps, size_t key_count, PyObject *refusal)
{
    return (key_budget){
        .steps = steps, .refusal = refusal, .tally_count = Py_MIN(key_count + 1, MOST_TALLIES)};
}

void key_budget_clear(key_budget *budget)
{
    PyMem_Free(budget->tallies);
}

bool key_budget_spend(key_budget *budget, int64_t steps)
{
    budget->steps -= steps;
    if (budget->steps >= 0)
        return true;
    PyErr_SetString(budget->refusal,
                    "building the file's objects would take too long for its size; "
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
    bool fits = items && key_budget_spend(budget, 1);
    for (Py_ssize_t i = 0; fits && i < PyTuple_GET_SIZE(items); i++)
        fits = weigh(budget, PyTuple_GET_ITEM(items, i), depth + 1);
    Py_XDECREF(items);
    return fits;
}

static bool weigh(key_budget *budget, PyObject *key, int depth)
{
    if (PyUnicode_Check(key))
        return key_budget_spend(budget, 1 + PyUnicode_GET_LENGTH(key) / BYTES_PER_STEP);
    if (PyBytes_Check(key))
        return key_budget_spend(budget, 1 + PyBytes_GET_SIZE(key) / BYTES_PER_STEP);
    if (PyTuple_Check(key) || PyFrozenSet_Check(key))
        return weigh_items(budget, key, depth);
    if (!PyLong_Check(key) || is_small_integer(key))
        return key_budget_spend(budget, 1);
    PyObject *bits = PyObject_CallMethod((PyObject *)&PyLong_Type, "bit_length", "O", key);
    bool fits = bits && key_budget_spend(budget, 1 + PyLong_AsSsize_t(bits) / 64);
    Py_XDECREF(bits);
    return fits;
}

static bool start_tallies(key_budget *budget)
{
    /* Python salts the hashes of strings, so a stream cannot know which tallies its keys share. */
    PyObject *word = PyUnicode_FromString("salt");
    if (!word)
        return false;
    budget->salt = (uint64_t)PyObject_Hash(word);
    Py_DECREF(word);
    budget->tallies = PyMem_Calloc(budget->tally_count, sizeof *budget->tallies);
    return budget->tallies || PyErr_NoMemory();
}

static uint64_t scramble(uint64_t bits)
{
    bits *= UINT64_C(0x9E3779B97F4A7C15);
    return bits ^ bits >> 32;
}

/* Returns an upper bound on the container's earlier keys with this key's hash, or -1. */
static Py_ssize_t count_collisions(key_budget *budget, PyObject *key, const void *container)
{
    Py_hash_t hash = PyObject_Hash(key);
    if (hash == -1 || (!budget->tallies && !start_tallies(budget)))
        return -1;
    uint64_t place = scramble(scramble((uint64_t)hash ^ budget->salt) + (uintptr_t)container);
    return budget->tallies[place % budget->tally_count]++;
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
    return collisions >= 0 &&
           key_budget_spend(budget, Py_MIN(collisions, size) * (before - budget->steps));
}
