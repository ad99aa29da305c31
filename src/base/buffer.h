/* A growable run of bytes. Start from {0}. After one failed allocation a buffer stays failed and
 * ignores what it is given, so a writer appends freely and checks `failed` once. */
#ifndef ACHAR_BASE_BUFFER_H
#define ACHAR_BASE_BUFFER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct achar_buffer {
    unsigned char *data;
    size_t size;
    size_t capacity;
    bool failed;
} achar_buffer;

/* Adds `size` bytes for the caller to fill and returns their start, or NULL on failure. */
unsigned char *achar_buffer_extend(achar_buffer *buffer, size_t size);

void achar_buffer_put(achar_buffer *buffer, const void *bytes, size_t size);
void achar_buffer_put_byte(achar_buffer *buffer, unsigned char byte);
void achar_buffer_put_text(achar_buffer *buffer, const char *text); /* without its NUL */
void achar_buffer_put_le(achar_buffer *buffer, uint64_t value, size_t width);
void achar_buffer_put_decimal(achar_buffer *buffer, uint64_t value);
void achar_buffer_fill(achar_buffer *buffer, unsigned char byte, size_t count);
__attribute__((format(printf, 2, 3))) void achar_buffer_printf(achar_buffer *buffer,
                                                               const char *format, ...);

/* Returns the contents with a NUL that `size` does not count, or NULL if the buffer has failed. */
const char *achar_buffer_text(achar_buffer *buffer);

void achar_buffer_free(achar_buffer *buffer);

#endif
