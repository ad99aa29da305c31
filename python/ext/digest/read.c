/* Reads the walk's stream into a graph, which drops memo slots, batching and opcode widths. */
#include "graph.h"

#include "base/cursor.h"
#include "common/digest_marks.h"
#include "syntax/pickle/opcodes.h"

#include <math.h>

#define QUIET_NAN UINT64_C(0x7FF8000000000000)

typedef struct {
    graph *g;
    PyObject *tensors;
    index_array stack, marks, memo;
} reader;

static int malformed(void)
{
    PyErr_SetString(PyExc_ValueError, "this stream was not written for a fingerprint");
    return -1;
}

/* Puts a new node on the stack. */
static inline node *push_node(reader *r, node_kind kind)
{
    node *n = push_index(&r->stack, r->g->nodes.count) < 0 ? NULL : array_append(&r->g->nodes);
    if (n)
        *n = (node){.kind = (uint8_t)kind};
    return n;
}

static inline int push_atom(reader *r, node_kind kind, const void *bytes, size_t size)
{
    node *n = push_node(r, kind);
    if (!n)
        return -1;
    n->is_atom = n->is_pure = true;
    n->size = size;
    if (size > sizeof n->few)
        n->many = bytes;
    else
        memcpy(n->few, bytes, size);
    return 0;
}

static inline int push_number(reader *r, node_kind kind, uint64_t bits, size_t size)
{
    uint8_t bytes[8];
    achar_store_le(bytes, bits, sizeof bytes);
    if (push_atom(r, kind, bytes, sizeof bytes) < 0)
        return -1;
    r->g->nodes.items[r->g->nodes.count - 1].size = size;
    return 0;
}

static inline int push_int(reader *r, int64_t value)
{
    size_t size = 1;
    for (uint64_t rest = (uint64_t)(value < 0 ? ~value : value) >> 7; rest; rest >>= 8)
        size++;
    return push_number(r, KIND_INT, (uint64_t)value, size);
}

static inline int push_float(reader *r, double value)
{
    uint64_t bits = QUIET_NAN;
    if (!isnan(value))
        memcpy(&bits, &value, sizeof bits);
    return push_number(r, KIND_FLOAT, bits, sizeof bits);
}

/* Moves the node's children to a place that has room for `room`. */
static int make_room(graph *g, node *n, size_t room)
{
    index_array *all = &g->children;
    while (!all->items || all->capacity - all->count < room) {
        uint32_t capacity = all->capacity;
        all->items = array_grow(all->items, &all->capacity, sizeof *all->items);
        if (all->capacity == capacity)
            return -1;
    }
    if (n->size)
        memcpy(all->items + all->count, children_of(g, n), n->size * sizeof *all->items);
    n->first = all->count;
    n->room = (uint32_t)room;
    all->count += n->room;
    return 0;
}

/* Moves the top `count` of the stack to the end of the children of `holder`. */
static int adopt(reader *r, uint32_t holder, uint32_t count)
{
    node *n = &r->g->nodes.items[holder];
    if (n->is_atom)
        return malformed();
    if (n->size + count >= n->room && make_room(r->g, n, 2 * n->size + count) < 0)
        return -1;
    r->stack.count -= count;
    memcpy(children_of(r->g, n) + n->size, r->stack.items + r->stack.count,
           count * sizeof(uint32_t));
    n->size += count;
    return 0;
}

/* Replaces the top `count` of the stack by a node that holds them. */
static int gather(reader *r, node_kind kind, uint32_t count)
{
    graph *g = r->g;
    uint32_t index = g->nodes.count;
    if (count > r->stack.count)
        return malformed();
    node *n = push_node(r, kind);
    if (!n)
        return -1;
    r->stack.count--;
    if (adopt(r, index, count) < 0 || (is_unordered(n) && push_index(&g->sets, index) < 0))
        return -1;
    n->is_pure = !is_entity(n);
    for (uint32_t i = 0; n->is_pure && i < count; i++)
        n->is_pure = g->nodes.items[children_of(g, n)[i]].is_pure;
    return push_index(&r->stack, index);
}

/* Adds the top `count` of the stack to the entity under them; to an object, as its `part`. */
static int fill(reader *r, node_kind part, uint32_t count)
{
    if (count >= r->stack.count)
        return malformed();
    uint32_t holder = r->stack.items[r->stack.count - count - 1];
    node *n = &r->g->nodes.items[holder];
    if (!is_entity(n))
        return malformed();
    if ((n->kind == KIND_CALL || n->kind == KIND_INSTANCE) && n->part != part) {
        n->part = (uint8_t)part;
        if (push_atom(r, part, "", 0) < 0 || adopt(r, holder, 1) < 0)
            return -1;
    }
    return adopt(r, holder, count);
}

/* Pops the last mark, and returns the number of items above it, or NONE if there is no mark. */
static uint32_t take_mark(reader *r)
{
    uint32_t mark = r->marks.count ? r->marks.items[--r->marks.count] : NONE;
    return mark <= r->stack.count ? r->stack.count - mark : NONE;
}

static int drop(reader *r, uint32_t count)
{
    if (count > r->stack.count)
        return malformed();
    r->stack.count -= count;
    return 0;
}

static inline uint32_t top(const reader *r)
{
    return r->stack.count ? r->stack.items[r->stack.count - 1] : NONE;
}

static int follow_mark(reader *r, int64_t mark)
{
    if (mark != MARK_SET_STATE)
        return gather(r, mark == MARK_WRAPPED ? KIND_WRAPPED : KIND_NAMED, 2);
    uint32_t state = top(r);
    return drop(r, 2) < 0 || fill(r, KIND_SETTER, 1) < 0 || push_index(&r->stack, state) < 0
               ? -1
               : fill(r, KIND_STATE, 1);
}

static int push_tensor(reader *r)
{
    const node *id = top(r) == NONE ? NULL : &r->g->nodes.items[top(r)];
    if (!id || id->kind != KIND_INT || id->size > sizeof id->few)
        return malformed();
    PyObject *described = PyTuple_GetItem(r->tensors, (Py_ssize_t)achar_load_le(id->few, id->size));
    char *bytes;
    Py_ssize_t size;
    if (!described || PyBytes_AsStringAndSize(described, &bytes, &size) < 0)
        return -1;
    r->stack.count--;
    return push_atom(r, KIND_TENSOR, bytes, (size_t)size);
}

static inline int follow(reader *r, const achar_op *op)
{
    switch (op->code) {
    case ACHAR_OP_PROTO:
    case ACHAR_OP_FRAME:
        return 0;
    case ACHAR_OP_MARK:
        return push_index(&r->marks, r->stack.count);
    case ACHAR_OP_POP:
        return drop(r, 1);
    case ACHAR_OP_POP_MARK:
        return drop(r, take_mark(r));
    case ACHAR_OP_MEMOIZE:
        return top(r) == NONE ? malformed() : push_index(&r->memo, top(r));
    case ACHAR_OP_BINGET:
    case ACHAR_OP_LONG_BINGET:
        return op->number < r->memo.count ? push_index(&r->stack, r->memo.items[op->number])
                                          : malformed();
    case ACHAR_OP_NONE:
        return push_atom(r, KIND_NONE, "", 0);
    case ACHAR_OP_NEWTRUE:
        return push_atom(r, KIND_TRUE, "", 0);
    case ACHAR_OP_NEWFALSE:
        return push_atom(r, KIND_FALSE, "", 0);
    case ACHAR_OP_BININT:
    case ACHAR_OP_BININT1:
    case ACHAR_OP_BININT2:
        return push_int(r, op->number);
    case ACHAR_OP_LONG1:
    case ACHAR_OP_LONG4:
        return push_atom(r, KIND_INT, op->data, op->size);
    case ACHAR_OP_BINFLOAT:
        return push_float(r, op->real);
    case ACHAR_OP_SHORT_BINUNICODE:
    case ACHAR_OP_BINUNICODE:
    case ACHAR_OP_BINUNICODE8:
        return push_atom(r, KIND_STR, op->data, op->size);
    case ACHAR_OP_SHORT_BINBYTES:
    case ACHAR_OP_BINBYTES:
    case ACHAR_OP_BINBYTES8:
        return push_atom(r, KIND_BYTES, op->data, op->size);
    case ACHAR_OP_BYTEARRAY8:
        return push_atom(r, KIND_BYTES, op->data, op->size) < 0 ? -1 : gather(r, KIND_BYTEARRAY, 1);
    case ACHAR_OP_BINPERSID:
        return push_tensor(r);
    case ACHAR_OP_EMPTY_TUPLE:
        return gather(r, KIND_TUPLE, 0);
    case ACHAR_OP_TUPLE1:
    case ACHAR_OP_TUPLE2:
    case ACHAR_OP_TUPLE3:
        return gather(r, KIND_TUPLE, 1 + op->code - ACHAR_OP_TUPLE1);
    case ACHAR_OP_TUPLE:
        return gather(r, KIND_TUPLE, take_mark(r));
    case ACHAR_OP_FROZENSET:
        return gather(r, KIND_FROZENSET, take_mark(r));
    case ACHAR_OP_STACK_GLOBAL:
        return gather(r, KIND_GLOBAL, 2);
    case ACHAR_OP_EMPTY_LIST:
        return gather(r, KIND_LIST, 0);
    case ACHAR_OP_EMPTY_DICT:
        return gather(r, KIND_DICT, 0);
    case ACHAR_OP_EMPTY_SET:
        return gather(r, KIND_SET, 0);
    case ACHAR_OP_REDUCE:
        return gather(r, KIND_CALL, 2);
    case ACHAR_OP_NEWOBJ:
        return gather(r, KIND_INSTANCE, 2);
    case ACHAR_OP_NEWOBJ_EX:
        return gather(r, KIND_INSTANCE, 3);
    case ACHAR_OP_APPEND:
        return fill(r, KIND_ITEMS, 1);
    case ACHAR_OP_APPENDS:
    case ACHAR_OP_ADDITEMS:
        return fill(r, KIND_ITEMS, take_mark(r));
    case ACHAR_OP_SETITEM:
        return fill(r, KIND_PAIRS, 2);
    case ACHAR_OP_SETITEMS:
        return fill(r, KIND_PAIRS, take_mark(r));
    case ACHAR_OP_BUILD:
        return fill(r, KIND_STATE, 1);
    case ACHAR_OP_EXT1:
        return follow_mark(r, op->number);
    default:
        return malformed();
    }
}

int graph_read(graph *g, PyObject *stream, PyObject *tensors)
{
    reader r = {.g = g, .tensors = tensors};
    achar_op_reader ops =
        achar_op_reader_over(PyBytes_AS_STRING(stream), (size_t)PyBytes_GET_SIZE(stream));
    achar_op op = {0};
    int status = 0;
    while (status == 0) {
        if (!achar_op_finish(&ops, achar_op_begin(&ops), &op))
            status = malformed();
        else if (op.code == ACHAR_OP_STOP)
            break;
        else
            status = follow(&r, &op);
    }
    if (status == 0 && r.stack.count != 1)
        status = malformed();
    g->root = top(&r);
    array_free(&r.stack);
    array_free(&r.marks);
    array_free(&r.memo);
    return status;
}

void graph_free(graph *g)
{
    array_free(&g->nodes);
    array_free(&g->children);
    array_free(&g->sets);
}
