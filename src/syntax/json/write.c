#include "syntax/json/write.h"

#include <string.h>

#include "base/checked.h"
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

void achar_json_put_unsigned_array(achar_buffer *out, const uint64_t *values, size_t count)
{
    achar_buffer_put_byte(out, '[');
    for (size_t i = 0; i < count; i++) {
        if (i)
            achar_buffer_put_byte(out, ',');
        achar_buffer_put_decimal(out, values[i]);
    }
    achar_buffer_put_byte(out, ']');
}

void achar_json_put_signed_array(achar_buffer *out, const int64_t *values, size_t count)
{
    achar_buffer_put_byte(out, '[');
    for (size_t i = 0; i < count; i++) {
        if (i)
            achar_buffer_put_byte(out, ',');
        if (values[i] < 0)
            achar_buffer_put_byte(out, '-');
        achar_buffer_put_decimal(out, achar_magnitude(values[i]));
    }
    achar_buffer_put_byte(out, ']');
}
