/* Reads little-endian fields from untrusted bytes. After one overrun a cursor stays failed and
 * yields zeros, so a parser reads a whole record and then checks `failed` once. */
#ifndef ACHAR_BASE_CURSOR_H
#define ACHAR_BASE_CURSOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct achar_cursor {
    const unsigned char *data;
    size_t size;
    size_t position;
    bool failed;
} achar_cursor;

static inline uint64_t achar_load_le(const void *bytes, size_t width)
{
    uint64_t value = 0;
    for (size_t i = 0; i < width; i++)
        value |= (uint64_t)((const unsigned char *)bytes)[i] << (8 * i);
    return value;
}

static inline void achar_store_le(void *bytes, uint64_t value, size_t width)
{
    for (size_t i = 0; i < width; i++)
        ((unsigned char *)bytes)[i] = (unsigned char)(value >> (8 * i));
}

static inline achar_cursor achar_cursor_over(const void *data, size_t size)
{
    return (achar_cursor){.data = data, .size = size};
}

static inline size_t achar_cursor_left(const achar_cursor *cursor)
{
    return cursor->failed ? 0 : cursor->size - cursor->position;
}

/* Steps over `size` bytes and returns their start, or NULL if there are not that many. */
static inline const unsigned char *achar_cursor_take(achar_cursor *cursor, uint64_t size)
{
    if (cursor->failed || size > cursor->size - cursor->position) {
        cursor->failed = true;
        return NULL;
    }
    const unsigned char *start = cursor->data + cursor->position;
    cursor->position += (size_t)size;
    return start;
}

static inline uint64_t achar_cursor_le(achar_cursor *cursor, size_t width)
{
    const unsigned char *bytes = achar_cursor_take(cursor, width);
    return bytes ? achar_load_le(bytes, width) : 0;
}

static inline uint16_t achar_cursor_u16(achar_cursor *cursor)
{
    return (uint16_t)achar_cursor_le(cursor, 2);
}

static inline uint32_t achar_cursor_u32(achar_cursor *cursor)
{
    return (uint32_t)achar_cursor_le(cursor, 4);
}

static inline uint64_t achar_cursor_u64(achar_cursor *cursor)
{
    return achar_cursor_le(cursor, 8);
}

#endif
