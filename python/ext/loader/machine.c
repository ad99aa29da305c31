#include "machine.h"

#include <sys/mman.h>

bool machine_malformed(machine *m, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    PyErr_FormatV(m->module->malformed, format, arguments);
    va_end(arguments);
    return false;
}

void *machine_grow(void *array, size_t *capacity, size_t needed, size_t item_size)
{
    size_t doubled = needed < 32 ? 64 : 2 * needed;
    array = PyMem_Realloc(array, doubled * item_size);
    if (!array)
        return PyErr_NoMemory();
    *capacity = doubled;
    return array;
}

bool machine_grow_stack(machine *m)
{
    PyObject **stack = machine_grow(m->stack, &m->stack_capacity, m->height, sizeof(PyObject *));
    if (stack)
        m->stack = stack;
    return stack != NULL;
}

bool machine_grow_marks(machine *m)
{
    size_t *fences =
        machine_grow(m->outer_fences, &m->mark_capacity, m->mark_count, sizeof *fences);
    if (fences)
        m->outer_fences = fences;
    return fences != NULL;
}

/* Returns whether the set `ids` contains the object's id, or -1 on failure. */
int machine_set_has(PyObject *ids, const void *object)
{
    if (PySet_GET_SIZE(ids) == 0)
        return 0;
    PyObject *id = PyLong_FromVoidPtr((void *)object);
    int found = id ? PySet_Contains(ids, id) : -1;
    Py_XDECREF(id);
    return found;
}

/* Releases the stream's pages before `end`, so that a large stream and the objects made from it are
 * not both in memory. */
void machine_release_stream(machine *m, const uint8_t *end)
{
    const size_t unit = 1 << 20; /* a multiple of any page size */
    if (!m->kept)
        return;
    const uint8_t *first = m->kept + -(uintptr_t)m->kept % unit;
    if (end - first < (ptrdiff_t)unit)
        return;
    m->kept = end - (uintptr_t)end % unit;
    (void)madvise((void *)first, (size_t)(m->kept - first), MADV_DONTNEED);
}

/* Records on the host the class or callable that raised the pending exception. */
void machine_locate_error(machine *m, PyObject *culprit)
{
    PyObject *error = PyErr_GetRaisedException();
    if (PyObject_SetAttr(m->host, m->module->names[NAME_culprit], culprit) < 0)
        PyErr_Clear();
    PyErr_SetRaisedException(error);
}

void machine_clear(machine *m)
{
    machine_drop_to(m, 0);
    for (size_t i = 0; i < m->memo_end; i++)
        Py_XDECREF(m->memo[i]);
    for (size_t i = 0; i < INTERNED_SLOTS; i++) {
        Py_XDECREF(m->interned[i].key);
        Py_XDECREF(m->interned[i].interned);
    }
    Py_XDECREF(m->far_memo);
    PyMem_Free(m->wanted);
    PyMem_Free(m->stack);
    PyMem_Free(m->outer_fences);
    PyMem_Free(m->memo);
}
