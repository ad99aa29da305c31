#include "syntax/pickle/lines.h"

#include "base/utf8.h"
#include "syntax/decimal.h"

static achar_status parse_integer(const achar_op *op, achar_value *value)
{
    achar_text line = {(const char *)op->data, op->size};
    if (achar_op_decimal(op->data, op->size, &value->integer)) {
        bool truth = achar_text_is(line, "00") || achar_text_is(line, "01");
        value->kind = truth && op->code == ACHAR_OP_INT ? ACHAR_VALUE_BOOL : ACHAR_VALUE_INT;
        return ACHAR_OK;
    }
    if (line.size && line.data[line.size - 1] == 'L')
        line.size--;
    size_t first = line.size && line.data[0] == '-', end = first;
    while (end < line.size && line.data[end] >= '0' && line.data[end] <= '9')
        end++;
    value->kind = ACHAR_VALUE_DECIMAL_INT;
    value->text = line;
    return end > first && end == line.size ? ACHAR_OK : ACHAR_E_CORRUPT;
}

static achar_status parse_float(const achar_op *op, achar_arena *arena, achar_value *value)
{
    char *text = achar_arena_text(arena, (const char *)op->data, op->size), *end;
    if (!text)
        return ACHAR_E_MEMORY;
    value->kind = ACHAR_VALUE_FLOAT;
    value->real = achar_parse_double(text, &end);
    return op->size && end == text + op->size ? ACHAR_OK : ACHAR_E_CORRUPT;
}

static bool take_hex(const uint8_t **at, const uint8_t *end, size_t digits, uint32_t *number)
{
    if ((size_t)(end - *at) < digits)
        return false;
    for (*number = 0; digits--; ++*at) {
        unsigned digit = **at - (unsigned)'0', letter = (**at | 0x20U) - 'a';
        if (digit > 9 && letter > 5)
            return false;
        *number = *number << 4 | (digit <= 9 ? digit : letter + 10);
    }
    return true;
}

/* Decodes what follows a backslash in a Python 2 string. */
static bool take_escape(const uint8_t **at, const uint8_t *end, uint32_t *byte)
{
    static const char letters[] = "abfnrtv\\'\"", meanings[] = "\a\b\f\n\r\t\v\\'\"";
    if (*at == end)
        return false;
    const char *letter = **at ? strchr(letters, **at) : NULL;
    if (letter) {
        *byte = (uint8_t)meanings[letter - letters];
        ++*at;
    } else if (**at == 'x') {
        ++*at;
        return take_hex(at, end, 2, byte);
    } else if (**at >= '0' && **at <= '7') {
        *byte = 0;
        for (int i = 0; i < 3 && *at < end && **at >= '0' && **at <= '7'; i++, ++*at)
            *byte = *byte << 3 | (**at - (unsigned)'0');
    }
    return true;
}

static achar_status parse_string(const achar_op *op, achar_arena *arena, achar_value *value)
{
    if (op->size < 2 || op->data[0] != op->data[op->size - 1] ||
        (op->data[0] != '\'' && op->data[0] != '"'))
        return ACHAR_E_CORRUPT;
    char *text = achar_arena_array(arena, op->size, 1);
    if (!text)
        return ACHAR_E_MEMORY;
    size_t size = 0;
    for (const uint8_t *at = op->data + 1, *end = op->data + op->size - 1; at < end;) {
        uint32_t byte = *at++;
        if (byte == '\\' && !take_escape(&at, end, &byte))
            return ACHAR_E_CORRUPT;
        text[size++] = (char)byte;
    }
    value->kind = ACHAR_VALUE_OLD_STR;
    value->text = (achar_text){text, size};
    return ACHAR_OK;
}

/* The line is Latin-1, in which only \u and \U are escapes. */
static achar_status parse_unicode(const achar_op *op, achar_arena *arena, achar_value *value)
{
    char *text = achar_arena_array(arena, op->size, 2);
    if (!text)
        return ACHAR_E_MEMORY;
    size_t size = 0;
    for (const uint8_t *at = op->data, *end = at + op->size; at < end;) {
        uint32_t character = *at++;
        if (character == '\\' && at < end) {
            character = *at++;
            if (character != 'u' && character != 'U')
                text[size++] = '\\';
            else if (!take_hex(&at, end, character == 'u' ? 4 : 8, &character) ||
                     character > 0x10FFFF)
                return ACHAR_E_CORRUPT;
        }
        size += achar_utf8_encode(character, text + size);
    }
    value->kind = ACHAR_VALUE_STR;
    value->text = (achar_text){text, size};
    return ACHAR_OK;
}

achar_status achar_pickle_parse_line(const achar_op *op, achar_arena *arena, achar_value *value)
{
    switch (op->code) {
    case ACHAR_OP_FLOAT:
        return parse_float(op, arena, value);
    case ACHAR_OP_STRING:
        return parse_string(op, arena, value);
    case ACHAR_OP_UNICODE:
        return parse_unicode(op, arena, value);
    default:
        return parse_integer(op, value);
    }
}
