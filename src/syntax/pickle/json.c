#include "syntax/pickle/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/checked.h"
#include "syntax/decimal.h"
#include "syntax/json/write.h"
#include "syntax/pickle/numpy.h"
#include "tensor/numbers.h"

enum {
    LONGEST_TEXT = 1000,
    LONGEST_SEQUENCE = 32,
};

void achar_json_put_real(achar_buffer *out, double number)
{
    if (!isfinite(number)) {
        achar_json_put_text(out, isnan(number) ? "nan" : number > 0 ? "inf" : "-inf");
        return;
    }
    char digits[ACHAR_DECIMAL_SIZE];
    achar_format_double(digits, number);
    achar_buffer_printf(out, "%s%s", digits, strpbrk(digits, ".e") ? "" : ".0");
}

static int shown(achar_text text)
{
    return (int)achar_min(text.size, LONGEST_TEXT);
}

static void put_as_string(achar_buffer *out, achar_buffer *words)
{
    out->failed |= words->failed;
    achar_json_put_string(out, (const char *)words->data, words->failed ? 0 : words->size);
    achar_buffer_free(words);
}

static void put_global(achar_buffer *words, const achar_global *global)
{
    achar_buffer_printf(words, "%.*s.%.*s", shown(global->module), global->module.data,
                        shown(global->name), global->name.data);
}

static void put_atom(achar_buffer *out, const achar_value *value)
{
    achar_buffer words = {0};
    switch (value->kind) {
    case ACHAR_VALUE_NONE:
        achar_buffer_put_text(out, "null");
        return;
    case ACHAR_VALUE_BOOL:
        achar_buffer_put_text(out, value->integer ? "true" : "false");
        return;
    case ACHAR_VALUE_INT:
        achar_buffer_printf(out, "%" PRId64, value->integer);
        return;
    case ACHAR_VALUE_FLOAT:
        achar_json_put_real(out, value->real);
        return;
    case ACHAR_VALUE_STR:
    case ACHAR_VALUE_OLD_STR:
        achar_buffer_put(&words, value->text.data, (size_t)shown(value->text));
        achar_buffer_put_text(&words, value->text.size > LONGEST_TEXT ? "..." : "");
        break;
    case ACHAR_VALUE_BYTES:
    case ACHAR_VALUE_BYTEARRAY:
        achar_buffer_printf(&words, "<%zu bytes>", value->text.size);
        break;
    case ACHAR_VALUE_BIG_INT:
    case ACHAR_VALUE_DECIMAL_INT:
        achar_buffer_put_text(&words, "<a large integer>");
        break;
    case ACHAR_VALUE_GLOBAL:
        put_global(&words, value->global);
        break;
    default:
        achar_buffer_put_text(&words, "<a reference>");
    }
    put_as_string(out, &words);
}

static bool put_number(achar_buffer *out, const achar_dtype *dtype, achar_text bytes)
{
    if (achar_numbers_per_element(dtype) != 1 || dtype->big_endian || bytes.size != dtype->size)
        return false;
    if (achar_dtype_is_integral(dtype)) {
        achar_integer integer = achar_to_integer(dtype, bytes.data);
        if (dtype->type == ACHAR_BOOL)
            achar_buffer_put_text(out, integer.magnitude ? "true" : "false");
        else
            achar_buffer_printf(out, "%s%" PRIu64, integer.negative ? "-" : "", integer.magnitude);
    } else {
        double number;
        achar_to_doubles(dtype, bytes.data, 1, &number);
        achar_json_put_real(out, number);
    }
    return true;
}

/* NumPy pickles a scalar with a dtype, and achar with the dtype's code. */
static bool put_numpy_scalar(achar_buffer *out, const achar_value *value)
{
    achar_pickled_array scalar;
    const achar_value *code = achar_value_argument(value, 0);
    if (achar_value_is_call_of(value, "achar._rebuild", "array_scalar"))
        scalar = (achar_pickled_array){.data = achar_value_argument(value, 1)};
    else if (achar_as_numpy_array(value, &scalar) && !scalar.shape)
        code = achar_value_argument(scalar.dtype, 0);
    else
        return false;

    achar_arena arena = {0};
    const achar_dtype *dtype = NULL;
    achar_text bytes;
    bool known = achar_value_is_text(code) && code->text.size <= 4 && scalar.data &&
                 scalar.data->kind >= ACHAR_VALUE_STR && scalar.data->kind <= ACHAR_VALUE_BYTES &&
                 scalar.data->text.size <= 2 * ACHAR_WIDEST_NUMBER;
    if (known) {
        const achar_value *order = achar_value_item(achar_value_state(scalar.dtype), 1);
        char descr[16];
        int size = snprintf(
            descr, sizeof descr, "'%.*s%.*s'", achar_value_is_text(order) && order->text.size,
            achar_value_is_text(order) ? order->text.data : "", shown(code->text), code->text.data);
        known =
            achar_dtype_from_descr(&dtype, &arena, descr, (size_t)size, NULL, NULL) == ACHAR_OK &&
            achar_pickled_bytes(scalar.data, &arena, &bytes, NULL) == ACHAR_OK;
    }
    if (!known || !put_number(out, dtype, bytes))
        achar_json_put_text(out, "<a NumPy scalar>");
    achar_arena_free(&arena);
    return true;
}

/* Formats a call on atoms, such as torch.device("cpu"). */
static bool put_call(achar_buffer *out, const achar_object *call)
{
    const achar_values *arguments = &call->arguments->items;
    if (call->callable->kind != ACHAR_VALUE_GLOBAL || call->keywords || call->items.count ||
        call->pairs.count || call->states.count || call->effects.count ||
        arguments->count > LONGEST_SEQUENCE)
        return false;
    for (size_t i = 0; i < arguments->count; i++)
        if (!achar_value_is_atom(arguments->at[i]))
            return false;
    achar_buffer words = {0};
    put_global(&words, call->callable->global);
    achar_buffer_put_byte(&words, '(');
    for (size_t i = 0; i < arguments->count; i++) {
        achar_buffer_put_text(&words, i ? ", " : "");
        put_atom(&words, arguments->at[i]);
    }
    achar_buffer_put_byte(&words, ')');
    put_as_string(out, &words);
    return true;
}

static bool put_sequence(achar_buffer *out, const achar_values *items)
{
    if (items->count > LONGEST_SEQUENCE) {
        achar_buffer_printf(out, "\"<%" PRIu32 " items>\"", items->count);
        return true;
    }
    size_t start = out->size;
    achar_buffer_put_byte(out, '[');
    for (size_t i = 0; i < items->count; i++) {
        achar_buffer_put_text(out, i ? ", " : "");
        if (achar_value_is_atom(items->at[i])) {
            put_atom(out, items->at[i]);
        } else if (!put_numpy_scalar(out, items->at[i])) {
            out->size = start;
            return false;
        }
    }
    achar_buffer_put_byte(out, ']');
    return true;
}

bool achar_json_put_plain(achar_buffer *out, const achar_value *value)
{
    if (achar_value_is_atom(value))
        put_atom(out, value);
    else if (achar_value_is_call_of(value, "_codecs", "encode"))
        achar_json_put_text(out, "<bytes>");
    else if (achar_value_is_global(achar_value_argument(value, 0), "numpy", "ndarray"))
        achar_json_put_text(out, "<a NumPy array>");
    else if (value->kind == ACHAR_VALUE_OBJECT)
        return put_numpy_scalar(out, value) || put_call(out, value->object);
    else
        return value->kind != ACHAR_VALUE_DICT && value->kind != ACHAR_VALUE_PERSISTENT &&
               put_sequence(out, &value->items);
    return true;
}
