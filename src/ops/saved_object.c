#include "ops/saved_object.h"

#include "base/memory.h"
#include "formats/torch/pickle.h"
#include "syntax/pickle/numpy.h"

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

bool achar_value_is_rebuilt(const achar_value *value, const char *start)
{
    if (!achar_value_is(value, ACHAR_VALUE_OBJECT))
        return false;
    const achar_value *callable = value->object->callable;
    return callable->kind == ACHAR_VALUE_GLOBAL &&
           achar_text_is(callable->global->module, "achar._rebuild") &&
           achar_text_starts(callable->global->name, start);
}

bool achar_value_is_tensor(achar_value *value)
{
    achar_pickled_array array;
    if (value->kind == ACHAR_VALUE_PERSISTENT)
        return !achar_as_torch_class(value);
    return achar_is_torch_tensor(value) || (achar_as_numpy_array(value, &array) && array.shape) ||
           (achar_value_is_rebuilt(value, "tensor_") &&
            !achar_value_is_rebuilt(value, "tensor_generator")) ||
           achar_value_is_rebuilt(value, "array_view") ||
           achar_value_is_rebuilt(value, "array_masked");
}

achar_value *achar_value_wrapped_module(const achar_value *value)
{
    if (achar_value_is_module_of(value, "torch.nn.parallel.data_parallel", "DataParallel") ||
        achar_value_is_module_of(value, "torch.nn.parallel.distributed", "DistributedDataParallel"))
        return achar_value_get(achar_value_attribute(value, "_modules"), "module");
    return achar_value_compiled_module(value);
}
