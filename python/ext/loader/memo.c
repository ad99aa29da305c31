/* Handles the memo's slow paths. run.c has the fast ones. */
#include "machine.h"

/* A stream has fewer memo entries than bytes, unless its pickler also wrote earlier streams. */
static size_t near_indexes(const machine *m)
{
    return m->stream_size + UINT8_MAX;
}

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
    if (index >= near_indexes(m))
        return put_far(m, index, value);
    if (index >= m->memo_capacity) {
        PyObject **memo =
            machine_grow(m->memo, &m->memo_capacity, (size_t)index, sizeof(PyObject *));
        if (!memo)
            return false;
        m->memo = memo;
        m->memo_capacity = Py_MIN(m->memo_capacity, near_indexes(m));
    }
    while (m->memo_end <= index)
        m->memo[m->memo_end++] = NULL;
    m->memo_count += m->memo[index] == NULL;
    Py_XSETREF(m->memo[index], Py_NewRef(machine_wants(m, index) ? value : Py_None));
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

/* Replaces the top object, on the stack and in the memo. Steals `replacement`. */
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

/* The memo would keep every call's arguments and every state alive to the end. So scan the rest of
 * the stream for the entries that it reads, and from now on keep only those. */
bool machine_prune_memo(machine *m, achar_op_reader reader)
{
    if (!(m->wanted = PyMem_Calloc(near_indexes(m) / 8 + 1, 1))) {
        PyErr_NoMemory();
        return false;
    }
    achar_op op = {0};
    reader.at = reader.opcode;
    while (achar_op_finish(&reader, achar_op_begin(&reader), &op) && op.code != ACHAR_OP_STOP) {
        bool is_get = op.code == ACHAR_OP_BINGET || op.code == ACHAR_OP_LONG_BINGET ||
                      op.code == ACHAR_OP_GET;
        if (is_get && (uint64_t)op.number < near_indexes(m))
            m->wanted[op.number / 8] |= (uint8_t)(1 << op.number % 8);
    }
    for (size_t i = 0; i < m->memo_end; i++)
        if (m->memo[i] && !machine_wants(m, i))
            Py_SETREF(m->memo[i], Py_NewRef(Py_None));
    return true;
}
