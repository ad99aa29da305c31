#include "formats/pickle/scan.h"

#include "base/buffer.h"
#include "base/checked.h"
#include "base/memory.h"
#include "syntax/pickle/numpy.h"

enum {
    LARGE = 4096, /* an operand of this size is not read through the window */
    WINDOW = 64 << 10,
    MOST_WRAPPER_ATTRIBUTES = 16,
};

typedef struct scanner {
    achar_scan *scan;
    achar_pickle *pickle;
    uint64_t offset;     /* of the next opcode */
    achar_buffer window; /* the input's bytes from `window_offset` on */
    uint64_t window_offset;
    bool lacks_memo; /* it failed to recall a value */
} scanner;

static bool is_joblib_instance(const achar_value *value, const char *name)
{
    if (value->kind != ACHAR_VALUE_OBJECT)
        return false;
    /* Below protocol 2 an instance is made by a helper, whose first argument is the class. */
    const achar_value *class = achar_value_is_call_of(value, "copy_reg", "_reconstructor")
                                   ? achar_value_argument(value, 0)
                                   : value->object->callable;
    return achar_value_is_global(class, "joblib.numpy_pickle", name) ||
           achar_value_is_global(class, "sklearn.externals.joblib.numpy_pickle", name);
}

bool achar_is_joblib_wrapper(const achar_value *value)
{
    return is_joblib_instance(value, "NumpyArrayWrapper");
}

static achar_status cut_off(const scanner *s, const char *what, achar_error *err)
{
    uint64_t size = s->scan->input->size;
    return achar_fail(err, ACHAR_E_CORRUPT, size,
                      "the pickle is cut off or damaged: it has %ju bytes, too few for %s at byte "
                      "%ju",
                      (uintmax_t)size, what, (uintmax_t)s->offset);
}

/* Gives the bytes from the next opcode on: at least `size`, or all that are left. */
static achar_status look_ahead(scanner *s, size_t size, achar_op_reader *ahead, achar_error *err)
{
    achar_buffer *window = &s->window;
    uint64_t left = s->scan->input->size - s->offset, end = s->window_offset + window->size;
    size_t held = end > s->offset ? end - s->offset : 0;
    if (held < achar_min(size, left) || !window->data) {
        if (window->data)
            memmove(window->data, window->data + window->size - held, held);
        window->size = held;
        s->window_offset = s->offset;
        size_t more = achar_min(achar_max(size, WINDOW), left) - held;
        unsigned char *room = achar_buffer_extend(window, more);
        achar_status status =
            room ? achar_input_read(s->scan->input, s->offset + held, room, more, err)
                 : achar_fail_memory(err);
        if (status != ACHAR_OK)
            return status;
        held += more;
    }
    *ahead = achar_op_reader_over(window->data + window->size - held, held);
    return ACHAR_OK;
}

/* How many bytes give the size of what follows the opcode, if that may be large. */
static size_t size_width(int code)
{
    switch (code) {
    case ACHAR_OP_BINSTRING:
    case ACHAR_OP_BINBYTES:
    case ACHAR_OP_BINUNICODE:
    case ACHAR_OP_LONG4:
        return 4;
    case ACHAR_OP_BINBYTES8:
    case ACHAR_OP_BYTEARRAY8:
    case ACHAR_OP_BINUNICODE8:
    case ACHAR_OP_FRAME:
        return 8;
    default:
        return 0;
    }
}

/* Steps over a large operand. Bytes stay in the input, and `op` then has no data. */
static achar_status take_large(scanner *s, achar_op *op, uint64_t start, achar_error *err)
{
    if (!achar_within(start, op->size, s->scan->input->size))
        return cut_off(s, achar_op_name(op->code), err);
    s->offset = start + op->size;
    if (op->code != ACHAR_OP_BINUNICODE && op->code != ACHAR_OP_BINUNICODE8 &&
        op->code != ACHAR_OP_LONG4)
        return ACHAR_OK;
    uint8_t *data = achar_arena_array(&s->pickle->arena, op->size, 1);
    op->data = data;
    return data ? achar_input_read(s->scan->input, start, data, op->size, err)
                : achar_fail_memory(err);
}

static achar_status take_small(scanner *s, achar_op *op, achar_op_reader ahead, achar_error *err)
{
    for (int code; !achar_op_finish(&ahead, code = achar_op_begin(&ahead), op);) {
        size_t held = (size_t)(ahead.end - ahead.start);
        if (held == s->scan->input->size - s->offset && (!held || achar_op_name(code)))
            return cut_off(s, held ? achar_op_name(code) : "STOP", err);
        /* Only a line of text can be longer than the window. */
        if (code <= 0 || !strchr("ILSV", code))
            return achar_fail(err, ACHAR_E_CORRUPT, s->offset,
                              "the pickle is damaged: byte %ju is 0x%02x, which %s",
                              (uintmax_t)s->offset, code,
                              achar_op_name(code) ? "has a bad operand" : "is no opcode");
        achar_status status = look_ahead(s, 2 * held, &ahead, err);
        if (status != ACHAR_OK)
            return status;
    }
    s->offset += achar_op_consumed(&ahead);
    /* These two are unescaped into a copy anyway. */
    if (op->code == ACHAR_OP_STRING || op->code == ACHAR_OP_UNICODE)
        return ACHAR_OK;
    achar_arena *arena = &s->pickle->arena;
    bool kept = (!op->data || (op->data = achar_arena_copy(arena, op->data, op->size))) &&
                (!op->name || (op->name = achar_arena_copy(arena, op->name, op->name_size)));
    return kept ? ACHAR_OK : achar_fail_memory(err);
}

static achar_status take_op(scanner *s, achar_op *op, achar_error *err)
{
    achar_op_reader ahead;
    achar_status status = look_ahead(s, 2 * (size_t)LARGE, &ahead, err);
    if (status != ACHAR_OK)
        return status;
    achar_op_reader header = ahead;
    int code = achar_op_begin(&header);
    uint64_t size;
    *op = (achar_op){0};
    if (!size_width(code) || !achar_op_take_unsigned(&header, size_width(code), &size) ||
        (size < LARGE && code != ACHAR_OP_FRAME))
        return take_small(s, op, ahead, err);
    *op = (achar_op){.code = (achar_opcode)code, .size = code == ACHAR_OP_FRAME ? 0 : size};
    return take_large(s, op, s->offset + achar_op_consumed(&header), err);
}

/* Makes `value`, which is of a kind of bytes, the range of this size that ends here. */
static achar_status leave_in_input(scanner *s, achar_value *value, uint64_t size, achar_error *err)
{
    achar_file_range range = {value->kind, s->offset - size, size};
    value->kind = ACHAR_VALUE_RANGE;
    value->range = achar_arena_copy(&s->pickle->arena, &range, sizeof range);
    return value->range ? ACHAR_OK : achar_fail_memory(err);
}

static achar_status record(scanner *s, achar_opcode code, achar_value *value, achar_error *err)
{
    achar_trace *trace = &s->scan->trace;
    achar_traced_op *at = achar_grow(trace->at, &trace->capacity, trace->count + 1, sizeof *at);
    if (!at)
        return achar_fail_memory(err);
    trace->at = at;
    at[trace->count++] = (achar_traced_op){
        .value = value,
        .code = code,
        .protocol = (uint8_t)s->pickle->protocol,
        .is_call = code == ACHAR_OP_REDUCE || code == ACHAR_OP_NEWOBJ ||
                   code == ACHAR_OP_NEWOBJ_EX || code == ACHAR_OP_INST || code == ACHAR_OP_OBJ,
    };
    return ACHAR_OK;
}

static achar_status run_op(scanner *s, achar_machine *machine, achar_op *op, achar_error *err)
{
    uint64_t offset = s->offset;
    achar_status status = take_op(s, op, err);
    if (status != ACHAR_OK)
        return status;
    if ((status = achar_machine_step(machine, op, offset, err)) != ACHAR_OK) {
        s->lacks_memo = op->code == ACHAR_OP_GET || op->code == ACHAR_OP_BINGET ||
                        op->code == ACHAR_OP_LONG_BINGET;
        return status;
    }
    achar_value *top = achar_machine_top(machine);
    if (achar_value_is(top, ACHAR_VALUE_PERSISTENT) || achar_value_is(top, ACHAR_VALUE_BUFFER))
        return achar_fail(err, ACHAR_E_UNSUPPORTED, offset,
                          "the pickle is not complete: at byte %ju it refers to %s, which only the "
                          "program that wrote it can supply",
                          (uintmax_t)offset,
                          top->kind == ACHAR_VALUE_BUFFER ? "an out-of-band buffer"
                                                          : "a persistent id");
    if (op->size && !op->data)
        status = leave_in_input(s, top, op->size, err);
    else
        s->pickle->size += s->offset - offset;
    return status == ACHAR_OK ? record(s, op->code, top, err) : status;
}

static bool measure_wrapped(const achar_value *wrapper, uint64_t *size)
{
    const achar_value *shape = achar_value_attribute(wrapper, "shape");
    bool valid = achar_value_is(shape, ACHAR_VALUE_TUPLE) && shape->items.count <= ACHAR_MAX_DIMS;
    *size = (uint64_t)achar_pickled_item_size(achar_value_attribute(wrapper, "dtype"));
    for (size_t i = 0; valid && i < shape->items.count; i++)
        valid = shape->items.at[i]->kind == ACHAR_VALUE_INT &&
                achar_mul(*size, shape->items.at[i]->integer, size);
    return valid;
}

/* Since joblib 1.2, a byte counts the padding that aligns the array. */
static achar_status skip_padding(scanner *s, const achar_value *wrapper, achar_error *err)
{
    const achar_value *alignment = achar_value_attribute(wrapper, "numpy_array_alignment_bytes");
    if (!achar_value_is(alignment, ACHAR_VALUE_INT))
        return ACHAR_OK;
    achar_op_reader ahead;
    achar_status status = look_ahead(s, 1, &ahead, err);
    if (status == ACHAR_OK)
        s->offset += 1U + (ahead.at < ahead.end ? *ahead.at : 0U);
    return status;
}

static achar_status scan_one(scanner *s, bool is_nested, achar_value **root, bool *is_tidy,
                             achar_error *err);

/* Reads what joblib writes after a wrapper's BUILD: the array's bytes, or a pickle of it. */
static achar_status take_wrapped(scanner *s, achar_machine *machine, achar_error *err)
{
    achar_value *wrapper = achar_machine_top(machine), *state = achar_value_state(wrapper);
    uint64_t size, offset = s->offset;
    bool valid = wrapper->object->states.count == 1 && !wrapper->object->items.count &&
                 state->kind == ACHAR_VALUE_DICT &&
                 state->items.count <= 2 * MOST_WRAPPER_ATTRIBUTES;
    achar_status status = ACHAR_OK;
    if (valid && achar_pickled_dtype_has_objects(achar_value_get(state, "dtype"))) {
        achar_value *array = NULL;
        unsigned protocol = s->pickle->protocol;
        if ((status = record(s, ACHAR_OP_POP, NULL, err)) == ACHAR_OK)
            status = scan_one(s, true, &array, &valid, err);
        achar_machine_replace_top(machine, array);
        s->pickle->protocol = protocol;
    } else if ((valid = valid && measure_wrapped(wrapper, &size))) {
        if ((status = skip_padding(s, wrapper, err)) != ACHAR_OK)
            return status;
        if (!achar_within(s->offset, size, s->scan->input->size))
            return cut_off(s, "the array", err);
        s->offset += size;
        achar_value *bytes = achar_value_new(s->pickle, ACHAR_VALUE_BYTEARRAY);
        status = achar_values_add(s->pickle, &wrapper->object->items, &bytes, 1)
                     ? leave_in_input(s, bytes, size, err)
                     : achar_fail_memory(err);
    }
    if (status == ACHAR_OK && !valid)
        return achar_fail(err, ACHAR_E_CORRUPT, offset, "joblib's array at byte %ju is malformed",
                          (uintmax_t)offset);
    return status;
}

static achar_status scan_one(scanner *s, bool is_nested, achar_value **root, bool *is_tidy,
                             achar_error *err)
{
    achar_machine *machine = achar_machine_new(s->pickle, s->scan->input->size);
    achar_status status = machine ? ACHAR_OK : achar_fail_memory(err);
    s->pickle->protocol = 0;
    for (achar_op op = {0}; status == ACHAR_OK && op.code != ACHAR_OP_STOP;) {
        status = run_op(s, machine, &op, err);
        if (status != ACHAR_OK || op.code != ACHAR_OP_BUILD || is_nested)
            continue;
        if (achar_is_joblib_wrapper(achar_machine_top(machine)))
            status = take_wrapped(s, machine, err);
        else if (is_joblib_instance(achar_machine_top(machine), "NDArrayWrapper"))
            status = achar_fail(err, ACHAR_E_UNSUPPORTED, s->offset,
                                "joblib wrote this before its version 0.10, with each array in a "
                                ".npy file beside it; achar reads those files one by one");
    }
    if (status == ACHAR_OK) {
        *root = achar_machine_top(machine);
        *is_tidy = achar_machine_holds_one(machine);
    }
    achar_machine_free(machine);
    return status;
}

/* Adds the next pickle to `roots`, or else leaves the scan as it was. Bytes that do not start as a
 * pickle does, and fail, are only trailing ones. */
static achar_status scan_another(scanner *s, achar_values *roots, achar_error *err)
{
    achar_scan *scan = s->scan;
    size_t traced = scan->trace.count;
    uint32_t named = s->pickle->globals.count;
    achar_value *root;
    bool is_tidy = false;
    achar_status status = scan_one(s, false, &root, &is_tidy, err);
    if (status == ACHAR_OK && is_tidy) {
        scan->end = s->offset;
        return achar_values_add(s->pickle, roots, &root, 1) ? ACHAR_OK : achar_fail_memory(err);
    }
    bool had_begun = s->pickle->protocol || s->pickle->globals.count > named;
    scan->trace.count = traced;
    s->pickle->globals.count = named;
    if (status != ACHAR_E_CORRUPT && status != ACHAR_E_UNSUPPORTED)
        return status;
    if (!had_begun || scan->salvaging)
        return ACHAR_OK;
    if (err)
        achar_error_set(err, status, 0, err->offset,
                        "%.300s%s (`achar repair` can recover the tensors of the %u valid pickles "
                        "before it)",
                        err->message,
                        s->lacks_memo ? "; if one Pickler wrote all of the file's pickles, they "
                                        "share a memo, which achar does not read"
                                      : "",
                        (unsigned)roots->count);
    return status;
}

achar_status achar_scan_pickles(achar_scan *scan, achar_error *err)
{
    achar_pickle *pickle = scan->pickle;
    scanner s = {.scan = scan, .pickle = pickle};
    achar_values roots = {0};
    bool is_tidy = false;
    /* This holds the place of the MARK that a list of several pickles needs. */
    achar_status status = record(&s, ACHAR_OP_FRAME, NULL, err);
    if (status == ACHAR_OK)
        status = scan_one(&s, false, &pickle->root, &is_tidy, err);
    unsigned protocol = pickle->protocol;
    scan->end = s.offset;
    if (status == ACHAR_OK && !achar_values_add(pickle, &roots, &pickle->root, 1))
        status = achar_fail_memory(err);
    bool goes_on = is_tidy && !scan->takes_one;
    for (size_t seen = 0;
         status == ACHAR_OK && goes_on && seen < roots.count && scan->end < scan->input->size;
         seen++)
        status = scan_another(&s, &roots, err);
    achar_buffer_free(&s.window);
    if (status != ACHAR_OK)
        return status;
    pickle->protocol = scan->trace.at[0].protocol = (uint8_t)protocol;
    if (roots.count == 1)
        return ACHAR_OK;
    if (!(pickle->root = achar_value_new(pickle, ACHAR_VALUE_LIST)))
        return achar_fail_memory(err);
    pickle->root->items = roots;
    scan->trace.at[0].code = ACHAR_OP_MARK;
    return record(&s, ACHAR_OP_LIST, pickle->root, err);
}
