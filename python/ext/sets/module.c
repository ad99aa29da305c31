/* The module achar._native.sets: reads and restores a set's hash table, and so its order. */
#include <Python.h>
#include <stdbool.h>
#include <string.h>

/* A vacated slot (a dummy entry) lengthens probing, so it affects where later members go. */
enum {
    SLOT_EMPTY,
    SLOT_MEMBER,
    SLOT_VACATED
};

static PyObject *layout_of(PyObject *Py_UNUSED(module), PyObject *arg)
{
    if (!PyAnySet_Check(arg))
        return PyErr_Format(PyExc_TypeError, "expected a set");
    const PySetObject *set = (PySetObject *)arg;
    PyObject *slots = PyBytes_FromStringAndSize(NULL, set->mask + 1);
    if (!slots)
        return NULL;
    for (Py_ssize_t i = 0; i <= set->mask; i++) {
        const setentry *entry = &set->table[i];
        int mark = entry->hash == -1 ? SLOT_VACATED : SLOT_MEMBER;
        PyBytes_AS_STRING(slots)[i] = (char)(entry->key ? mark : SLOT_EMPTY);
    }
    return Py_BuildValue("Nn", slots, set->finger);
}

/* CPython's dummy key is private, but it is left in any set that has lost a member. */
static PyObject *vacancy_marker(void)
{
    PyObject *zero = PyLong_FromLong(0);
    PyObject *set = zero ? PySet_New(NULL) : NULL;
    bool vacated = set && PySet_Add(set, zero) == 0 && PySet_Discard(set, zero) == 1;
    PyObject *marker = vacated ? ((PySetObject *)set)->table[0].key : NULL;
    Py_XDECREF(set);
    Py_XDECREF(zero);
    return marker;
}

/* Probing ends only at an empty slot, and CPython keeps two fifths of the slots empty. */
static bool is_valid(const char *slots, Py_ssize_t size, Py_ssize_t members, Py_ssize_t *filled)
{
    *filled = 0;
    for (Py_ssize_t i = 0; i < size; i++) {
        members -= slots[i] == SLOT_MEMBER;
        *filled += slots[i] != SLOT_EMPTY;
    }
    return size >= PySet_MINSIZE && !(size & (size - 1)) && !members && *filled <= size / 4 * 3;
}

/* The entries borrow their members. */
static setentry *make_table(PyObject *members, const char *slots, Py_ssize_t size)
{
    PyObject *vacancy = vacancy_marker();
    if (!vacancy)
        return NULL;
    setentry *table = PyMem_Calloc((size_t)size, sizeof(setentry));
    if (!table) {
        PyErr_NoMemory();
        return NULL;
    }
    for (Py_ssize_t i = 0, next = 0; i < size; i++) {
        if (slots[i] == SLOT_MEMBER) {
            table[i].key = PyTuple_GET_ITEM(members, next++);
            if ((table[i].hash = PyObject_Hash(table[i].key)) == -1) {
                PyMem_Free(table);
                return NULL;
            }
        } else if (slots[i] != SLOT_EMPTY) {
            table[i] = (setentry){.key = vacancy, .hash = -1};
        }
    }
    return table;
}

static PyObject *lay_out(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *target, *members, *slots;
    Py_ssize_t finger, filled;
    if (!PyArg_ParseTuple(args, "OO!(Sn)", &target, &PyTuple_Type, &members, &slots, &finger))
        return NULL;
    Py_ssize_t size = PyBytes_GET_SIZE(slots), count = PyTuple_GET_SIZE(members);
    if (!PyAnySet_Check(target) || !is_valid(PyBytes_AS_STRING(slots), size, count, &filled))
        return PyErr_Format(PyExc_ValueError, "this is not the layout of a set");
    setentry *table = make_table(members, PyBytes_AS_STRING(slots), size);
    if (!table)
        return NULL;

    /* This comes after the hashing, which may have run any code. */
    PySetObject *set = (PySetObject *)target;
    if (set->fill || set->table != set->smalltable) {
        PyMem_Free(table);
        return PyErr_Format(PyExc_ValueError, "the set has to be new or cleared");
    }
    for (Py_ssize_t i = 0; i < count; i++)
        Py_INCREF(PyTuple_GET_ITEM(members, i));
    if (size == PySet_MINSIZE) {
        memcpy(set->smalltable, table, sizeof(set->smalltable));
        PyMem_Free(table);
    } else {
        set->table = table;
    }
    set->mask = size - 1;
    set->fill = filled;
    set->used = count;
    set->finger = finger;
    set->hash = -1;
    Py_RETURN_NONE;
}

static PyMethodDef module_methods[] = {
    {"layout_of", layout_of, METH_O, "What each slot of a set holds, and where `pop` goes on."},
    {"lay_out", lay_out, METH_VARARGS, "Puts members into the slots of an empty set."},
    {0},
};

static PyModuleDef module_definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "achar._native.sets",
    .m_doc = "Where a set keeps its members, which decides their order.",
    .m_methods = module_methods,
};

PyMODINIT_FUNC PyInit_sets(void)
{
    return PyModuleDef_Init(&module_definition);
}
