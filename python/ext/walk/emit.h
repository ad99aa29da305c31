/* Writes the opcodes for memo slots, scalars, strings and globals. */
#ifndef ACHAR_WALK_EMIT_H
#define ACHAR_WALK_EMIT_H

#include "walk.h"

#include "common/digest_marks.h"
#include "syntax/pickle/opcodes.h"

/* Writes `opcode`, then the low `width` bytes of `argument`. */
static inline int emit_with(walker *w, int opcode, uint64_t argument, size_t width)
{
    char *at = output_claim(&w->out, 1 + width);
    if (!at)
        return -1;
    at[0] = (char)opcode;
    for (size_t i = 0; i < width; i++)
        at[1 + i] = (char)(argument >> (8 * i));
    return 0;
}

static inline int emit(walker *w, int opcode)
{
    return emit_with(w, opcode, 0, 0);
}

static inline int emit_mark(walker *w, digest_mark mark)
{
    return emit_with(w, ACHAR_OP_EXT1, mark, 1);
}

/* Writes a call with the top two items of the loader's stack as its arguments. */
static inline int emit_call_of_two(walker *w)
{
    return emit(w, ACHAR_OP_TUPLE2) < 0 ? -1 : emit(w, ACHAR_OP_REDUCE);
}

static inline int emit_get(walker *w, uint32_t slot)
{
    return slot < 256 ? emit_with(w, ACHAR_OP_BINGET, slot, 1)
                      : emit_with(w, ACHAR_OP_LONG_BINGET, slot, 4);
}

static inline int emit_put(walker *w, uint32_t slot)
{
    if (!w->explicit_slots)
        return emit(w, ACHAR_OP_MEMOIZE);
    return slot < 256 ? emit_with(w, ACHAR_OP_BINPUT, slot, 1)
                      : emit_with(w, ACHAR_OP_LONG_BINPUT, slot, 4);
}

/* Returns the next memo slot, or NONE with an exception set. */
static inline uint32_t take_slot(walker *w)
{
    if (w->next_slot == NONE) {
        PyErr_SetString(PyExc_OverflowError, "a pickle cannot hold more than 2**32 objects");
        return NONE;
    }
    return w->next_slot++;
}

/* Stores the top of the loader's stack in a new memo slot, and returns that or NONE. */
static inline uint32_t emit_memoize(walker *w)
{
    uint32_t slot = take_slot(w);
    return slot == NONE || emit_put(w, slot) < 0 ? NONE : slot;
}

static inline int emit_int32(walker *w, int32_t value)
{
    if (value >= 0 && value < 256)
        return emit_with(w, ACHAR_OP_BININT1, (uint64_t)value, 1);
    if (value >= 0 && value < 65536)
        return emit_with(w, ACHAR_OP_BININT2, (uint64_t)value, 2);
    return emit_with(w, ACHAR_OP_BININT, (uint32_t)value, 4);
}

int emit_wide_int(walker *w, PyObject *number);

static inline int emit_int(walker *w, PyObject *number)
{
    int overflow;
    long value = PyLong_AsLongAndOverflow(number, &overflow);
    if (overflow || value < INT32_MIN || value > INT32_MAX)
        return emit_wide_int(w, number);
    return emit_int32(w, (int32_t)value);
}

static inline int emit_float(walker *w, double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return emit_with(w, ACHAR_OP_BINFLOAT, __builtin_bswap64(bits), 8);
}

/* These may hand a large payload straight to `write`, and so run Python code. */
int emit_str(walker *w, PyObject *text);
int emit_bytes(walker *w, PyObject *owner, const void *data, size_t size);
int emit_bytearray(walker *w, PyObject *owner, const void *data, size_t size);
int emit_global(walker *w, const global_term *global);

/* Writes `obj` or pushes a frame for it. Floats, ints and memoized strings are handled inline. */
static inline outcome visit(walker *w, PyObject *obj, sharing met)
{
    if (!w->persistent_id) {
        PyTypeObject *type = Py_TYPE(obj);
        if (type == &PyUnicode_Type && met == MET_OFTEN) {
            const memo_entry *entry = memo_find(&w->memo, obj);
            if (entry && entry->node == NONE)
                return emit_get(w, entry->slot);
        } else if (type == &PyFloat_Type) {
            return emit_float(w, PyFloat_AS_DOUBLE(obj));
        } else if (type == &PyLong_Type) {
            return emit_int(w, obj);
        }
    }
    return visit_any(w, obj, met);
}

#endif
