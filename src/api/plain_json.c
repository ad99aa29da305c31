/* Writes a pickle's plain value as JSON that loses nothing, or refuses. */
#include <inttypes.h>

#include "api/plain.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "ops/saved_object.h"
#include "syntax/json/write.h"
#include "syntax/pickle/json.h"
#include "syntax/pickle/numpy.h"

enum {
    DEEPEST = 100,
    WIDEST_INTEGER = 64, /* bytes */
    /* Shared references can repeat a value without end, so the JSON may have this many bytes for
     * each of the pickle's, and LEAST_ROOM more. */
    MOST_EXPANSION = 64,
    LEAST_ROOM = 16 << 20,
};

typedef struct formatter {
    achar_buffer *out;
    const char *name;
    size_t depth, most_bytes;
    achar_error *err;
} formatter;

static achar_status put_value(formatter *f, achar_value *value);

static achar_status refuse(const formatter *f, const char *what)
{
    return achar_fail(f->err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                      "'%.200s' %s %s, which is not a plain value", f->name,
                      f->depth > 1 ? "holds" : "is", what);
}

static bool is_unicode(const achar_value *value)
{
    return achar_value_is_text(value) && achar_utf8_is_valid(value->text.data, value->text.size);
}

/* Divides the magnitude by ten until nothing is left. */
static achar_status put_big_integer(formatter *f, achar_text bytes)
{
    unsigned char magnitude[WIDEST_INTEGER];
    size_t size = bytes.size;
    if (size > sizeof magnitude)
        return refuse(f, "an integer of over 512 bits");
    bool negative = bytes.data[size - 1] & 0x80;
    for (size_t i = 0, carry = negative; i < size; i++, carry >>= 8) {
        carry += (unsigned char)(negative ? ~bytes.data[i] : bytes.data[i]);
        magnitude[i] = (unsigned char)carry;
    }
    achar_buffer_put_text(f->out, negative ? "-" : "");
    size_t start = f->out->size;
    while (size) {
        unsigned rest = 0;
        for (size_t i = size; i--; rest %= 10) {
            rest = rest << 8 | magnitude[i];
            magnitude[i] = (unsigned char)(rest / 10);
        }
        achar_buffer_put_byte(f->out, (unsigned char)('0' + rest));
        while (size && !magnitude[size - 1])
            size--;
    }
    achar_reverse(f->out->data, start, f->out->size);
    return ACHAR_OK;
}

static achar_status put_items(formatter *f, const achar_values *items)
{
    achar_status status = ACHAR_OK;
    achar_buffer_put_byte(f->out, '[');
    for (size_t i = 0; i < items->count && status == ACHAR_OK; i++)
        status = put_value(f, items->at[i]);
    achar_json_end(f->out, "]");
    return status;
}

/* Adds to an open object. `pairs` may be NULL. */
static achar_status add_pairs(formatter *f, const achar_values *pairs)
{
    achar_status status = ACHAR_OK;
    for (size_t i = 0; pairs && i < pairs->count && status == ACHAR_OK; i += 2) {
        const achar_value *key = pairs->at[i];
        if (is_unicode(key))
            achar_json_add_key(f->out, key->text);
        else if (key->kind == ACHAR_VALUE_INT)
            achar_buffer_printf(achar_json_add(f->out, NULL), "\"%" PRId64 "\":", key->integer);
        else
            return refuse(f, "a dict with a key that is neither text nor an integer");
        status = put_value(f, pairs->at[i + 1]);
    }
    return status;
}

static achar_status put_pairs(formatter *f, achar_value *mapping, achar_value *more)
{
    achar_buffer_put_byte(f->out, '{');
    achar_status status = add_pairs(f, achar_value_pairs(mapping));
    if (status == ACHAR_OK)
        status = add_pairs(f, achar_value_pairs(more));
    achar_json_end(f->out, "}");
    return status;
}

static achar_status put_numpy_scalar(formatter *f, const achar_value *value)
{
    size_t start = f->out->size;
    (void)achar_json_put_plain(f->out, value);
    achar_text written = {(const char *)f->out->data + start, f->out->size - start};
    bool is_summary = achar_text_starts(written, "\"<");
    return is_summary ? refuse(f, "a NumPy scalar other than a real number") : ACHAR_OK;
}

static achar_status put_call(formatter *f, achar_value *call)
{
    /* Protocol 2 has no other way to write bytes. */
    if (achar_value_is_call_of(call, "_codecs", "encode"))
        return refuse(f, "bytes");
    if (call->object->callable->kind != ACHAR_VALUE_GLOBAL)
        return refuse(f, "an object that stored code rebuilds");
    achar_buffer_put_byte(f->out, '{');
    (void)achar_json_put_plain(f->out, call->object->callable);
    achar_buffer_put_byte(f->out, ':');
    achar_status status = put_items(f, &call->object->arguments->items);
    achar_json_end(f->out, "}");
    return status;
}

static achar_status put_object(formatter *f, achar_value *value)
{
    const achar_object *object = value->object;
    achar_pickled_array array;
    if (achar_value_is_rebuilt(value, "array_scalar") || achar_as_numpy_array(value, &array))
        return put_numpy_scalar(f, value);

    achar_value *state = achar_value_state(value);
    if (achar_value_is_rebuilt(value, ""))
        return refuse(f, "code, or an object that only Python can rebuild");
    if (achar_value_is_mapping(value))
        return put_pairs(f, value, NULL);
    if (object->items.count || achar_value_is_call_of(value, "collections", "deque"))
        return put_items(f, &object->items);
    if (achar_value_is(state, ACHAR_VALUE_DICT))
        return put_pairs(f, state, NULL);
    achar_value *attributes = achar_value_item(state, 0), *slots = achar_value_item(state, 1);
    if (achar_value_is(slots, ACHAR_VALUE_DICT) && state->items.count == 2 &&
        (attributes->kind == ACHAR_VALUE_DICT || attributes->kind == ACHAR_VALUE_NONE))
        return put_pairs(f, attributes, slots);
    if (state || object->keywords)
        return refuse(f, "an object with a state of its own kind");
    if (object->making == ACHAR_MADE_BY_CALL)
        return put_call(f, value);
    /* A named tuple, or else an instance without attributes. */
    return object->arguments->items.count ? put_items(f, &object->arguments->items)
                                          : put_pairs(f, NULL, NULL);
}

static achar_status put_by_kind(formatter *f, achar_value *value)
{
    if (achar_value_is_tensor(value))
        return refuse(f, "a tensor");
    switch (value->kind) {
    case ACHAR_VALUE_NONE:
    case ACHAR_VALUE_BOOL:
    case ACHAR_VALUE_INT:
    case ACHAR_VALUE_FLOAT:
    case ACHAR_VALUE_GLOBAL:
        (void)achar_json_put_plain(f->out, value);
        return ACHAR_OK;
    case ACHAR_VALUE_BIG_INT:
        return put_big_integer(f, value->text);
    case ACHAR_VALUE_DECIMAL_INT:
        if (achar_text_starts(value->text, "0") || achar_text_starts(value->text, "-0"))
            return refuse(f, "an integer with leading zeros");
        achar_buffer_put(f->out, value->text.data, value->text.size);
        return ACHAR_OK;
    case ACHAR_VALUE_STR:
    case ACHAR_VALUE_OLD_STR:
        if (!is_unicode(value))
            return refuse(f, "text that UTF-8 cannot encode");
        achar_json_put_string(f->out, value->text.data, value->text.size);
        return ACHAR_OK;
    case ACHAR_VALUE_TUPLE:
    case ACHAR_VALUE_LIST:
    case ACHAR_VALUE_SET:
    case ACHAR_VALUE_FROZENSET:
        return put_items(f, &value->items);
    case ACHAR_VALUE_DICT:
        return put_pairs(f, value, NULL);
    case ACHAR_VALUE_OBJECT:
        return put_object(f, value);
    default:
        return refuse(f, "bytes or a reference");
    }
}

static achar_status put_value(formatter *f, achar_value *value)
{
    if (achar_json_add(f->out, NULL)->failed)
        return achar_fail_memory(f->err);
    if (f->depth > DEEPEST)
        return achar_fail(f->err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                          "'%.200s' holds a cycle, or nests past the limit of %d levels", f->name,
                          DEEPEST);
    if (f->out->size > f->most_bytes)
        return achar_fail(f->err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                          "the shared references in '%.200s' expand past the limit of %zu bytes",
                          f->name, f->most_bytes);
    achar_value *contents = achar_plain_contents(value);
    f->depth++;
    achar_status status = put_by_kind(f, contents ? contents : value);
    f->depth--;
    return status;
}

achar_status achar_plain_put_json(achar_buffer *out, const achar_pickle *pickle, achar_value *value,
                                  const char *name, achar_error *err)
{
    formatter f = {.out = out,
                   .name = name,
                   .most_bytes = LEAST_ROOM + MOST_EXPANSION * pickle->size,
                   .err = err};
    achar_status status = put_value(&f, value);
    return status == ACHAR_OK && out->failed ? achar_fail_memory(err) : status;
}
