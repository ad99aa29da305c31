/* Writing one character as UTF-8. */
#ifndef ACHAR_BASE_UTF8_ENCODE_H
#define ACHAR_BASE_UTF8_ENCODE_H

#include <stddef.h>
#include <stdint.h>

/* Returns how many bytes it wrote: four at most. */
static inline size_t achar_utf8_encode(uint32_t character, char *dst)
{
    static const unsigned char leads[] = {0, 0, 0xC0, 0xE0, 0xF0};
    size_t length = character < 0x80 ? 1 : character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
    for (size_t i = length - 1; i > 0; i--, character >>= 6)
        dst[i] = (char)(0x80 | (character & 0x3F));
    dst[0] = (char)(leads[length] | character);
    return length;
}

#endif
