#include "formats/pickle/naming.h"

#include "base/checked.h"
#include "read/torch/pickle.h"
#include "syntax/pickle/numpy.h"
#include "syntax/pickle/write.h"

/* The positions in an array's state. */
enum {
    SHAPE_AT = 1,
    DTYPE_AT,
    ORDER_AT,
    DATA_AT,
    MASK_AT,
    FILL_VALUE_AT,
};

static achar_value *new_text(achar_pickle *pickle, const char *text)
{
    return achar_value_new_str(pickle, achar_text_over(text));
}

static achar_value *with_state(achar_pickle *pickle, achar_value *object, achar_value **items,
                               size_t count)
{
    achar_value *state = achar_value_new_tuple(pickle, items, count);
    return object && achar_values_add(pickle, &object->object->states, &state, 1) ? object : NULL;
}

/* Returns an array with the shape and order in `state`, and its bytes at that position. */
static achar_value *new_part(achar_pickle *pickle, const achar_value *state, achar_value *dtype,
                             size_t position)
{
    achar_value *const *at = state->items.at;
    return with_state(
        pickle, achar_value_new_call_of(pickle, "numpy.core.multiarray", "_reconstruct", NULL, 0),
        (achar_value *[]){at[0], at[SHAPE_AT], dtype, at[ORDER_AT], at[position]}, 5);
}

/* A mask has a boolean for each field of a record. Those are listed together, as opaque bytes. */
static achar_value *new_mask_dtype(achar_pickle *pickle, const achar_pickled_array *array,
                                   const achar_value *mask)
{
    uint64_t count = 1;
    for (size_t i = 0; i < achar_min(array->shape->items.count, ACHAR_MAX_DIMS); i++)
        if (array->shape->items.at[i]->kind == ACHAR_VALUE_INT)
            count *= (uint64_t)array->shape->items.at[i]->integer;
    uint64_t fields = count && mask->kind != ACHAR_VALUE_TUPLE ? mask->text.size / count : 1;
    achar_buffer code = {0};
    achar_buffer_printf(&code, "%s%ju", fields > 1 ? "V" : "b", (uintmax_t)achar_max(fields, 1));
    const char *kept = code.failed ? NULL : achar_arena_copy(&pickle->arena, code.data, code.size);
    achar_value *name = achar_value_new_str(pickle, (achar_text){kept, code.size});
    achar_buffer_free(&code);
    return with_state(pickle, achar_value_new_call_of(pickle, "numpy", "dtype", &name, 1),
                      (achar_value *[]){name, new_text(pickle, "|")}, 2);
}

/* Names the parts as our archives do. */
static bool become_masked(achar_pickle *pickle, achar_value *value, achar_value *data,
                          achar_value *mask, achar_value *fill_value)
{
    achar_value *pairs[] = {new_text(pickle, "data"),       data,
                            new_text(pickle, "mask"),       mask,
                            new_text(pickle, "fill_value"), fill_value};
    achar_value_become(value, &(achar_value){.kind = ACHAR_VALUE_DICT});
    return achar_values_add(pickle, &value->items, pairs, ACHAR_COUNT(pairs));
}

static bool simplify(achar_pickle *pickle, achar_value *call)
{
    achar_value *state = achar_numpy_array_state(call), *first = achar_value_argument(call, 0);
    const achar_value *mask = achar_pickled_data(achar_value_item(state, MASK_AT));
    achar_pickled_array array;
    if (achar_is_masked_array(call) && mask && achar_value_item(state, FILL_VALUE_AT) &&
        achar_as_numpy_array(call, &array))
        return become_masked(pickle, call,
                             new_part(pickle, state, state->items.at[DTYPE_AT], DATA_AT),
                             new_part(pickle, state, new_mask_dtype(pickle, &array, mask), MASK_AT),
                             state->items.at[FILL_VALUE_AT]);
    if (achar_value_is_call_of(call, "achar._rebuild", "array_masked") &&
        achar_value_argument(call, 2))
        return become_masked(pickle, call, first, achar_value_argument(call, 1),
                             achar_value_argument(call, 2));
    if (achar_value_is(achar_value_item(state, DATA_AT), ACHAR_VALUE_LIST))
        achar_value_become(call, achar_value_item(state, DATA_AT)); /* an array of objects */
    return true;
}

bool achar_prepare_naming(achar_torch_file *file, const achar_trace *trace, const uint8_t *fates)
{
    achar_pickle *pickle = &file->pickle;
    achar_value *tensors = achar_value_new(pickle, ACHAR_VALUE_LIST);
    bool ok = tensors != NULL;
    for (size_t i = 0; ok && i < trace->count; i++) {
        achar_value *call = trace->at[i].value;
        if (!trace->at[i].is_call || fates[call->id] == ACHAR_DROPPED)
            continue;
        achar_pickled_array array;
        achar_torch_storage storage;
        bool is_tensor =
            (fates[call->id] == ACHAR_REPLACED && !achar_as_torch_storage(call, &storage)) ||
            achar_is_torch_tensor(call) || (achar_as_numpy_array(call, &array) && array.shape);
        ok = simplify(pickle, call) &&
             (!is_tensor || achar_values_add(pickle, &tensors->items, &call, 1));
    }
    achar_value *pair[] = {new_text(pickle, "unnamed"), tensors};
    return ok && (file->rest = achar_value_new(pickle, ACHAR_VALUE_DICT)) &&
           achar_values_add(pickle, &file->rest->items, pair, ACHAR_COUNT(pair));
}
