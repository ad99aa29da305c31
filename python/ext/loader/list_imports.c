/* STACK_GLOBAL takes its names from the stack, where every pickler puts them just before it. So the
 * scan tracks only the top two objects, and only if they are strings. A name that a stream hides in
 * some other way is missed here, but the gate still checks it when the stream runs. */
#include "list_imports.h"

#include "machine.h"

/* A string is identified by the address of its opcode. */
typedef const uint8_t *known_string;

static const uint8_t something_else[1];

typedef struct import_scan {
    achar_op_reader reader;
    known_string top, second;
    known_string *memo; /* NULL where nothing was put */
    size_t memo_capacity, memo_count;
    PyObject *names;
    int64_t protocol;
    int64_t bytes_left; /* bounds the work, since the memo can repeat a long name many times */
} import_scan;

static void push(import_scan *s, known_string string)
{
    s->second = s->top;
    s->top = string;
}

static bool put(import_scan *s, uint64_t index)
{
    if (index > (uint64_t)(s->reader.end - s->reader.start) + UINT8_MAX)
        return true;
    if (index >= s->memo_capacity) {
        size_t capacity = 2 * (size_t)index + 64;
        known_string *memo = PyMem_Realloc(s->memo, capacity * sizeof *memo);
        if (!memo) {
            PyErr_NoMemory();
            return false;
        }
        memset(memo + s->memo_capacity, 0, (capacity - s->memo_capacity) * sizeof *memo);
        s->memo = memo;
        s->memo_capacity = capacity;
    }
    s->memo_count += s->memo[index] == NULL;
    s->memo[index] = s->top;
    return true;
}

static void get(import_scan *s, uint64_t index)
{
    push(s, index < s->memo_capacity && s->memo[index] ? s->memo[index] : something_else);
}

static bool note(import_scan *s, const uint8_t *module, size_t module_size, const uint8_t *qualname,
                 size_t qualname_size)
{
    s->bytes_left -= (int64_t)(module_size + qualname_size);
    if (s->bytes_left < 0)
        return true;
    PyObject *first = scalar_text(module, module_size);
    PyObject *second = first ? scalar_text(qualname, qualname_size) : NULL;
    PyObject *pair = second ? PyTuple_Pack(2, first, second) : NULL;
    PyObject *protocol = pair ? PyLong_FromLongLong(s->protocol) : NULL;
    bool noted = protocol && PyDict_SetItem(s->names, pair, protocol) == 0;
    Py_XDECREF(protocol);
    Py_XDECREF(first);
    Py_XDECREF(second);
    Py_XDECREF(pair);
    return noted;
}

static achar_op decode_again(const import_scan *s, known_string string)
{
    achar_op_reader reader = s->reader;
    achar_op op = {0};
    reader.at = string;
    (void)achar_op_next(&reader, &op, NULL);
    return op;
}

static bool note_top_two(import_scan *s)
{
    if (s->top == something_else || s->second == something_else)
        return true;
    achar_op module = decode_again(s, s->second), qualname = decode_again(s, s->top);
    return note(s, module.data, module.size, qualname.data, qualname.size);
}

static bool follow(import_scan *s, const achar_op *op)
{
    bool noted = true;
    switch (op->code) {
    case ACHAR_OP_SHORT_BINUNICODE:
    case ACHAR_OP_BINUNICODE:
    case ACHAR_OP_BINUNICODE8:
        push(s, s->reader.opcode);
        return true;
    case ACHAR_OP_GET:
    case ACHAR_OP_BINGET:
    case ACHAR_OP_LONG_BINGET:
        get(s, (uint64_t)op->number);
        return true;
    case ACHAR_OP_PUT:
    case ACHAR_OP_BINPUT:
    case ACHAR_OP_LONG_BINPUT:
        return put(s, (uint64_t)op->number);
    case ACHAR_OP_MEMOIZE:
        return put(s, s->memo_count);
    case ACHAR_OP_PROTO:
        s->protocol = op->number;
        return true;
    case ACHAR_OP_FRAME:
        return true;
    case ACHAR_OP_GLOBAL:
    case ACHAR_OP_INST:
        noted = note(s, op->data, op->size, op->name, op->name_size);
        break;
    case ACHAR_OP_STACK_GLOBAL:
        noted = note_top_two(s);
        break;
    default:
        break;
    }
    s->top = s->second = something_else;
    return noted;
}

PyObject *list_imports(const module_state *module, const void *pickle, size_t size)
{
    import_scan s = {
        .reader = achar_op_reader_over(pickle, size),
        .top = something_else,
        .second = something_else,
        .names = PyDict_New(),
        .bytes_left = 64 * (int64_t)size,
    };
    achar_op op = {0};
    achar_error err;
    while (s.names && op.code != ACHAR_OP_STOP) {
        if (achar_op_next(&s.reader, &op, &err) != ACHAR_OK) {
            PyErr_SetString(module->malformed, err.message);
            Py_CLEAR(s.names);
        } else if (!follow(&s, &op)) {
            Py_CLEAR(s.names);
        }
    }
    PyMem_Free(s.memo);
    return s.names;
}
