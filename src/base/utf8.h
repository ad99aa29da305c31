/* Encodes and decodes UTF-8 characters. The input need not be valid. */
#ifndef ACHAR_BASE_UTF8_H
#define ACHAR_BASE_UTF8_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Decodes the character at the start of `size` > 0 bytes and returns its length. Returns 0 for a
 * sequence that is cut short, overlong, a surrogate or past U+10FFFF. */
static inline size_t achar_utf8_decode(const void *text, size_t size, uint32_t *character)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = text;
    uint32_t value = *character = bytes[0];
    if (value < 0x80)
        return 1;
    size_t length = value >= 0xF0 ? 4 : value >= 0xE0 ? 3 : 2;
    if (value < 0xC0 || value >= 0xF8 || length > size)
        return 0;
    value &= 0x7FU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
        value = value << 6 | (bytes[i] & 0x3FU);
    }
    if (value < least[length] || value > 0x10FFFF || (value >= 0xD800 && value <= 0xDFFF))
        return 0;
    *character = value;
    return length;
}

static inline bool achar_utf8_is_valid(const char *text, size_t size)
{
    uint32_t character;
    for (size_t i = 0, width; i < size; i += width)
        if (!(width = achar_utf8_decode(text + i, size - i, &character)))
            return false;
    return true;
}

/* Writes one character to `dst`, and returns its length, which is at most 4. */
static inline size_t achar_utf8_encode(uint32_t character, char *dst)
{
    static const unsigned char leads[] = {0, 0, 0xC0, 0xE0, 0xF0};
    size_t length = character < 0x80 ? 1 : character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
    for (size_t i = length - 1; i > 0; i--, character >>= 6)
        dst[i] = (char)(0x80 | (character & 0x3F));
    dst[0] = (char)(leads[length] | character);
    return length;
}

/* C0, DEL and C1. */
static inline bool achar_is_control(uint32_t character)
{
    return character < 0x20 || (character >= 0x7F && character < 0xA0);
}

/* Control characters, and the Unicode marks that reorder text or break a line. */
static inline bool achar_is_unsafe_to_print(uint32_t c)
{
    return achar_is_control(c) || c == 0x061C || c == 0x200E || c == 0x200F ||
           (c >= 0x2028 && c <= 0x202E) || (c >= 0x2066 && c <= 0x2069);
}

#endif
