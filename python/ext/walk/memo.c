#include "memo.h"

/* Keeps the table at most half full with `more` further entries. */
static int make_room(memo *m, size_t more)
{
    size_t capacity = m->capacity ? m->capacity : 32;
    while ((m->count + more) * 2 > capacity)
        capacity *= 2;
    if (capacity == m->capacity)
        return 0;
    memo_entry *old = m->entries, *entries = PyMem_Calloc(capacity, sizeof *entries);
    if (!entries) {
        PyErr_NoMemory();
        return -1;
    }
    size_t old_capacity = m->capacity;
    m->entries = entries;
    m->capacity = capacity;
    for (size_t i = 0; i < old_capacity; i++)
        if (old[i].obj)
            *memo_probe(m, old[i].obj) = old[i];
    PyMem_Free(old);
    return 0;
}

/* Takes over the entry's reference. If the object is there already, its first entry stays. */
static void place(memo *m, memo_entry entry)
{
    memo_entry *at = memo_probe(m, entry.obj);
    if (at->obj) {
        Py_DECREF(entry.obj);
        return;
    }
    *at = entry;
    m->count++;
}

int memo_add(memo *m, PyObject *obj, uint32_t slot, uint32_t node)
{
    if (make_room(m, 1) < 0)
        return -1;
    place(m, (memo_entry){Py_NewRef(obj), slot, node});
    return 0;
}

int memo_hash_all(memo *m)
{
    if (m->unhashed.count == 0)
        return 0;
    if (make_room(m, m->unhashed.count) < 0)
        return -1;
    for (uint32_t i = 0; i < m->unhashed.count; i++)
        place(m, m->unhashed.items[i]);
    m->unhashed.count = 0;
    return 0;
}

int memo_traverse(const memo *m, visitproc visit, void *arg)
{
    for (size_t i = 0; i < m->capacity; i++)
        Py_VISIT(m->entries[i].obj);
    for (uint32_t i = 0; i < m->unhashed.count; i++)
        Py_VISIT(m->unhashed.items[i].obj);
    return 0;
}

void memo_clear(memo *m)
{
    /* Emptied first: releasing an object can run a finalizer. */
    memo old = *m;
    *m = (memo){0};
    for (size_t i = 0; i < old.capacity; i++)
        Py_XDECREF(old.entries[i].obj);
    for (uint32_t i = 0; i < old.unhashed.count; i++)
        Py_DECREF(old.unhashed.items[i].obj);
    PyMem_Free(old.entries);
    array_free(&old.unhashed);
}
