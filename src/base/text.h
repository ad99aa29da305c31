/* Borrowed runs of text and of bytes. */
#ifndef ACHAR_BASE_TEXT_H
#define ACHAR_BASE_TEXT_H

#include <stdbool.h>
#include <string.h>

typedef struct achar_bytes {
    const void *data;
    size_t size;
} achar_bytes;

/* Borrowed, and not followed by a NUL. */
typedef struct achar_text {
    const char *data;
    size_t size;
} achar_text;

static inline achar_text achar_text_over(const char *text)
{
    return (achar_text){text, strlen(text)};
}

static inline bool achar_text_is(achar_text text, const char *word)
{
    return text.size == strlen(word) && (!text.size || !memcmp(text.data, word, text.size));
}

static inline bool achar_text_starts(achar_text text, const char *start)
{
    size_t size = strlen(start);
    return text.size >= size && (!size || !memcmp(text.data, start, size));
}

static inline bool achar_ends_with(const char *text, const char *ending)
{
    size_t length = strlen(text), size = strlen(ending);
    return length >= size && memcmp(text + length - size, ending, size) == 0;
}

#endif
