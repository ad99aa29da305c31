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

static void *grown(void *array, size_t *capacity, size_t needed, size_t item_size)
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
    PyObject **stack = grown(m->stack, &m->stack_capacity, m->height, sizeof(PyObject *));
    if (stack)
        m->stack = stack;
    return stack != NULL;
}

bool machine_grow_marks(machine *m)
{
    size_t *fences = grown(m->outer_fences, &m->mark_capacity, m->mark_count, sizeof *fences);
    if (fences)
        m->outer_fences = fences;
    return fences != NULL;
}

/* A pickler numbers no more objects than it writes bytes, unless its memo served other streams. */
static bool put_far(machine *m, uint64_t index, PyObject *value)
{
    if (m->keys)
        return machine_malformed(m, "memo index %llu is past the pickle's size",
                                 (unsigned long long)index);
    if (!m->far_memo && !(m->far_memo = PyDict_New()))
        return false;
    Py_ssize_t before = PyDict_GET_SIZE(m->far_memo);
    PyObject *key = PyLong_FromUnsignedLongLong(index);
    bool stored = key && PyDict_SetItem(m->far_memo, key, value) == 0;
    Py_XDECREF(key);
    m->memo_count += (size_t)(PyDict_GET_SIZE(m->far_memo) - before);
    return stored;
}

bool machine_put_anywhere(machine *m, uint64_t index, PyObject *value)
{
    if (index >= m->stream_size + UINT8_MAX)
        return put_far(m, index, value);
    if (index >= m->memo_capacity) {
        PyObject **memo = grown(m->memo, &m->memo_capacity, (size_t)index, sizeof(PyObject *));
        if (!memo)
            return false;
        m->memo = memo;
    }
    while (m->memo_end <= index)
        m->memo[m->memo_end++] = NULL;
    m->memo_count += m->memo[index] == NULL;
    Py_XSETREF(m->memo[index], Py_NewRef(value));
    return true;
}

PyObject *machine_get_far(machine *m, uint64_t index)
{
    PyObject *key = PyLong_FromUnsignedLongLong(index);
    if (!key)
        return NULL;
    PyObject *value = m->far_memo ? PyDict_GetItemWithError(m->far_memo, key) : NULL;
    if (!value)
        machine_malformed(m, "the memo has nothing at index %S", key);
    Py_DECREF(key);
    return Py_XNewRef(value);
}

/* Steals `replacement`, which later references to the top object then give. */
bool machine_replace_top(machine *m, PyObject *replacement)
{
    PyObject *old = machine_peek(m, 0);
    size_t at = m->memo_end;
    if (old != replacement && Py_REFCNT(old) > 1) {
        while (at > 0 && m->memo[at - 1] != old)
            at--;
        if (at > 0)
            Py_SETREF(m->memo[at - 1], Py_NewRef(replacement));
    }
    Py_SETREF(m->stack[m->height - 1], replacement);
    return !m->keys || key_budget_spend(m->keys, (int64_t)(m->memo_end - at) / 8);
}

/* Whether a set of ids has this object's; -1 on failure. */
int machine_set_has(PyObject *ids, const void *object)
{
    if (PySet_GET_SIZE(ids) == 0)
        return 0;
    PyObject *id = PyLong_FromVoidPtr((void *)object);
    int found = id ? PySet_Contains(ids, id) : -1;
    Py_XDECREF(id);
    return found;
}

/* Gives the system back what lies before `end`, so that a large stream and the objects made from
 * it are not both in memory. */
void machine_spend_stream(machine *m, const uint8_t *end)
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

/* Tells the host what the pending exception came from. */
void machine_blame(machine *m, PyObject *culprit)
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
    PyMem_Free(m->stack);
    PyMem_Free(m->outer_fences);
    PyMem_Free(m->memo);
}
