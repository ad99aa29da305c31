#include "syntax/json/write.h"

#include <string.h>

#include "base/utf8.h"

void achar_json_put_string(achar_buffer *out, const char *text, size_t length)
{
    achar_buffer_put_byte(out, '"');
    size_t pending = 0;
    for (size_t i = 0; i < length;) {
        uint32_t c;
        size_t width = achar_utf8_decode(text + i, length - i, &c);
        if (width && !achar_is_control(c) && c != '"' && c != '\\') {
            i += width;
            continue;
        }
        achar_buffer_put(out, text + pending, i - pending);
        if (c == '"' || c == '\\')
            achar_buffer_printf(out, "\\%c", (char)c);
        else
            achar_buffer_printf(out, "\\u%04x", width ? (unsigned)c : 0xFFFDU);
        pending = i += width ? width : 1;
    }
    achar_buffer_put(out, text + pending, length - pending);
    achar_buffer_put_byte(out, '"');
}

void achar_json_put_text(achar_buffer *out, const char *text)
{
    achar_json_put_string(out, text, strlen(text));
}

/* The writer needs no state: the last byte tells whether a value has just ended. */
static void put_comma(achar_buffer *out)
{
    unsigned char last = out->size ? out->data[out->size - 1] : 0;
    if (last > ' ' && last != '{' && last != '[' && last != ':')
        achar_buffer_put_byte(out, ',');
}

achar_buffer *achar_json_add(achar_buffer *out, const char *key)
{
    put_comma(out);
    if (key) {
        achar_buffer_put_byte(out, '"');
        achar_buffer_put_text(out, key);
        achar_buffer_put_text(out, "\":");
    }
    return out;
}

void achar_json_add_key(achar_buffer *out, achar_text key)
{
    achar_json_put_string(achar_json_add(out, NULL), key.data, key.size);
    achar_buffer_put_byte(out, ':');
}

void achar_json_new_line(achar_buffer *out, size_t indent)
{
    achar_buffer_put_byte(achar_json_add(out, NULL), '\n');
    achar_buffer_fill(out, ' ', indent);
}

void achar_json_begin(achar_buffer *out, const char *key, char bracket)
{
    achar_buffer_put_byte(achar_json_add(out, key), (unsigned char)bracket);
}

void achar_json_end(achar_buffer *out, const char *brackets)
{
    achar_buffer_put_text(out, brackets);
}

void achar_json_add_bool(achar_buffer *out, const char *key, bool value)
{
    achar_buffer_put_text(achar_json_add(out, key), value ? "true" : "false");
}

void achar_json_add_unsigned(achar_buffer *out, const char *key, uint64_t value)
{
    achar_buffer_put_decimal(achar_json_add(out, key), value);
}

void achar_json_add_text(achar_buffer *out, const char *key, const char *text)
{
    if (text)
        achar_json_put_text(achar_json_add(out, key), text);
    else
        achar_buffer_put_text(achar_json_add(out, key), "null");
}

void achar_json_add_raw(achar_buffer *out, const char *key, achar_text value)
{
    achar_buffer_put(achar_json_add(out, key), value.data, value.size);
}

void achar_json_add_unsigned_array(achar_buffer *out, const char *key, const uint64_t *values,
                                   size_t count)
{
    achar_json_begin(out, key, '[');
    for (size_t i = 0; i < count; i++)
        achar_json_add_unsigned(out, NULL, values[i]);
    achar_json_end(out, "]");
}

void achar_json_add_text_array(achar_buffer *out, const char *key, const char *const *texts,
                               size_t count)
{
    achar_json_begin(out, key, '[');
    for (size_t i = 0; i < count; i++)
        achar_json_add_text(out, NULL, texts[i]);
    achar_json_end(out, "]");
}
