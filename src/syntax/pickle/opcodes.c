#include "syntax/pickle/opcodes.h"

const char *achar_op_name(int code)
{
    static const char *const names[256] = {
#define NAME(name, byte) [byte] = #name,
        ACHAR_OPCODES(NAME)
#undef NAME
    };
    return code >= 0 && code < 256 ? names[code] : NULL;
}

bool achar_op_decimal(const uint8_t *text, size_t size, int64_t *value)
{
    if (size > 0 && text[size - 1] == 'L')
        size--;
    bool negative = size > 0 && text[0] == '-';
    size_t first = negative || (size > 0 && text[0] == '+');
    int64_t sum = 0;
    for (size_t i = first; i < size; i++) {
        int digit = text[i] - '0';
        if (digit < 0 || digit > 9 || __builtin_mul_overflow(sum, 10, &sum) ||
            __builtin_add_overflow(sum, negative ? -digit : digit, &sum))
            return false;
    }
    *value = sum;
    return first < size;
}

achar_status achar_op_explain(achar_op_reader reader, achar_error *err)
{
    size_t offset = achar_op_offset(&reader);
    if (reader.opcode == reader.end)
        return achar_fail(err, ACHAR_E_CORRUPT, offset,
                          "the pickle ends after %zu bytes, before its STOP", offset);
    int code = *reader.opcode;
    const char *name = achar_op_name(code);
    if (!name)
        return achar_fail(err, ACHAR_E_CORRUPT, offset,
                          "byte %zu of the pickle is 0x%02x, which is no opcode", offset, code);
    if (code == ACHAR_OP_PROTO && reader.end - reader.opcode > 1)
        return achar_fail(err, ACHAR_E_UNSUPPORTED, offset,
                          "the pickle has protocol %d, and achar reads up to %d", reader.opcode[1],
                          ACHAR_PICKLE_HIGHEST_PROTOCOL);
    return achar_fail(err, ACHAR_E_CORRUPT, offset,
                      "%s at byte %zu of the pickle is cut off or has a bad operand", name, offset);
}
