/* Runs the loop over opcodes. It never recurses, so depth costs no C stack. */
#include "machine.h"

/* With fewer calls, pruning the memo frees too little to be worth a second pass over the stream. */
enum {
    CALLS_BEFORE_PRUNING = 50000
};

static inline bool mark(machine *m)
{
    if (m->mark_count == m->mark_capacity && !machine_grow_marks(m))
        return false;
    m->outer_fences[m->mark_count++] = m->fence;
    m->fence = m->height;
    return true;
}

/* Removes the latest mark, and passes the objects above it to `step`. */
static inline bool since_mark(machine *m, bool (*step)(machine *, size_t))
{
    if (m->mark_count == 0)
        return machine_malformed(m, "could not find MARK");
    size_t first = m->fence;
    m->fence = m->outer_fences[--m->mark_count];
    return step(m, first);
}

/* Hands the top `count` objects to `step`. */
static inline bool with_top(machine *m, size_t count, bool (*step)(machine *, size_t))
{
    return machine_has(m, count) && step(m, m->height - count);
}

static bool drop(machine *m, size_t first)
{
    machine_drop_to(m, first);
    return true;
}

static bool pop(machine *m)
{
    return m->mark_count && m->fence == m->height ? since_mark(m, drop) : object_discard(m);
}

static inline bool put(machine *m, uint64_t index)
{
    if (!machine_has(m, 1))
        return false;
    if (index != m->memo_end || index == m->memo_capacity || m->far_memo)
        return machine_put_anywhere(m, index, machine_peek(m, 0));
    m->memo[m->memo_end++] = Py_NewRef(machine_wants(m, index) ? machine_peek(m, 0) : Py_None);
    m->memo_count++;
    return true;
}

static inline bool get(machine *m, uint64_t index)
{
    bool near = index < m->memo_end && m->memo[index];
    return machine_push(m, near ? Py_NewRef(m->memo[index]) : machine_get_far(m, index));
}

static bool instantiate_first(machine *m, size_t first)
{
    if (first == m->height)
        return machine_malformed(m, "OBJ has no class");
    return object_instantiate(m, m->stack[first], first + 1) &&
           machine_collapse(m, first, Py_NewRef(machine_peek(m, 0)));
}

static bool instantiate_last(machine *m, size_t first)
{
    PyObject *cls = m->stack[--m->height];
    bool made = object_instantiate(m, cls, first);
    Py_DECREF(cls);
    return made;
}

static PyObject *ask_about_number(machine *m, name method, int64_t value)
{
    PyObject *number = PyLong_FromLongLong(value);
    PyObject *answer =
        number ? PyObject_CallMethodOneArg(m->host, m->module->names[method], number) : NULL;
    Py_XDECREF(number);
    return answer;
}

static bool announce_protocol(machine *m, int64_t protocol)
{
    PyObject *number = PyLong_FromLongLong(protocol);
    bool told = number && PyObject_SetAttr(m->host, m->module->names[NAME_protocol], number) == 0;
    Py_XDECREF(number);
    return told;
}

static PyObject *bytes_of(const achar_op *op)
{
    return PyBytes_FromStringAndSize((const char *)op->data, (Py_ssize_t)op->size);
}

static bool undecodable(machine *m, achar_op_reader reader)
{
    achar_error err;
    achar_status status = achar_op_explain(reader, &err);
    /* The classes are those that the standard unpickler raises. */
    if (status == ACHAR_E_UNSUPPORTED)
        PyErr_Format(PyExc_ValueError, "unsupported pickle protocol: %s", err.message);
    else if (reader.opcode == reader.end)
        PyErr_SetString(PyExc_EOFError, err.message);
    else if (*reader.opcode == ACHAR_OP_PUT &&
             memchr(reader.opcode, '\n', (size_t)(reader.end - reader.opcode)))
        PyErr_SetString(PyExc_ValueError, err.message);
    else
        machine_malformed(m, "%s", err.message);
    return false;
}

/* Runs the opcodes that are rare in a large pickle. */
static bool rare_step(machine *m, const achar_op *op)
{
    switch (op->code) {
    case ACHAR_OP_PROTO:
        return announce_protocol(m, op->number);
    case ACHAR_OP_FRAME:
        return PyErr_CheckSignals() == 0;
    case ACHAR_OP_INT:
    case ACHAR_OP_LONG:
    case ACHAR_OP_FLOAT:
    case ACHAR_OP_STRING:
    case ACHAR_OP_UNICODE:
        return machine_push(m, scalar_from_line(m, op));
    case ACHAR_OP_LONG1:
    case ACHAR_OP_LONG4:
        return machine_push(m, scalar_binary_integer(op));
    case ACHAR_OP_BINSTRING:
    case ACHAR_OP_SHORT_BINSTRING:
        return machine_push(m, scalar_python2_string(m, bytes_of(op)));
    case ACHAR_OP_BINUNICODE8:
        return machine_push(m, scalar_text(op->data, op->size));
    case ACHAR_OP_BINBYTES:
    case ACHAR_OP_BINBYTES8:
    case ACHAR_OP_BYTEARRAY8:
        return machine_push(m, scalar_large_bytes(m, op));
    case ACHAR_OP_NEXT_BUFFER:
        return machine_push(m, PyObject_CallMethodNoArgs(m->host, m->module->names[NAME_buffer]));
    case ACHAR_OP_READONLY_BUFFER:
        return object_read_only(m);
    case ACHAR_OP_LIST:
        return since_mark(m, container_list);
    case ACHAR_OP_DICT:
        return since_mark(m, container_dict);
    case ACHAR_OP_FROZENSET:
        return since_mark(m, container_frozenset);
    case ACHAR_OP_EMPTY_SET:
        return machine_push(m, PySet_New(NULL));
    case ACHAR_OP_ADDITEMS:
        return since_mark(m, container_add);
    case ACHAR_OP_POP:
        return pop(m);
    case ACHAR_OP_POP_MARK:
        return since_mark(m, drop);
    case ACHAR_OP_DUP:
        return machine_has(m, 1) && machine_push(m, Py_NewRef(machine_peek(m, 0)));
    case ACHAR_OP_GET:
        return get(m, (uint64_t)op->number);
    case ACHAR_OP_PUT:
    case ACHAR_OP_BINPUT:
        return put(m, (uint64_t)op->number);
    case ACHAR_OP_GLOBAL:
        return machine_push(m, object_named(m, op));
    case ACHAR_OP_STACK_GLOBAL:
        return object_stack_global(m);
    case ACHAR_OP_EXT1:
    case ACHAR_OP_EXT2:
    case ACHAR_OP_EXT4:
        return machine_push(m, ask_about_number(m, NAME_extension, op->number));
    case ACHAR_OP_PERSID:
        return machine_push(m, scalar_from_line(m, op)) && object_persistent(m);
    case ACHAR_OP_BINPERSID:
        return object_persistent(m);
    case ACHAR_OP_NEWOBJ_EX:
        return object_new(m, true);
    case ACHAR_OP_OBJ:
        return since_mark(m, instantiate_first);
    case ACHAR_OP_INST:
        return m->mark_count
                   ? machine_push(m, object_named(m, op)) && since_mark(m, instantiate_last)
                   : machine_malformed(m, "could not find MARK");
    default:
        return machine_malformed(m, "%s is out of place", achar_op_name((int)op->code));
    }
}

static __attribute__((noinline)) bool decode_rare(machine *m, achar_op_reader *reader, int code)
{
    achar_op op = {0};
    if (m->calls > CALLS_BEFORE_PRUNING && !m->wanted && !machine_prune_memo(m, *reader))
        return false;
    machine_release_stream(m, reader->opcode);
    return achar_op_finish(reader, code, &op) ? rare_step(m, &op) : undecodable(m, *reader);
}

/* With a constant opcode, the inlined decoder compiles down to reading that one operand. */
#define ON(opcode, step)                                                                           \
    case ACHAR_OP_##opcode:                                                                        \
        going = achar_op_finish(&at, ACHAR_OP_##opcode, &op) ? (step) : undecodable(m, at);        \
        break

PyObject *machine_run(machine *m, achar_op_reader *reader)
{
    achar_op_reader at = *reader; /* a copy that can live in registers */
    for (bool going = true; going;) {
        achar_op op;
        int code = achar_op_begin(&at);
        switch (code) {
            ON(NONE, machine_push(m, Py_NewRef(Py_None)));
            ON(NEWTRUE, machine_push(m, Py_NewRef(Py_True)));
            ON(NEWFALSE, machine_push(m, Py_NewRef(Py_False)));
            ON(BININT1, machine_push(m, PyLong_FromLong((long)op.number)));
            ON(BININT2, machine_push(m, PyLong_FromLong((long)op.number)));
            ON(BININT, machine_push(m, PyLong_FromLong((long)op.number)));
            ON(BINFLOAT, machine_push(m, PyFloat_FromDouble(op.real)));
            ON(SHORT_BINUNICODE, machine_push(m, scalar_text(op.data, op.size)));
            ON(BINUNICODE, machine_push(m, scalar_text(op.data, op.size)));
            ON(SHORT_BINBYTES, machine_push(m, bytes_of(&op)));
            ON(MARK, mark(m));
            ON(MEMOIZE, put(m, m->memo_count));
            ON(LONG_BINPUT, put(m, (uint64_t)op.number));
            ON(BINGET, get(m, (uint64_t)op.number));
            ON(LONG_BINGET, get(m, (uint64_t)op.number));
            ON(EMPTY_TUPLE, machine_push(m, PyTuple_New(0)));
            ON(TUPLE1, with_top(m, 1, container_tuple));
            ON(TUPLE2, with_top(m, 2, container_tuple));
            ON(TUPLE3, with_top(m, 3, container_tuple));
            ON(TUPLE, since_mark(m, container_tuple));
            ON(EMPTY_LIST, machine_push(m, PyList_New(0)));
            ON(APPEND, with_top(m, 1, container_append));
            ON(APPENDS, since_mark(m, container_append));
            ON(EMPTY_DICT, machine_push(m, PyDict_New()));
            ON(SETITEM, with_top(m, 2, container_set_items));
            ON(SETITEMS, since_mark(m, container_set_items));
            ON(REDUCE, object_reduce(m));
            ON(NEWOBJ, object_new(m, false));
            ON(BUILD, object_build(m));
        case ACHAR_OP_STOP:
            *reader = at;
            return machine_has(m, 1) ? Py_NewRef(machine_peek(m, 0)) : NULL;
        default:
            *reader = at;
            going = decode_rare(m, reader, code);
            at = *reader;
        }
    }
    *reader = at;
    return NULL;
}
