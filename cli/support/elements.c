#include "support/elements.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/cursor.h"
#include "base/utf8.h"
#include "syntax/json/write.h"
#include "syntax/pickle/json.h"

enum {
    MOST_BYTES = 256 /* shown of a non-numeric element */
};

void cli_put_real(achar_buffer *out, double number, bool json)
{
    if (json)
        achar_json_put_real(out, number);
    else
        achar_buffer_printf(out, "%.7g", isnan(number) ? NAN : number);
}

void cli_put_integer(achar_buffer *out, achar_integer integer)
{
    achar_buffer_printf(out, "%s%" PRIu64, integer.negative ? "-" : "", integer.magnitude);
}

/* NumPy pads strings with zeros. `width` is 1 for bytes, and 4 for text, which is UTF-32. */
static void put_string(achar_buffer *out, const achar_dtype *dtype, const unsigned char *element,
                       size_t width)
{
    char text[MOST_BYTES];
    size_t size = 0, length = 0;
    for (size_t i = 0; i < achar_min(dtype->size, MOST_BYTES); i += width) {
        uint32_t character = (uint32_t)achar_load_le(element + i, width);
        if (width == 1)
            text[size++] = (char)character;
        else
            size += achar_utf8_encode(
                (uint32_t)achar_min(dtype->big_endian ? __builtin_bswap32(character) : character,
                                    0x10FFFF),
                text + size);
        length = character ? size : length;
    }
    achar_json_put_string(out, text, length);
}

static void put_other(achar_buffer *out, const achar_dtype *dtype, const unsigned char *element)
{
    if (strncmp(dtype->name, "bytes", strlen("bytes")) == 0) {
        put_string(out, dtype, element, 1);
    } else if (strncmp(dtype->name, "str", strlen("str")) == 0) {
        put_string(out, dtype, element, sizeof(uint32_t));
    } else {
        achar_buffer_put_byte(out, '"');
        for (size_t i = 0; i < achar_min(dtype->size, MOST_BYTES); i++)
            achar_buffer_printf(out, "%02x", element[i]);
        achar_buffer_put_byte(out, '"');
    }
}

void cli_put_element(achar_buffer *out, const achar_dtype *dtype, const unsigned char *element,
                     bool json)
{
    double parts[2];
    if (!achar_numbers_per_element(dtype)) {
        put_other(out, dtype, element);
    } else if (dtype->type == ACHAR_BOOL) {
        achar_buffer_put_text(out, *element ? "true" : "false");
    } else if (achar_dtype_is_integral(dtype)) {
        cli_put_integer(out, achar_to_integer(dtype, element));
    } else if (dtype->category == ACHAR_CATEGORY_COMPLEX) {
        achar_to_doubles(dtype, element, 1, parts);
        achar_buffer_put_text(out, json ? "[" : "");
        cli_put_real(out, parts[0], json);
        achar_buffer_put_text(out, json ? "," : signbit(parts[1]) && !isnan(parts[1]) ? "" : "+");
        cli_put_real(out, parts[1], json);
        achar_buffer_put_text(out, json ? "]" : "j");
    } else {
        achar_to_doubles(dtype, element, 1, parts);
        cli_put_real(out, parts[0], json);
    }
}
