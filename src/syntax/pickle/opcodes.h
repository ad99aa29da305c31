/* Splits a pickle of protocol 0 to 5 into opcodes and operands. It keeps no stack and no memo,
 * allocates nothing, and never reads outside the bytes it was given. */
#ifndef ACHAR_SYNTAX_PICKLE_OPCODES_H
#define ACHAR_SYNTAX_PICKLE_OPCODES_H

#include "base/error.h"

#include <stdbool.h>
#include <string.h>

#define ACHAR_PICKLE_HIGHEST_PROTOCOL 5

/* Named as in Python's pickletools, oldest protocol first. */
/* clang-format off */
#define ACHAR_OPCODES(X) \
    X(INT, 'I') \
    X(LONG, 'L') \
    X(STRING, 'S') \
    X(NONE, 'N') \
    X(UNICODE, 'V') \
    X(FLOAT, 'F') \
    X(APPEND, 'a') \
    X(LIST, 'l') \
    X(TUPLE, 't') \
    X(DICT, 'd') \
    X(SETITEM, 's') \
    X(POP, '0') \
    X(DUP, '2') \
    X(MARK, '(') \
    X(GET, 'g') \
    X(PUT, 'p') \
    X(GLOBAL, 'c') \
    X(REDUCE, 'R') \
    X(BUILD, 'b') \
    X(INST, 'i') \
    X(STOP, '.') \
    X(PERSID, 'P') \
    X(BININT, 'J') \
    X(BININT1, 'K') \
    X(BININT2, 'M') \
    X(BINSTRING, 'T') \
    X(SHORT_BINSTRING, 'U') \
    X(BINUNICODE, 'X') \
    X(BINFLOAT, 'G') \
    X(EMPTY_LIST, ']') \
    X(APPENDS, 'e') \
    X(EMPTY_TUPLE, ')') \
    X(EMPTY_DICT, '}') \
    X(SETITEMS, 'u') \
    X(POP_MARK, '1') \
    X(BINGET, 'h') \
    X(LONG_BINGET, 'j') \
    X(BINPUT, 'q') \
    X(LONG_BINPUT, 'r') \
    X(OBJ, 'o') \
    X(BINPERSID, 'Q') \
    X(LONG1, 0x8a) \
    X(LONG4, 0x8b) \
    X(NEWTRUE, 0x88) \
    X(NEWFALSE, 0x89) \
    X(TUPLE1, 0x85) \
    X(TUPLE2, 0x86) \
    X(TUPLE3, 0x87) \
    X(EXT1, 0x82) \
    X(EXT2, 0x83) \
    X(EXT4, 0x84) \
    X(NEWOBJ, 0x81) \
    X(PROTO, 0x80) \
    X(BINBYTES, 'B') \
    X(SHORT_BINBYTES, 'C') \
    X(BINBYTES8, 0x8e) \
    X(SHORT_BINUNICODE, 0x8c) \
    X(BINUNICODE8, 0x8d) \
    X(EMPTY_SET, 0x8f) \
    X(ADDITEMS, 0x90) \
    X(FROZENSET, 0x91) \
    X(MEMOIZE, 0x94) \
    X(STACK_GLOBAL, 0x93) \
    X(NEWOBJ_EX, 0x92) \
    X(FRAME, 0x95) \
    X(BYTEARRAY8, 0x96) \
    X(NEXT_BUFFER, 0x97) \
    X(READONLY_BUFFER, 0x98)
/* clang-format on */

typedef enum achar_opcode {
#define ACHAR_OP_ENUMERATOR(name, byte) ACHAR_OP_##name = (byte),
    ACHAR_OPCODES(ACHAR_OP_ENUMERATOR)
#undef ACHAR_OP_ENUMERATOR
} achar_opcode;

/* One decoded opcode. Only the fields that its operand uses are set; pointers are into the pickle.
 *
 *   number   BININT*, PROTO, FRAME, EXT*, and the memo index of GET, PUT and their binary forms
 *   real     BINFLOAT
 *   data     the bytes of *BINSTRING, *BINBYTES*, *BINUNICODE* (UTF-8, unchecked), BYTEARRAY8, and
 *            LONG1 and LONG4 (two's complement, little-endian); the line, less its newline and
 *            still escaped, of INT, LONG, FLOAT, STRING, UNICODE and PERSID; the module of GLOBAL
 *            and INST
 *   name     the name of GLOBAL and INST */
typedef struct achar_op {
    achar_opcode code;
    int64_t number;
    double real;
    const uint8_t *data, *name;
    size_t size, name_size;
} achar_op;

typedef struct achar_op_reader {
    const uint8_t *start, *end;
    const uint8_t *at;     /* the next byte to read */
    const uint8_t *opcode; /* the start of the current opcode */
} achar_op_reader;

static inline achar_op_reader achar_op_reader_over(const void *pickle, size_t size)
{
    const uint8_t *start = pickle;
    return (achar_op_reader){.start = start, .end = start + size, .at = start, .opcode = start};
}

/* Returns the offset of the current opcode in the pickle. */
static inline size_t achar_op_offset(const achar_op_reader *reader)
{
    return (size_t)(reader->opcode - reader->start);
}

/* How many bytes have been read; after STOP, the pickle's length. */
static inline size_t achar_op_consumed(const achar_op_reader *reader)
{
    return (size_t)(reader->at - reader->start);
}

/* Returns a name such as "BINUNICODE", or NULL for a byte that is not an opcode. */
const char *achar_op_name(int code);

/* Reads an optionally signed decimal, as in the line of INT or LONG (which may end in `L`).
 * False if it is no such number or does not fit. */
bool achar_op_decimal(const uint8_t *text, size_t size, int64_t *value);

/* Says why the current opcode could not be decoded: ACHAR_E_CORRUPT, or ACHAR_E_UNSUPPORTED for
 * a newer protocol. The error's offset counts from the start of the pickle. */
achar_status achar_op_explain(achar_op_reader reader, achar_error *err);

#define ACHAR_OP_INLINE static inline __attribute__((always_inline))

ACHAR_OP_INLINE bool achar_op_take_unsigned(achar_op_reader *reader, size_t width, uint64_t *value)
{
    if ((size_t)(reader->end - reader->at) < width)
        return false;
    *value = 0;
    memcpy(value, reader->at, width);
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
    *value = __builtin_bswap64(*value);
#endif
    reader->at += width;
    return true;
}

ACHAR_OP_INLINE bool achar_op_take_number(achar_op_reader *reader, size_t width, achar_op *op)
{
    uint64_t value;
    if (!achar_op_take_unsigned(reader, width, &value))
        return false;
    op->number = (int64_t)value;
    return true;
}

ACHAR_OP_INLINE bool achar_op_take_counted(achar_op_reader *reader, size_t width, achar_op *op)
{
    uint64_t size;
    if (!achar_op_take_unsigned(reader, width, &size) ||
        size > (uint64_t)(reader->end - reader->at))
        return false;
    op->data = reader->at;
    op->size = (size_t)size;
    reader->at += size;
    return true;
}

ACHAR_OP_INLINE bool achar_op_take_line(achar_op_reader *reader, const uint8_t **line, size_t *size)
{
    const uint8_t *newline = memchr(reader->at, '\n', (size_t)(reader->end - reader->at));
    if (!newline)
        return false;
    *line = reader->at;
    *size = (size_t)(newline - reader->at);
    reader->at = newline + 1;
    return true;
}

/* The first half of achar_op_next: the next opcode's byte, or -1 at the end. */
ACHAR_OP_INLINE int achar_op_begin(achar_op_reader *reader)
{
    reader->opcode = reader->at;
    return reader->at < reader->end ? *reader->at++ : -1;
}

/* The second half. An interpreter that calls this from its own switch, with `code` a constant,
 * pays for one dispatch instead of two. */
ACHAR_OP_INLINE bool achar_op_finish(achar_op_reader *reader, int code, achar_op *op)
{
    uint64_t bits;
    op->code = (achar_opcode)code;
    switch (code) {
    case ACHAR_OP_BININT1:
    case ACHAR_OP_BINGET:
    case ACHAR_OP_BINPUT:
    case ACHAR_OP_EXT1:
        return achar_op_take_number(reader, 1, op);
    case ACHAR_OP_BININT2:
    case ACHAR_OP_EXT2:
        return achar_op_take_number(reader, 2, op);
    case ACHAR_OP_LONG_BINGET:
    case ACHAR_OP_LONG_BINPUT:
        return achar_op_take_number(reader, 4, op);
    case ACHAR_OP_BININT:
    case ACHAR_OP_EXT4:
        if (!achar_op_take_unsigned(reader, 4, &bits))
            return false;
        op->number = (int32_t)bits;
        return true;
    case ACHAR_OP_PROTO:
        return achar_op_take_number(reader, 1, op) && op->number <= ACHAR_PICKLE_HIGHEST_PROTOCOL;
    case ACHAR_OP_FRAME:
        return achar_op_take_number(reader, 8, op) &&
               (uint64_t)op->number <= (uint64_t)(reader->end - reader->at);
    case ACHAR_OP_BINFLOAT:
        if (!achar_op_take_unsigned(reader, 8, &bits))
            return false;
        bits = __builtin_bswap64(bits); /* the one big-endian operand */
        memcpy(&op->real, &bits, sizeof bits);
        return true;
    case ACHAR_OP_SHORT_BINUNICODE:
    case ACHAR_OP_SHORT_BINBYTES:
    case ACHAR_OP_SHORT_BINSTRING:
    case ACHAR_OP_LONG1:
        return achar_op_take_counted(reader, 1, op);
    case ACHAR_OP_BINUNICODE:
    case ACHAR_OP_BINBYTES:
        return achar_op_take_counted(reader, 4, op);
    case ACHAR_OP_BINSTRING:
    case ACHAR_OP_LONG4:
        return achar_op_take_counted(reader, 4, op) && op->size <= INT32_MAX;
    case ACHAR_OP_BINUNICODE8:
    case ACHAR_OP_BINBYTES8:
    case ACHAR_OP_BYTEARRAY8:
        return achar_op_take_counted(reader, 8, op);
    case ACHAR_OP_INT:
    case ACHAR_OP_LONG:
    case ACHAR_OP_FLOAT:
    case ACHAR_OP_STRING:
    case ACHAR_OP_UNICODE:
    case ACHAR_OP_PERSID:
        return achar_op_take_line(reader, &op->data, &op->size);
    case ACHAR_OP_GET:
    case ACHAR_OP_PUT:
        return achar_op_take_line(reader, &op->data, &op->size) &&
               achar_op_decimal(op->data, op->size, &op->number) && op->number >= 0;
    case ACHAR_OP_GLOBAL:
    case ACHAR_OP_INST:
        return achar_op_take_line(reader, &op->data, &op->size) &&
               achar_op_take_line(reader, &op->name, &op->name_size);
    case ACHAR_OP_NONE:
    case ACHAR_OP_APPEND:
    case ACHAR_OP_LIST:
    case ACHAR_OP_TUPLE:
    case ACHAR_OP_DICT:
    case ACHAR_OP_SETITEM:
    case ACHAR_OP_POP:
    case ACHAR_OP_DUP:
    case ACHAR_OP_MARK:
    case ACHAR_OP_REDUCE:
    case ACHAR_OP_BUILD:
    case ACHAR_OP_STOP:
    case ACHAR_OP_EMPTY_LIST:
    case ACHAR_OP_APPENDS:
    case ACHAR_OP_EMPTY_TUPLE:
    case ACHAR_OP_EMPTY_DICT:
    case ACHAR_OP_SETITEMS:
    case ACHAR_OP_POP_MARK:
    case ACHAR_OP_OBJ:
    case ACHAR_OP_BINPERSID:
    case ACHAR_OP_NEWTRUE:
    case ACHAR_OP_NEWFALSE:
    case ACHAR_OP_TUPLE1:
    case ACHAR_OP_TUPLE2:
    case ACHAR_OP_TUPLE3:
    case ACHAR_OP_NEWOBJ:
    case ACHAR_OP_EMPTY_SET:
    case ACHAR_OP_ADDITEMS:
    case ACHAR_OP_FROZENSET:
    case ACHAR_OP_MEMOIZE:
    case ACHAR_OP_STACK_GLOBAL:
    case ACHAR_OP_NEWOBJ_EX:
    case ACHAR_OP_NEXT_BUFFER:
    case ACHAR_OP_READONLY_BUFFER:
        return true;
    default:
        return false;
    }
}

/* Decodes the next opcode. The caller stops at ACHAR_OP_STOP. Fails as achar_op_explain says. */
ACHAR_OP_INLINE achar_status achar_op_next(achar_op_reader *reader, achar_op *op, achar_error *err)
{
    if (achar_op_finish(reader, achar_op_begin(reader), op))
        return ACHAR_OK;
    return achar_op_explain(*reader, err) == ACHAR_E_UNSUPPORTED ? ACHAR_E_UNSUPPORTED
                                                                 : ACHAR_E_CORRUPT;
}

#endif
