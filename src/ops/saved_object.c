#include "ops/saved_object.h"

#include "base/checked.h"
#include "base/memory.h"
#include "read/torch/pickle.h"
#include "syntax/pickle/numpy.h"
#include "tensor/names.h"

achar_status achar_saved_object_read(achar_saved_object *object, const achar_reader *reader,
                                     size_t member, achar_error *err)
{
    *object = (achar_saved_object){0};
    if (member == ACHAR_NONE)
        return ACHAR_OK;
    achar_status status = achar_read_member(reader, member, &object->bytes, &object->size, err);
    return status == ACHAR_OK ? achar_pickle_read(&object->pickle, object->bytes, object->size, err)
                              : status;
}

void achar_saved_object_free(achar_saved_object *object)
{
    achar_pickle_free(&object->pickle);
    achar_free(object->bytes);
    *object = (achar_saved_object){0};
}

bool achar_value_is_mapping(const achar_value *value)
{
    return achar_value_is(value, ACHAR_VALUE_DICT) ||
           (achar_value_is(value, ACHAR_VALUE_OBJECT) && value->object->pairs.capacity) ||
           achar_value_is_call_of(value, "collections", "OrderedDict") ||
           achar_value_is_call_of(value, "collections", "defaultdict");
}

size_t achar_value_entry(const achar_value *value, const achar_reader *reader)
{
    const achar_value *id =
        achar_value_is(value, ACHAR_VALUE_PERSISTENT) ? value->persistent_id : NULL;
    bool valid =
        achar_value_is(id, ACHAR_VALUE_INT) && (uint64_t)id->integer < reader->table.entry_count;
    return valid ? (size_t)id->integer : ACHAR_NONE;
}

static const achar_global *function_of(const achar_value *call)
{
    bool is_named = achar_value_is(call, ACHAR_VALUE_OBJECT) &&
                    call->object->callable->kind == ACHAR_VALUE_GLOBAL;
    return is_named ? call->object->callable->global : NULL;
}

static bool matches(const achar_global *function, const char *module, const char *start)
{
    return function && achar_text_is(function->module, module) &&
           achar_text_starts(function->name, start);
}

bool achar_value_is_rebuilt(const achar_value *value, const char *start)
{
    return matches(function_of(value), "achar._rebuild", start);
}

achar_tensor_call achar_tensor_call_of(const achar_global *function)
{
    /* A row matches every function whose name begins with `start`. The first match wins. */
    static const struct {
        const char *module, *start;
        achar_tensor_call call;
    } rows[] = {
        {"achar._rebuild", "array_masked", ACHAR_BUILDS_TENSOR},
        {"achar._rebuild", "array_view", ACHAR_BUILDS_TENSOR},
        {"achar._rebuild", "jax_", ACHAR_WRAPS_TENSOR},
        {"achar._rebuild", "tensor_attributes", ACHAR_WRAPS_TENSOR},
        {"achar._rebuild", "tensor_generator", ACHAR_NOT_A_TENSOR},
        {"achar._rebuild", "tensor_leaf", ACHAR_WRAPS_TENSOR},
        {"achar._rebuild", "tensor_parameter", ACHAR_WRAPS_TENSOR},
        {"achar._rebuild", "tensor_", ACHAR_BUILDS_TENSOR},
        {"torch._tensor", "_rebuild_", ACHAR_BUILDS_TENSOR},
        {"torch._utils", "_rebuild_parameter", ACHAR_WRAPS_TENSOR},
        {"torch._utils", "_rebuild_", ACHAR_BUILDS_TENSOR},
        {"torch.nn.parameter", "Parameter", ACHAR_WRAPS_TENSOR},
    };
    for (size_t i = 0; function && i < ACHAR_COUNT(rows); i++)
        if (matches(function, rows[i].module, rows[i].start))
            return rows[i].call;
    return ACHAR_NOT_A_TENSOR;
}

bool achar_value_is_tensor(achar_value *value)
{
    achar_pickled_array array;
    if (value->kind == ACHAR_VALUE_PERSISTENT)
        return !achar_as_torch_class(value);
    /* NumPy's arrays and the tensors of very old torch files are recognized by their state. */
    return achar_tensor_call_of(function_of(value)) != ACHAR_NOT_A_TENSOR ||
           achar_is_torch_tensor(value) || (achar_as_numpy_array(value, &array) && array.shape);
}

achar_value *achar_value_wrapped_module(const achar_value *value)
{
    achar_value *inner = achar_value_compiled_module(value);
    for (const achar_wrapper *wrapper = achar_wrappers; !inner && wrapper->step; wrapper++)
        if (achar_value_is_module_of(value, wrapper->module, wrapper->class))
            inner = achar_value_get(achar_value_attribute(value, "_modules"), wrapper->step);
    return inner;
}
