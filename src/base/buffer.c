#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/cursor.h"
#include "base/memory.h"

unsigned char *achar_buffer_extend(achar_buffer *buffer, size_t size)
{
    if (buffer->failed)
        return NULL;
    if (!buffer->data || size > buffer->capacity - buffer->size) {
        size_t needed;
        unsigned char *grown = achar_add(buffer->size, size, &needed)
                                   ? achar_grow(buffer->data, &buffer->capacity, needed, 1)
                                   : NULL;
        if (!grown) {
            buffer->failed = true;
            return NULL;
        }
        buffer->data = grown;
    }
    buffer->size += size;
    return buffer->data + buffer->size - size;
}

void achar_buffer_put(achar_buffer *buffer, const void *bytes, size_t size)
{
    unsigned char *room = achar_buffer_extend(buffer, size);
    if (room && size)
        memcpy(room, bytes, size);
}

void achar_buffer_put_byte(achar_buffer *buffer, unsigned char byte)
{
    achar_buffer_put(buffer, &byte, 1);
}

void achar_buffer_put_text(achar_buffer *buffer, const char *text)
{
    achar_buffer_put(buffer, text, strlen(text));
}

void achar_buffer_put_le(achar_buffer *buffer, uint64_t value, size_t width)
{
    unsigned char *room = achar_buffer_extend(buffer, width);
    if (room)
        achar_store_le(room, value, width);
}

void achar_buffer_put_decimal(achar_buffer *buffer, uint64_t value)
{
    char digits[20];
    size_t start = sizeof digits;
    do
        digits[--start] = (char)('0' + value % 10);
    while (value /= 10);
    achar_buffer_put(buffer, digits + start, sizeof digits - start);
}

void achar_buffer_fill(achar_buffer *buffer, unsigned char byte, size_t count)
{
    unsigned char *room = achar_buffer_extend(buffer, count);
    if (room)
        memset(room, byte, count);
}

void achar_buffer_printf(achar_buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0)
        buffer->failed = true;
    unsigned char *room = achar_buffer_extend(buffer, (size_t)length + 1);
    if (!room)
        return;
    va_start(arguments, format);
    (void)vsnprintf((char *)room, (size_t)length + 1, format, arguments);
    va_end(arguments);
    buffer->size--;
}

const char *achar_buffer_text(achar_buffer *buffer)
{
    achar_buffer_put_byte(buffer, 0);
    if (buffer->failed)
        return NULL;
    buffer->size--;
    return (const char *)buffer->data;
}

void achar_buffer_free(achar_buffer *buffer)
{
    achar_free(buffer->data);
    *buffer = (achar_buffer){0};
}
