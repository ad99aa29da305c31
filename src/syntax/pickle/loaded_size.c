#include "syntax/pickle/loaded_size.h"

#include "syntax/pickle/opcodes.h"

/* In bytes, with the reference that holds the object. */
enum {
    REFERENCE = 8,
    NUMBER = 32,
    SMALL_OBJECT = 80,  /* a string, a tuple or a list, without its contents */
    LARGE_OBJECT = 256, /* a dict with its table, a set, or the placeholder for a call */
};

static uint64_t cost_of(const achar_op *op)
{
    switch (op->code) {
    case ACHAR_OP_NONE:
    case ACHAR_OP_NEWFALSE:
    case ACHAR_OP_NEWTRUE:
    case ACHAR_OP_BININT1:
    case ACHAR_OP_MARK:
    case ACHAR_OP_MEMOIZE:
    case ACHAR_OP_BINGET:
    case ACHAR_OP_LONG_BINGET:
    case ACHAR_OP_APPEND:
    case ACHAR_OP_APPENDS:
    case ACHAR_OP_SETITEM:
    case ACHAR_OP_SETITEMS:
        return REFERENCE;
    case ACHAR_OP_BININT:
    case ACHAR_OP_BININT2:
    case ACHAR_OP_BINFLOAT:
        return NUMBER;
    case ACHAR_OP_EMPTY_DICT:
    case ACHAR_OP_DICT:
    case ACHAR_OP_EMPTY_SET:
    case ACHAR_OP_FROZENSET:
    case ACHAR_OP_REDUCE:
    case ACHAR_OP_NEWOBJ:
    case ACHAR_OP_NEWOBJ_EX:
    case ACHAR_OP_INST:
    case ACHAR_OP_OBJ:
        return LARGE_OBJECT;
    default:
        return SMALL_OBJECT + op->size;
    }
}

uint64_t achar_pickle_loaded_size(const void *bytes, size_t size)
{
    uint64_t cost = size;
    achar_op_reader ops = achar_op_reader_over(bytes, size);
    for (achar_op op = {0}; achar_op_next(&ops, &op, NULL) == ACHAR_OK && op.code != ACHAR_OP_STOP;
         op.size = 0)
        cost += cost_of(&op);
    return cost;
}
