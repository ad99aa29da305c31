/* Implements achar_pickle_read as a stack machine. A step returns false on failure, having set
 * `fault` unless memory ran out. */
#include "syntax/pickle/read.h"

#include "base/checked.h"
#include "base/cursor.h"
#include "base/memory.h"
#include "syntax/pickle/lines.h"

enum {
    SMALL_INTS = 256
};

typedef struct achar_machine {
    achar_pickle *pickle;
    size_t stream_size;

    achar_value **stack;
    size_t depth, stack_capacity;
    size_t base;   /* the stack's depth at the newest MARK */
    size_t *marks; /* the earlier values of `base` */
    size_t mark_count, mark_capacity;
    achar_value **memo;
    size_t memo_size, memo_capacity, memo_count;

    achar_value *none, *truths[2], *small_ints[SMALL_INTS];
    achar_value *number; /* the latest */
    int64_t buffer_count;
    achar_opcode previous;
    const char *fault;
} machine;

static bool refuse(machine *m, const char *fault)
{
    m->fault = fault;
    return false;
}

static bool push(machine *m, achar_value *value)
{
    if (!value)
        return false;
    if (m->depth == m->stack_capacity) {
        achar_value **stack =
            achar_grow(m->stack, &m->stack_capacity, m->depth + 1, sizeof(achar_value *));
        if (!stack)
            return false;
        m->stack = stack;
    }
    m->stack[m->depth++] = value;
    return true;
}

static bool has(machine *m, size_t count)
{
    return m->depth - m->base >= count || refuse(m, "finds too few values on the stack");
}

static achar_value *top(const machine *m)
{
    return m->stack[m->depth - 1];
}

/* Values just taken off the stack, which last until the next push. */
typedef struct batch {
    achar_value **at;
    size_t count;
} batch;

static bool take(machine *m, size_t count, batch *taken)
{
    if (!has(m, count))
        return false;
    m->depth -= count;
    *taken = (batch){m->stack + m->depth, count};
    return true;
}

static bool take_marked(machine *m, batch *taken)
{
    if (!m->mark_count)
        return refuse(m, "has no MARK before it");
    *taken = (batch){m->stack + m->base, m->depth - m->base};
    m->depth = m->base;
    m->base = m->marks[--m->mark_count];
    return true;
}

static bool mark(machine *m)
{
    size_t *marks = achar_grow(m->marks, &m->mark_capacity, m->mark_count + 1, sizeof *marks);
    if (!marks)
        return false;
    m->marks = marks;
    marks[m->mark_count++] = m->base;
    m->base = m->depth;
    return true;
}

/* A run of equal numbers takes one value, since it compresses to almost nothing in a file. */
static bool push_number(machine *m, achar_value_kind kind, int64_t bits)
{
    if (achar_value_is(m->number, kind) && m->number->integer == bits) {
        m->number->shared = true;
    } else if ((m->number = achar_value_new(m->pickle, kind))) {
        m->number->integer = bits;
    }
    return push(m, m->number);
}

static bool push_constant(machine *m, achar_value **constant, achar_value_kind kind, int64_t number)
{
    if (*constant)
        return push(m, *constant);
    if (!push_number(m, kind, number))
        return false;
    *constant = top(m);
    top(m)->shared = true;
    return true;
}

static bool push_float(machine *m, double real)
{
    return push_number(m, ACHAR_VALUE_FLOAT, (achar_value){.real = real}.integer);
}

static achar_text operand(const achar_op *op)
{
    return (achar_text){(const char *)op->data, op->size};
}

static bool push_text(machine *m, achar_value_kind kind, const achar_op *op)
{
    if (!push(m, achar_value_new(m->pickle, kind)))
        return false;
    top(m)->text = operand(op);
    return true;
}

static bool push_long(machine *m, const achar_op *op)
{
    size_t size = op->size;
    uint8_t sign = size && op->data[size - 1] & 0x80 ? 0xFF : 0;
    while (size > 8 && op->data[size - 1] == sign && !((op->data[size - 2] ^ sign) & 0x80))
        size--;
    if (size > 8)
        return push_text(m, ACHAR_VALUE_BIG_INT, op);
    uint64_t extension = sign && size < 8 ? UINT64_MAX << 8 * size : 0;
    return push_number(m, ACHAR_VALUE_INT, (int64_t)(achar_load_le(op->data, size) | extension));
}

static bool push_line(machine *m, const achar_op *op)
{
    if (!push(m, achar_value_new(m->pickle, ACHAR_VALUE_NONE)))
        return false;
    achar_status status = achar_pickle_parse_line(op, &m->pickle->arena, top(m));
    return status == ACHAR_E_CORRUPT ? refuse(m, "has a bad operand") : status == ACHAR_OK;
}

static bool is_paired(machine *m, batch items)
{
    return items.count % 2 == 0 || refuse(m, "has a key without a value");
}

static bool push_container(machine *m, achar_value_kind kind, batch items)
{
    achar_value *value = achar_value_new(m->pickle, kind);
    return value && achar_values_add(m->pickle, &value->items, items.at, items.count) &&
           push(m, value);
}

/* Adds to the container of that kind on top of the stack, or to an object that acts as one. */
static bool fill(machine *m, achar_value_kind kind, batch items)
{
    if (!has(m, 1))
        return false;
    achar_value *target = top(m);
    achar_values *values = &target->items;
    if (target->kind == ACHAR_VALUE_OBJECT)
        values = kind == ACHAR_VALUE_DICT ? &target->object->pairs : &target->object->items;
    else if (target->kind != kind)
        return refuse(m, "is applied to the wrong kind of value");
    achar_values before = *values;
    if (!achar_values_add(m->pickle, values, items.at, items.count))
        return false;
    if (values->at != before.at)
        achar_arena_release(&m->pickle->arena, before.at, before.capacity * sizeof(achar_value *));
    return true;
}

static bool build(machine *m, achar_value *state)
{
    if (!has(m, 1))
        return false;
    if (top(m)->kind != ACHAR_VALUE_OBJECT)
        return refuse(m, "is applied to a value that the pickle did not construct");
    return achar_values_add(m->pickle, &top(m)->object->states, &state, 1);
}

static achar_value *new_global(machine *m, achar_text module, achar_text name)
{
    achar_value *global = achar_value_new_global(m->pickle, module, name);
    return achar_values_add(m->pickle, &m->pickle->globals, &global, 1) ? global : NULL;
}

static achar_value *global_of(machine *m, const achar_op *op)
{
    return new_global(m, operand(op), (achar_text){(const char *)op->name, op->name_size});
}

static bool push_stack_global(machine *m, batch names)
{
    if (names.at[0]->kind != ACHAR_VALUE_STR || names.at[1]->kind != ACHAR_VALUE_STR)
        return refuse(m, "needs two strings");
    return push(m, new_global(m, names.at[0]->text, names.at[1]->text));
}

static bool make_persistent(machine *m)
{
    achar_value *value = has(m, 1) ? achar_value_new(m->pickle, ACHAR_VALUE_PERSISTENT) : NULL;
    if (!value || !achar_values_add(m->pickle, &m->pickle->persistents, &value, 1))
        return false;
    value->persistent_id = top(m);
    m->stack[m->depth - 1] = value;
    return true;
}

static bool modernize_ordered_dict(achar_pickle *pickle, achar_object *object)
{
    achar_value *list = achar_value_item(object->arguments, 0);
    if (!achar_value_is(list, ACHAR_VALUE_LIST) || list->shared || object->arguments->shared)
        return true;
    for (size_t i = 0; i < list->items.count; i++)
        if (!achar_value_item(list->items.at[i], 1) || list->items.at[i]->items.count != 2)
            return true;
    for (size_t i = 0; i < list->items.count; i++)
        if (!achar_values_add(pickle, &object->pairs, list->items.at[i]->items.at, 2))
            return false;
    object->arguments = achar_value_new(pickle, ACHAR_VALUE_TUPLE);
    return object->arguments != NULL;
}

static bool push_call(machine *m, achar_making making, achar_value *callable,
                      achar_value *arguments, achar_value *keywords)
{
    if (arguments && arguments->kind != ACHAR_VALUE_TUPLE)
        return refuse(m, "has arguments that are not a tuple");
    if (!push(m, achar_value_new_call(m->pickle, callable, arguments)))
        return false;
    achar_object *object = top(m)->object;
    object->making = making;
    object->keywords = keywords;
    if (making == ACHAR_MADE_BY_CALL && object->arguments->items.count == 1 &&
        achar_value_is_global(callable, "collections", "OrderedDict"))
        return modernize_ordered_dict(m->pickle, object);
    return true;
}

static bool push_instance(machine *m, achar_value *class, achar_value **arguments, size_t count)
{
    return push_call(m, ACHAR_MADE_AS_INSTANCE, class,
                     achar_value_new_tuple(m->pickle, arguments, count), NULL);
}

static bool discard(machine *m, achar_value *value)
{
    if (value->kind != ACHAR_VALUE_OBJECT || value->shared)
        return true;
    achar_value *subject = achar_value_argument(value, 0);
    if (m->depth > m->base && subject == top(m) && subject->kind == ACHAR_VALUE_OBJECT)
        return achar_values_add(m->pickle, &subject->object->effects, &value, 1);
    return achar_values_add(m->pickle, &m->pickle->stray_calls, &value, 1);
}

static bool pop(machine *m, bool to_mark)
{
    batch dropped;
    if (!(to_mark || m->depth == m->base ? take_marked(m, &dropped) : take(m, 1, &dropped)))
        return false;
    for (size_t i = 0; i < dropped.count; i++)
        if (!discard(m, dropped.at[i]))
            return false;
    return true;
}

static bool push_again(machine *m, achar_value *value)
{
    value->shared = true;
    m->pickle->shares_parts |= value->kind >= ACHAR_VALUE_TUPLE;
    return push(m, value);
}

static bool remember(machine *m, uint64_t index)
{
    if (!has(m, 1))
        return false;
    if (index >= m->memo_size) {
        /* Picklers count from 0 or 1, so this keeps the memo in proportion to the stream. */
        if (index > m->stream_size + UINT8_MAX)
            return refuse(m, "has a memo index far past the pickle's length");
        achar_value **memo =
            achar_grow(m->memo, &m->memo_capacity, index + 1, sizeof(achar_value *));
        if (!memo)
            return false;
        m->memo = memo;
        while (m->memo_size <= index)
            memo[m->memo_size++] = NULL;
    }
    m->memo_count += !m->memo[index];
    m->memo[index] = top(m);
    return true;
}

static bool recall(machine *m, uint64_t index)
{
    if (index >= m->memo_size || !m->memo[index])
        return refuse(m, "asks for a memo entry that was never stored");
    /* When an object's arguments lead back to it, a pickler builds it twice, drops the second one
     * and recalls the first. That is not a stray call. */
    achar_value *value = m->memo[index];
    achar_values *strays = &m->pickle->stray_calls;
    if (m->previous == ACHAR_OP_POP && strays->count && value->kind == ACHAR_VALUE_OBJECT &&
        strays->at[strays->count - 1]->object->callable == value->object->callable)
        strays->count--;
    return push_again(m, value);
}

static bool step(machine *m, const achar_op *op)
{
    batch b = {0};
    switch (op->code) {
    case ACHAR_OP_PROTO:
        m->pickle->protocol = (unsigned)op->number;
        return true;
    case ACHAR_OP_FRAME:
        return true;
    case ACHAR_OP_STOP:
    case ACHAR_OP_READONLY_BUFFER:
        return has(m, 1);
    case ACHAR_OP_MARK:
        return mark(m);
    case ACHAR_OP_POP:
    case ACHAR_OP_POP_MARK:
        return pop(m, op->code == ACHAR_OP_POP_MARK);
    case ACHAR_OP_DUP:
        return has(m, 1) && push_again(m, top(m));
    case ACHAR_OP_MEMOIZE:
        return remember(m, m->memo_count);
    case ACHAR_OP_PUT:
    case ACHAR_OP_BINPUT:
    case ACHAR_OP_LONG_BINPUT:
        return remember(m, (uint64_t)op->number);
    case ACHAR_OP_GET:
    case ACHAR_OP_BINGET:
    case ACHAR_OP_LONG_BINGET:
        return recall(m, (uint64_t)op->number);

    case ACHAR_OP_NONE:
        return push_constant(m, &m->none, ACHAR_VALUE_NONE, 0);
    case ACHAR_OP_NEWFALSE:
        return push_constant(m, &m->truths[0], ACHAR_VALUE_BOOL, 0);
    case ACHAR_OP_NEWTRUE:
        return push_constant(m, &m->truths[1], ACHAR_VALUE_BOOL, 1);
    case ACHAR_OP_BININT1:
        return push_constant(m, &m->small_ints[op->number], ACHAR_VALUE_INT, op->number);
    case ACHAR_OP_BININT:
    case ACHAR_OP_BININT2:
        return push_number(m, ACHAR_VALUE_INT, op->number);
    case ACHAR_OP_LONG1:
    case ACHAR_OP_LONG4:
        return push_long(m, op);
    case ACHAR_OP_BINFLOAT:
        return push_float(m, op->real);
    case ACHAR_OP_INT:
    case ACHAR_OP_LONG:
    case ACHAR_OP_FLOAT:
    case ACHAR_OP_STRING:
    case ACHAR_OP_UNICODE:
        return push_line(m, op);
    case ACHAR_OP_SHORT_BINUNICODE:
    case ACHAR_OP_BINUNICODE:
    case ACHAR_OP_BINUNICODE8:
        return push_text(m, ACHAR_VALUE_STR, op);
    case ACHAR_OP_SHORT_BINSTRING:
    case ACHAR_OP_BINSTRING:
        return push_text(m, ACHAR_VALUE_OLD_STR, op);
    case ACHAR_OP_SHORT_BINBYTES:
    case ACHAR_OP_BINBYTES:
    case ACHAR_OP_BINBYTES8:
        return push_text(m, ACHAR_VALUE_BYTES, op);
    case ACHAR_OP_BYTEARRAY8:
        return push_text(m, ACHAR_VALUE_BYTEARRAY, op);
    case ACHAR_OP_NEXT_BUFFER:
        return push_number(m, ACHAR_VALUE_BUFFER, m->buffer_count++);

    case ACHAR_OP_EMPTY_TUPLE:
        return push_container(m, ACHAR_VALUE_TUPLE, b);
    case ACHAR_OP_EMPTY_LIST:
        return push_container(m, ACHAR_VALUE_LIST, b);
    case ACHAR_OP_EMPTY_DICT:
        return push_container(m, ACHAR_VALUE_DICT, b);
    case ACHAR_OP_EMPTY_SET:
        return push_container(m, ACHAR_VALUE_SET, b);
    case ACHAR_OP_TUPLE1:
    case ACHAR_OP_TUPLE2:
    case ACHAR_OP_TUPLE3:
        return take(m, op->code - ACHAR_OP_TUPLE1 + 1, &b) &&
               push_container(m, ACHAR_VALUE_TUPLE, b);
    case ACHAR_OP_TUPLE:
        return take_marked(m, &b) && push_container(m, ACHAR_VALUE_TUPLE, b);
    case ACHAR_OP_LIST:
        return take_marked(m, &b) && push_container(m, ACHAR_VALUE_LIST, b);
    case ACHAR_OP_FROZENSET:
        return take_marked(m, &b) && push_container(m, ACHAR_VALUE_FROZENSET, b);
    case ACHAR_OP_DICT:
        return take_marked(m, &b) && is_paired(m, b) && push_container(m, ACHAR_VALUE_DICT, b);
    case ACHAR_OP_APPEND:
        return take(m, 1, &b) && fill(m, ACHAR_VALUE_LIST, b);
    case ACHAR_OP_APPENDS:
        return take_marked(m, &b) && fill(m, ACHAR_VALUE_LIST, b);
    case ACHAR_OP_ADDITEMS:
        return take_marked(m, &b) && fill(m, ACHAR_VALUE_SET, b);
    case ACHAR_OP_SETITEM:
        return take(m, 2, &b) && fill(m, ACHAR_VALUE_DICT, b);
    case ACHAR_OP_SETITEMS:
        return take_marked(m, &b) && is_paired(m, b) && fill(m, ACHAR_VALUE_DICT, b);

    case ACHAR_OP_GLOBAL:
        return push(m, global_of(m, op));
    case ACHAR_OP_STACK_GLOBAL:
        return take(m, 2, &b) && push_stack_global(m, b);
    case ACHAR_OP_EXT1:
    case ACHAR_OP_EXT2:
    case ACHAR_OP_EXT4:
        return push_number(m, ACHAR_VALUE_EXTENSION, op->number);
    case ACHAR_OP_PERSID:
        return push_text(m, ACHAR_VALUE_STR, op) && make_persistent(m);
    case ACHAR_OP_BINPERSID:
        return make_persistent(m);
    case ACHAR_OP_REDUCE:
        return take(m, 2, &b) && push_call(m, ACHAR_MADE_BY_CALL, b.at[0], b.at[1], NULL);
    case ACHAR_OP_NEWOBJ:
        return take(m, 2, &b) && push_call(m, ACHAR_MADE_BY_NEW, b.at[0], b.at[1], NULL);
    case ACHAR_OP_NEWOBJ_EX:
        return take(m, 3, &b) && push_call(m, ACHAR_MADE_BY_NEW, b.at[0], b.at[1], b.at[2]);
    case ACHAR_OP_INST:
        return take_marked(m, &b) && push_instance(m, global_of(m, op), b.at, b.count);
    case ACHAR_OP_OBJ:
        return has(m, 1) && take_marked(m, &b) && push_instance(m, b.at[0], b.at + 1, b.count - 1);
    case ACHAR_OP_BUILD:
        return take(m, 1, &b) && build(m, b.at[0]);
    }
    return refuse(m, "is not understood");
}

achar_machine *achar_machine_new(achar_pickle *pickle, size_t stream_size)
{
    machine *m = achar_alloc(sizeof *m);
    if (!m)
        return NULL;
    *m = (machine){.pickle = pickle, .stream_size = stream_size};
    if ((m->stack = achar_grow(NULL, &m->stack_capacity, 1, sizeof(achar_value *))))
        return m;
    achar_free(m);
    return NULL;
}

void achar_machine_free(achar_machine *m)
{
    if (!m)
        return;
    achar_free(m->stack);
    achar_free(m->marks);
    achar_free(m->memo);
    achar_free(m);
}

achar_status achar_machine_step(achar_machine *m, const achar_op *op, uint64_t offset,
                                achar_error *err)
{
    if (!step(m, op))
        return m->fault
                   ? achar_fail(err, ACHAR_E_CORRUPT, offset, "%s at byte %ju of the pickle %s",
                                achar_op_name(op->code), (uintmax_t)offset, m->fault)
                   : achar_fail_memory(err);
    m->previous = op->code;
    return ACHAR_OK;
}

achar_value *achar_machine_top(const achar_machine *m)
{
    return m->depth > m->base ? top(m) : NULL;
}

void achar_machine_replace_top(achar_machine *m, achar_value *value)
{
    m->stack[m->depth - 1] = value;
}

bool achar_machine_holds_one(const achar_machine *m)
{
    return m->depth == 1 && !m->mark_count;
}

achar_status achar_pickle_read(achar_pickle *pickle, const void *bytes, size_t size,
                               achar_error *err)
{
    *pickle = (achar_pickle){0};
    machine *m = achar_machine_new(pickle, size);
    achar_op_reader reader = achar_op_reader_over(bytes, size);
    achar_status status = m ? ACHAR_OK : achar_fail_memory(err);
    for (achar_op op = {0}; status == ACHAR_OK && op.code != ACHAR_OP_STOP;)
        if ((status = achar_op_next(&reader, &op, err)) == ACHAR_OK)
            status = achar_machine_step(m, &op, achar_op_offset(&reader), err);
    if (status == ACHAR_OK) {
        pickle->root = top(m);
        pickle->size = achar_op_consumed(&reader);
    } else {
        achar_pickle_free(pickle);
    }
    achar_machine_free(m);
    return status;
}
