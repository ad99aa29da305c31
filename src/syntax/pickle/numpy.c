#include "syntax/pickle/numpy.h"

#include <inttypes.h>

#include "base/cursor.h"
#include "base/error.h"
#include "base/utf8.h"
#include "syntax/limits.h"

enum {
    DEEPEST_RECORD = 32,
    LONGEST_KEY = 4096,
    HOLDS_REFERENCES = 1, /* among a dtype's flags */
};

/* The positions in a dtype's state. */
enum {
    BYTE_ORDER_AT = 1,
    SUBARRAY_AT,
    NAMES_AT,
    FIELDS_AT,
    SIZE_AT,
    FLAGS_AT = 7,
    METADATA_AT,
};

static bool is_multiarray_call(const achar_value *value, const char *name)
{
    return achar_value_is_call_of(value, "numpy._core.multiarray", name) ||
           achar_value_is_call_of(value, "numpy.core.multiarray", name);
}

const achar_value *achar_pickled_data(const achar_value *value)
{
    const achar_value *first = achar_value_argument(value, 0);
    const achar_value *encoding = achar_value_argument(value, 1);
    bool is_bytearray = achar_value_is_builtin_call(value, "bytearray");
    if (achar_value_is_call_of(value, "_codecs", "encode") || (is_bytearray && encoding)) {
        bool latin =
            achar_value_is_string(encoding, "latin1") || achar_value_is_string(encoding, "latin-1");
        return latin && achar_value_is(first, ACHAR_VALUE_STR) ? first : NULL;
    }
    if ((is_bytearray || achar_value_is_builtin_call(value, "bytes")) && !first)
        return value->object->arguments;
    if (is_bytearray)
        return achar_value_is_builtin_call(first, "bytearray") ? NULL : achar_pickled_data(first);
    bool plain = value && value->kind >= ACHAR_VALUE_OLD_STR && value->kind <= ACHAR_VALUE_RANGE;
    return plain ? value : NULL;
}

bool achar_is_jax_array(const achar_value *value)
{
    return achar_value_is_call_of(value, "jax._src.array", "_reconstruct_array") ||
           achar_value_is_call_of(value, "jax._src.device_array", "reconstruct_device_array");
}

bool achar_is_masked_array(const achar_value *value)
{
    return achar_value_is_call_of(value, "numpy.ma.core", "_mareconstruct") ||
           achar_value_is_call_of(value, "numpy.ma", "_mareconstruct");
}

achar_value *achar_numpy_array_state(const achar_value *value)
{
    if (achar_is_jax_array(value) || achar_value_is_call_of(value, "dill._dill", "_create_array"))
        return achar_value_argument(value, 2);
    if (!is_multiarray_call(value, "_reconstruct") && !achar_is_masked_array(value))
        return NULL;
    /* A subclass with attributes appends them to NumPy's state, or pairs them with it. */
    achar_value *state = achar_value_state(value), *first = achar_value_item(state, 0);
    return achar_value_is(first, ACHAR_VALUE_TUPLE) ? first : state;
}

bool achar_as_numpy_array(const achar_value *value, achar_pickled_array *array)
{
    if (is_multiarray_call(value, "scalar")) {
        *array = (achar_pickled_array){.dtype = achar_value_argument(value, 0),
                                       .data = achar_pickled_data(achar_value_argument(value, 1))};
        return array->data != NULL;
    }
    const achar_value *state = achar_numpy_array_state(value);
    if (state) {
        *array = (achar_pickled_array){
            .shape = achar_value_item(state, 1),
            .dtype = achar_value_item(state, 2),
            .fortran = achar_value_is_true(achar_value_item(state, 3)),
            .data = achar_pickled_data(achar_value_item(state, 4)),
        };
    } else if (achar_value_is_call_of(value, "numpy._core.numeric", "_frombuffer") ||
               achar_value_is_call_of(value, "numpy.core.numeric", "_frombuffer")) {
        const achar_value *order = achar_value_argument(value, 4);
        *array = (achar_pickled_array){
            .data = achar_pickled_data(achar_value_argument(value, 0)),
            .dtype = achar_value_argument(value, 1),
            .shape = achar_value_argument(value, 2),
            .fortran = achar_value_is_string(achar_value_argument(value, 3), "F"),
            .order = achar_value_is(order, ACHAR_VALUE_TUPLE) ? order : NULL,
        };
    } else {
        return false;
    }
    return array->data && achar_value_is(array->shape, ACHAR_VALUE_TUPLE);
}

achar_status achar_pickled_layout(const achar_pickled_array *array, achar_arena *arena,
                                  achar_view *view, achar_error *err)
{
    size_t ndim = array->shape->items.count;
    if (ndim > ACHAR_MAX_DIMS)
        return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                          "it has %zu dimensions, past the limit of %d", ndim, ACHAR_MAX_DIMS);
    uint64_t *shape = achar_arena_array(arena, ndim, sizeof *shape), placed = 0;
    int64_t *strides = achar_arena_array(arena, ndim, sizeof *strides);
    if (!shape || !strides)
        return achar_fail_memory(err);
    uint8_t order[ACHAR_MAX_DIMS];
    bool valid = true;
    /* If the pickle gives an order of the axes, it lists the sizes in that order too. */
    for (size_t i = 0; i < ndim && valid; i++) {
        const achar_value *size = array->shape->items.at[i];
        const achar_value *moved = achar_value_item(array->order, i);
        uint64_t axis = achar_value_is(moved, ACHAR_VALUE_INT) ? (uint64_t)moved->integer : i;
        valid = size->kind == ACHAR_VALUE_INT && size->integer >= 0 && axis < ndim &&
                !(placed >> axis & 1);
        if (valid) {
            placed |= (uint64_t)1 << axis;
            order[i] = (uint8_t)axis;
            shape[axis] = (uint64_t)size->integer;
        }
    }
    view->ndim = ndim;
    view->shape = shape;
    view->strides = strides;
    if (!valid || !achar_dense_strides(view, array->order ? order : NULL, array->fortran, strides))
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET, "its shape is malformed");
    return ACHAR_OK;
}

achar_status achar_pickled_bytes(const achar_value *data, achar_arena *arena, achar_text *bytes,
                                 achar_error *err)
{
    if (data->kind != ACHAR_VALUE_STR) {
        *bytes = data->kind == ACHAR_VALUE_TUPLE ? achar_text_over("") : data->text;
        return ACHAR_OK;
    }
    char *decoded = achar_arena_array(arena, data->text.size, 1);
    if (!decoded)
        return achar_fail_memory(err);
    size_t size = 0;
    for (size_t at = 0; at < data->text.size;) {
        uint32_t character;
        size_t width = achar_utf8_decode(data->text.data + at, data->text.size - at, &character);
        if (!width || character > UINT8_MAX)
            return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET, "its bytes are not Latin-1");
        decoded[size++] = (char)character;
        at += width;
    }
    *bytes = (achar_text){decoded, size};
    return ACHAR_OK;
}

static void put_characters(achar_buffer *name, achar_text utf32)
{
    for (size_t at = 0; at + 4 <= utf32.size; at += 4) {
        char encoded[4];
        uint32_t character = (uint32_t)achar_load_le(utf32.data + at, 4);
        if (character || utf32.size > 4) /* An empty string is stored as one NUL. */
            achar_buffer_put(name, encoded, achar_utf8_encode(character, encoded));
    }
}

static void put_integer(achar_buffer *name, achar_text bytes, bool is_signed)
{
    uint64_t bits = achar_load_le(bytes.data, bytes.size), sign = UINT64_C(1)
                                                                  << (8 * bytes.size - 1);
    bool is_negative = is_signed && bits & sign;
    achar_buffer_printf(name, "%s%" PRIu64, is_negative ? "-" : "",
                        is_negative ? 2 * sign - bits : bits);
}

bool achar_put_numpy_key(achar_buffer *name, const achar_value *key)
{
    achar_pickled_array scalar;
    if (!achar_as_numpy_array(key, &scalar) || scalar.shape ||
        scalar.data->kind > ACHAR_VALUE_BYTES || scalar.data->text.size > LONGEST_KEY)
        return false;
    const achar_value *code = achar_value_argument(scalar.dtype, 0);
    const achar_value *order = achar_value_item(achar_value_state(scalar.dtype), BYTE_ORDER_AT);
    if (!achar_value_is_text(code) || !code->text.size || achar_value_is_string(order, ">"))
        return false;
    char kind = code->text.data[0];
    achar_arena arena = {0};
    achar_text bytes;
    bool known = (kind == 'U' || kind == 'i' || kind == 'u') &&
                 achar_pickled_bytes(scalar.data, &arena, &bytes, NULL) == ACHAR_OK &&
                 (kind == 'U' || (bytes.size && bytes.size <= 8));
    if (known && kind == 'U')
        put_characters(name, bytes);
    else if (known)
        put_integer(name, bytes, kind == 'i');
    achar_arena_free(&arena);
    return known;
}

/* These format a dtype as the descr of an NPY header. Each returns false if it is malformed. */

static bool put_escaped(achar_buffer *out, const achar_value *value)
{
    if (!value || value->kind < ACHAR_VALUE_STR || value->kind > ACHAR_VALUE_BYTES)
        return false;
    for (size_t i = 0; i < value->text.size; i++) {
        unsigned char byte = (unsigned char)value->text.data[i];
        if (byte < ' ' || byte == '\'' || byte == '\\')
            achar_buffer_printf(out, "\\x%02x", byte);
        else
            achar_buffer_put_byte(out, byte);
    }
    return out->size <= ACHAR_LIMIT_NPY_HEADER;
}

static bool put_simple(achar_buffer *out, const achar_value *dtype, const achar_value *state)
{
    achar_buffer_put_byte(out, '\'');
    if (!put_escaped(out, achar_value_item(state, BYTE_ORDER_AT)) ||
        !put_escaped(out, achar_value_argument(dtype, 0)))
        return false;
    const achar_value *time = achar_value_item(achar_value_item(state, METADATA_AT), 1);
    const achar_value *unit = achar_pickled_data(achar_value_item(time, 0));
    const achar_value *multiple = achar_value_item(time, 1);
    if (unit && unit->kind < ACHAR_VALUE_RANGE && !achar_text_is(unit->text, "generic")) {
        achar_buffer_put_byte(out, '[');
        if (achar_value_is(multiple, ACHAR_VALUE_INT) && multiple->integer != 1)
            achar_buffer_printf(out, "%" PRId64, multiple->integer);
        if (!put_escaped(out, unit))
            return false;
        achar_buffer_put_byte(out, ']');
    }
    achar_buffer_put_byte(out, '\'');
    return true;
}

static bool put_descr(achar_buffer *out, const achar_value *dtype, unsigned depth);

int64_t achar_pickled_item_size(const achar_value *dtype)
{
    const achar_value *size = achar_value_item(achar_value_state(dtype), SIZE_AT);
    if (achar_value_is(size, ACHAR_VALUE_INT) && size->integer >= 0)
        return size->integer;
    /* A number's size is in its code, such as "f8". */
    const achar_value *code = achar_value_argument(dtype, 0);
    int64_t digits = 0;
    for (size_t i = 1; achar_value_is_text(code) && i < code->text.size && i < 3; i++)
        digits = digits * 10 + (code->text.data[i] & 0xF);
    return digits;
}

static bool put_padding(achar_buffer *out, int64_t end, const achar_value *next)
{
    if (!achar_value_is(next, ACHAR_VALUE_INT) || next->integer < end)
        return false;
    if (next->integer > end)
        achar_buffer_printf(out, "('', '|V%" PRId64 "'), ", next->integer - end);
    return true;
}

static bool put_field(achar_buffer *out, const achar_value *name, const achar_value *dtype,
                      unsigned depth)
{
    const achar_value *subarray = achar_value_item(achar_value_state(dtype), SUBARRAY_AT);
    const achar_value *element = achar_value_item(subarray, 0);
    achar_buffer_put_text(out, "('");
    if (!put_escaped(out, name))
        return false;
    achar_buffer_put_text(out, "', ");
    if (!put_descr(out, element ? element : dtype, depth + 1))
        return false;
    if (element) {
        const achar_value *shape = achar_value_item(subarray, 1), *size;
        achar_buffer_put_text(out, ", (");
        for (size_t i = 0; achar_value_is(size = achar_value_item(shape, i), ACHAR_VALUE_INT); i++)
            achar_buffer_printf(out, "%" PRId64 ",", size->integer);
        achar_buffer_put_byte(out, ')');
    }
    achar_buffer_put_text(out, "), ");
    return true;
}

static bool put_record(achar_buffer *out, const achar_value *state, unsigned depth)
{
    const achar_values *fields = achar_value_pairs(achar_value_item(state, FIELDS_AT));
    const achar_value *names = achar_value_item(state, NAMES_AT), *name;
    int64_t end = 0;
    size_t at = 0;
    achar_buffer_put_byte(out, '[');
    for (size_t i = 0; (name = achar_value_item(names, i)); i++) {
        /* The fields come in the order of the names, perhaps with their titles in between. */
        while (fields && at < fields->count && fields->at[at] != name)
            at += 2;
        if (!fields || at == fields->count)
            return false;
        const achar_value *dtype = achar_value_item(fields->at[at + 1], 0);
        const achar_value *offset = achar_value_item(fields->at[at + 1], 1);
        if (!put_padding(out, end, offset) || !put_field(out, name, dtype, depth) ||
            __builtin_add_overflow(offset->integer, achar_pickled_item_size(dtype), &end))
            return false;
    }
    bool valid = put_padding(out, end, achar_value_item(state, SIZE_AT));
    achar_buffer_put_byte(out, ']');
    return valid;
}

/* A type of another library, such as ml_dtypes.bfloat16, is given by its class. */
static bool put_foreign(achar_buffer *out, const achar_global *class, int64_t size)
{
    achar_buffer_put_text(out, "[('");
    bool fits = put_escaped(out, &(achar_value){.kind = ACHAR_VALUE_STR, .text = class->name});
    achar_buffer_printf(out, "', '|V%" PRId64 "')]", size);
    return fits;
}

static bool put_descr(achar_buffer *out, const achar_value *dtype, unsigned depth)
{
    const achar_value *state = achar_value_state(dtype);
    if (!achar_value_is_call_of(dtype, "numpy", "dtype") || depth > DEEPEST_RECORD || out->failed)
        return false;
    if (achar_value_is(achar_value_item(state, NAMES_AT), ACHAR_VALUE_TUPLE))
        return put_record(out, state, depth);
    const achar_value *code = achar_value_argument(dtype, 0);
    return achar_value_is(code, ACHAR_VALUE_GLOBAL)
               ? put_foreign(out, code->global, achar_pickled_item_size(dtype))
               : put_simple(out, dtype, state);
}

achar_status achar_pickled_dtype(const achar_value *value, achar_arena *arena,
                                 const achar_dtype **dtype, achar_error *err)
{
    achar_buffer descr = {0};
    bool valid = put_descr(&descr, value, 0);
    achar_status status;
    if (descr.failed)
        status = achar_fail_memory(err);
    else if (!valid)
        status = achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                            "its dtype is not one that an NPY header can describe");
    else
        status = achar_dtype_from_descr(dtype, arena, (char *)descr.data, descr.size, NULL, err);
    achar_buffer_free(&descr);
    return status;
}

bool achar_pickled_dtype_has_objects(const achar_value *dtype)
{
    const achar_value *code = achar_value_argument(dtype, 0);
    const achar_value *flags = achar_value_item(achar_value_state(dtype), FLAGS_AT);
    /* StringDType is made by another call. */
    return !achar_value_is_call_of(dtype, "numpy", "dtype") ||
           (achar_value_is_text(code) && code->text.size && code->text.data[0] == 'O') ||
           (achar_value_is(flags, ACHAR_VALUE_INT) && flags->integer & HOLDS_REFERENCES);
}

bool achar_pickled_dtype_is_simple(const achar_value *dtype)
{
    const achar_value *state = achar_value_state(dtype);
    const achar_value *metadata = achar_value_item(state, METADATA_AT);
    if (achar_value_is(metadata, ACHAR_VALUE_TUPLE)) /* a time's unit comes second */
        metadata = achar_value_item(metadata, 0);
    return achar_value_is(achar_value_item(state, SUBARRAY_AT), ACHAR_VALUE_NONE) &&
           achar_value_is(achar_value_item(state, NAMES_AT), ACHAR_VALUE_NONE) &&
           !(achar_value_is(metadata, ACHAR_VALUE_DICT) && metadata->items.count);
}
