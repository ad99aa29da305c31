#include "machine.h"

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
void machine_replace_top(machine *m, PyObject *replacement)
{
    PyObject *old = machine_peek(m, 0);
    for (size_t i = m->memo_end; old != replacement && i-- > 0;) {
        if (m->memo[i] == old) {
            Py_SETREF(m->memo[i], Py_NewRef(replacement));
            break;
        }
    }
    Py_SETREF(m->stack[m->height - 1], replacement);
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
