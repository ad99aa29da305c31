#include "read/torch/pickle.h"

#include <stdio.h>

#include "base/checked.h"

/* Types that are not listed use UntypedStorage. */
static const char *const storage_classes[ACHAR_NAMED_TYPES] = {
    [ACHAR_BOOL] = "BoolStorage",
    [ACHAR_INT8] = "CharStorage",
    [ACHAR_INT16] = "ShortStorage",
    [ACHAR_INT32] = "IntStorage",
    [ACHAR_INT64] = "LongStorage",
    [ACHAR_UINT8] = "ByteStorage",
    [ACHAR_FLOAT16] = "HalfStorage",
    [ACHAR_FLOAT32] = "FloatStorage",
    [ACHAR_FLOAT64] = "DoubleStorage",
    [ACHAR_COMPLEX64] = "ComplexFloatStorage",
    [ACHAR_COMPLEX128] = "ComplexDoubleStorage",
    [ACHAR_BFLOAT16] = "BFloat16Storage",
    [ACHAR_QINT8] = "QInt8Storage",
    [ACHAR_QUINT8] = "QUInt8Storage",
    [ACHAR_QINT32] = "QInt32Storage",
    [ACHAR_QUINT4X2] = "QUInt4x2Storage",
    [ACHAR_QUINT2X4] = "QUInt2x4Storage",
};

static const achar_dtype *dtype_of_storage_class(const achar_value *class)
{
    if (!achar_value_is(class, ACHAR_VALUE_GLOBAL))
        return NULL;
    achar_text name = class->global->name;
    for (achar_type type = 0; type < ACHAR_NAMED_TYPES; type++)
        if (storage_classes[type] && achar_text_is(name, storage_classes[type]))
            return achar_dtype_of(type);
    bool untyped = achar_text_is(name, "UntypedStorage") || achar_text_is(name, "_UntypedStorage");
    return untyped ? achar_dtype_of(ACHAR_UINT8) : NULL;
}

static bool as_bytes(const achar_value *count, const achar_dtype *dtype, uint64_t *bytes)
{
    return achar_value_is(count, ACHAR_VALUE_INT) && achar_mul(count->integer, dtype->size, bytes);
}

bool achar_as_torch_storage(const achar_value *value, achar_torch_storage *storage)
{
    const achar_value *id =
        achar_value_is(value, ACHAR_VALUE_PERSISTENT) ? value->persistent_id : NULL;
    const achar_value *key = achar_value_item(id, 2), *location = achar_value_item(id, 3);
    const achar_dtype *dtype = dtype_of_storage_class(achar_value_item(id, 1));
    if (!achar_value_is_string(achar_value_item(id, 0), "storage") || !dtype ||
        !achar_value_is_text(key) || !achar_value_is_text(location))
        return false;
    *storage = (achar_torch_storage){.key = key->text, .location = location->text, .dtype = dtype};
    if (!as_bytes(achar_value_item(id, 4), dtype, &storage->size))
        return false;
    storage->view_size = storage->size;
    const achar_value *view = achar_value_item(id, 5);
    return !view || view->kind == ACHAR_VALUE_NONE ||
           (as_bytes(achar_value_item(view, 1), dtype, &storage->view_offset) &&
            as_bytes(achar_value_item(view, 2), dtype, &storage->view_size) &&
            achar_within(storage->view_offset, storage->view_size, storage->size));
}

achar_value *achar_as_torch_class(const achar_value *value)
{
    if (!achar_value_is(value, ACHAR_VALUE_PERSISTENT) ||
        !achar_value_is_string(achar_value_item(value->persistent_id, 0), "module"))
        return NULL;
    achar_value *class = achar_value_item(value->persistent_id, 1);
    return achar_value_is(class, ACHAR_VALUE_GLOBAL) || achar_value_is(class, ACHAR_VALUE_OBJECT)
               ? class
               : NULL;
}

const achar_dtype *achar_as_torch_dtype(const achar_value *value)
{
    if (!achar_value_is(value, ACHAR_VALUE_GLOBAL) ||
        !achar_text_is(value->global->module, "torch"))
        return NULL;
    return achar_dtype_named(value->global->name.data, value->global->name.size);
}

static bool is_utility(const achar_value *callable, const char *name)
{
    return achar_value_is_global(callable, "torch._utils", name);
}

/* _rebuild_from_type(callable, class, arguments, attributes) */
static bool has_own_type(const achar_value *value)
{
    return (achar_value_is_call_of(value, "torch._tensor", "_rebuild_from_type_v2") ||
            achar_value_is_call_of(value, "torch._tensor", "_rebuild_from_type") ||
            achar_value_is_call_of(value, "torch.tensor", "_rebuild_from_type")) &&
           achar_value_argument(value, 2);
}

/* Before torch 0.2, a tensor was pickled as an empty torch.FloatTensor or the like, with (storage,
 * offset, shape, strides) as its state. */
static bool is_blank_tensor(const achar_value *value)
{
    const achar_value *class = value->object->callable;
    return class->kind == ACHAR_VALUE_GLOBAL &&
           (achar_text_is(class->global->module, "torch") ||
            achar_text_is(class->global->module, "torch.cuda")) &&
           value->object->states.count == 1 &&
           achar_value_is(achar_value_item(achar_value_state(value), 0), ACHAR_VALUE_PERSISTENT) &&
           achar_value_state(value)->items.count == 4;
}

static achar_torch_call inner_call(achar_value *object)
{
    achar_value **outer = object->object->arguments->items.at;
    if (is_blank_tensor(object))
        return (achar_torch_call){.callable = &object->object->callable,
                                  .arguments = object->object->states.at,
                                  .by_state = true};
    if (has_own_type(object))
        return (achar_torch_call){.callable = &outer[0], .arguments = &outer[2]};
    return (achar_torch_call){.callable = &object->object->callable,
                              .arguments = &object->object->arguments};
}

bool achar_as_torch_tensor(achar_value *value, achar_torch_call *call)
{
    if (!achar_value_is(value, ACHAR_VALUE_OBJECT))
        return false;
    *call = inner_call(value);
    const achar_value *callable = *call->callable, *arguments = *call->arguments;
    bool untyped = is_utility(callable, "_rebuild_tensor_v3");
    bool quantized = is_utility(callable, "_rebuild_qtensor");
    if (!call->by_state && !untyped && !quantized && !is_utility(callable, "_rebuild_tensor_v2") &&
        !is_utility(callable, "_rebuild_tensor"))
        return false;
    size_t next = 0;
    call->storage = achar_value_item(arguments, next++);
    call->offset = achar_value_item(arguments, next++);
    call->shape = achar_value_item(arguments, next++);
    call->strides = achar_value_item(arguments, next++);
    call->quantizer = quantized ? achar_value_item(arguments, next++) : NULL;
    call->requires_grad = achar_value_item(arguments, next++);
    call->hooks = achar_value_item(arguments, next++);
    call->dtype = untyped ? achar_value_item(arguments, next++) : NULL;
    call->metadata = achar_value_item(arguments, next);
    return true;
}

static void visit_named(achar_visit *visit, const achar_site *site, const achar_value *sequence,
                        size_t first, const char *const *names)
{
    for (size_t i = 0; names[i]; i++)
        achar_visit_into(visit, site, achar_value_item(sequence, first + i), names[i]);
}

static void visit_sparse(achar_visit *visit, const achar_site *site, const achar_value *arguments)
{
    static const char *const coordinates[] = {"indices", "values", NULL};
    static const char *const rows[] = {"crow_indices", "col_indices", "values", NULL};
    static const char *const columns[] = {"ccol_indices", "row_indices", "values", NULL};
    const achar_value *first = achar_value_item(arguments, 0);
    /* TorchScript gives the layout's number, the shape and requires_grad, and then the parts. */
    if (achar_value_is(first, ACHAR_VALUE_INT)) {
        visit_named(visit, site, arguments, 3, first->integer == 1 ? coordinates : rows);
        return;
    }
    const achar_value *layout = achar_value_argument(first, 0);
    const char *const *names = coordinates;
    if (achar_value_is_string(layout, "torch.sparse_csr") ||
        achar_value_is_string(layout, "torch.sparse_bsr"))
        names = rows;
    else if (achar_value_is_string(layout, "torch.sparse_csc") ||
             achar_value_is_string(layout, "torch.sparse_bsc"))
        names = columns;
    visit_named(visit, site, achar_value_item(arguments, 1), 0, names);
}

static bool wraps_a_tensor(const achar_value *callable)
{
    return is_utility(callable, "_rebuild_parameter") ||
           is_utility(callable, "_rebuild_parameter_with_state") ||
           is_utility(callable, "_rebuild_device_tensor_from_cpu_tensor") ||
           is_utility(callable, "_rebuild_device_tensor_from_numpy") ||
           is_utility(callable, "_rebuild_xla_tensor") ||
           achar_value_is_global(callable, "torch.nn.parameter", "Parameter") ||
           achar_value_is_global(callable, "torch.autograd.variable", "Variable");
}

bool achar_is_torch_tensor(achar_value *value)
{
    achar_torch_call call;
    if (value->kind != ACHAR_VALUE_OBJECT)
        return false;
    return achar_as_torch_tensor(value, &call) || wraps_a_tensor(*call.callable) ||
           is_utility(*call.callable, "_rebuild_sparse_tensor") ||
           is_utility(*call.callable, "_rebuild_nested_tensor") ||
           is_utility(*call.callable, "_rebuild_wrapper_subclass") ||
           is_utility(*call.callable, "_rebuild_meta_tensor_no_storage");
}

achar_value **achar_torch_declared_dtype(achar_value *value)
{
    if (value->kind != ACHAR_VALUE_OBJECT)
        return NULL;
    achar_torch_call call = inner_call(value);
    bool is_wrapper = is_utility(*call.callable, "_rebuild_wrapper_subclass");
    size_t position = is_wrapper ? 1 : 0;
    bool declares = is_wrapper || is_utility(*call.callable, "_rebuild_meta_tensor_no_storage");
    return declares && achar_value_item(*call.arguments, position)
               ? &(*call.arguments)->items.at[position]
               : NULL;
}

bool achar_visit_tensor_parts(achar_visit *visit, const achar_site *site)
{
    static const char *const nested[] = {"values", "sizes", "strides", "offsets", NULL};
    achar_value *value = site->value;
    if (!achar_is_torch_tensor(value))
        return false;
    achar_torch_call call;
    bool dense = achar_as_torch_tensor(value, &call);
    const achar_value *callable = *call.callable, *arguments = *call.arguments;
    achar_value *attributes = has_own_type(value) ? achar_value_argument(value, 3) : NULL;
    achar_site holder = {.path = site->path, .aside = true};

    if (dense) {
        achar_visit_into(visit, site, achar_value_item(call.quantizer, 1), "scales");
        achar_visit_into(visit, site, achar_value_item(call.quantizer, 2), "zero_points");
    } else if (wraps_a_tensor(callable)) {
        achar_value *data = achar_value_item(arguments, 0);
        achar_visit_into(visit, site, data ? data : achar_value_item(achar_value_state(value), 0),
                         NULL);
        if (is_utility(callable, "_rebuild_parameter_with_state"))
            attributes = achar_value_item(arguments, 3);
    } else if (is_utility(callable, "_rebuild_sparse_tensor")) {
        visit_sparse(visit, site, arguments);
    } else if (is_utility(callable, "_rebuild_nested_tensor")) {
        visit_named(visit, site, arguments, 0, nested);
    } else if (is_utility(callable, "_rebuild_wrapper_subclass")) {
        holder.aside = site->aside; /* its attributes are all the data it has */
    }
    achar_visit_into(visit, &holder, attributes, NULL);
    return true;
}

bool achar_torch_has_dtype(const achar_dtype *dtype)
{
    switch (dtype->type) {
    case ACHAR_FLOAT6_E2M3FN_X4:
    case ACHAR_FLOAT6_E3M2FN_X4:
        return false;
    default:
        return dtype->type < ACHAR_QINT8 ||
               (dtype->type >= ACHAR_BITS8 && dtype->type <= ACHAR_BITS4X2);
    }
}

static achar_value *global(achar_torch_maker *maker, achar_value **kept, const char *module,
                           const char *name)
{
    if (!*kept)
        *kept =
            achar_value_new_global(maker->pickle, achar_text_over(module), achar_text_over(name));
    return *kept;
}

achar_value *achar_torch_make_storage_id(achar_torch_maker *maker, size_t key,
                                         const achar_dtype *dtype, uint64_t size,
                                         achar_text location)
{
    achar_pickle *pickle = maker->pickle;
    const char *class = storage_classes[dtype->type];
    char digits[24];
    size_t length = (size_t)snprintf(digits, sizeof digits, "%zu", key);
    if (!maker->storage_word)
        maker->storage_word = achar_value_new_str(pickle, achar_text_over("storage"));
    achar_value *fields[] = {
        maker->storage_word,
        global(maker, &maker->storage_classes[dtype->type], class ? "torch" : "torch.storage",
               class ? class : "UntypedStorage"),
        achar_value_new_str(pickle,
                            (achar_text){achar_arena_copy(&pickle->arena, digits, length), length}),
        achar_value_new_str(pickle, location),
        achar_value_new_int(pickle, (int64_t)(class ? size / dtype->size : size)),
    };
    return achar_value_new_tuple(pickle, fields, ACHAR_COUNT(fields));
}

achar_value *achar_torch_make_dtype(achar_pickle *pickle, const achar_dtype *dtype)
{
    return achar_value_new_global(pickle, achar_text_over("torch"), achar_text_over(dtype->name));
}

static achar_value *make_ordered_dict(achar_torch_maker *maker)
{
    return achar_value_new_call(maker->pickle,
                                global(maker, &maker->ordered_dict, "collections", "OrderedDict"),
                                achar_value_new(maker->pickle, ACHAR_VALUE_TUPLE));
}

achar_value *achar_torch_retype_tensor(achar_torch_maker *maker, achar_value *storage_id,
                                       const achar_dtype *dtype, const achar_torch_call *call)
{
    achar_pickle *pickle = maker->pickle;
    achar_value *storage = achar_value_new(pickle, ACHAR_VALUE_PERSISTENT);
    if (!storage || !storage_id)
        return NULL;
    storage->persistent_id = storage_id;
    achar_value *arguments[8] = {
        storage,
        call->offset,
        call->shape,
        call->strides,
        call->hooks ? call->requires_grad : achar_value_new(pickle, ACHAR_VALUE_BOOL),
        call->hooks ? call->hooks : make_ordered_dict(maker),
    };
    size_t count = 6;
    bool untyped = !storage_classes[dtype->type];
    if (untyped)
        arguments[count++] = achar_torch_make_dtype(pickle, dtype);
    if (call->metadata)
        arguments[count++] = call->metadata;
    return achar_value_new_call(pickle,
                                global(maker, &maker->rebuilders[untyped], "torch._utils",
                                       untyped ? "_rebuild_tensor_v3" : "_rebuild_tensor_v2"),
                                achar_value_new_tuple(pickle, arguments, count));
}

achar_value *achar_torch_make_tensor(achar_torch_maker *maker, achar_value *storage_id,
                                     const achar_view *view)
{
    achar_pickle *pickle = maker->pickle;
    achar_value *shape[ACHAR_MAX_DIMS], *strides[ACHAR_MAX_DIMS];
    uint64_t stride = 1;
    for (size_t i = view->ndim; i-- > 0; stride *= achar_max(view->shape[i], 1)) {
        shape[i] = achar_value_new_int(pickle, (int64_t)view->shape[i]);
        strides[i] = achar_value_new_int(pickle, (int64_t)(stride & INT64_MAX));
    }
    achar_torch_call call = {.offset = achar_value_new_int(pickle, 0),
                             .shape = achar_value_new_tuple(pickle, shape, view->ndim),
                             .strides = achar_value_new_tuple(pickle, strides, view->ndim)};
    return achar_torch_retype_tensor(maker, storage_id, view->dtype, &call);
}
