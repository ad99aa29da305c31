/* Each function that takes a recipe returns whether it has filled it. A failure of the system or a
 * limit also sets `status`. An unusual call gets no recipe, and stays in the pickle as it is. */
#include "formats/pickle/recipes.h"

#include <stdio.h>

#include "base/checked.h"
#include "base/cursor.h"
#include "base/error_context.h"
#include "formats/pickle/scan.h"
#include "syntax/limits.h"
#include "syntax/pickle/numpy.h"
#include "tensor/numbers.h"

enum {
    STATE_ITEMS = 5,      /* in the state of a plain array */
    LARGEST_REPEATED = 1, /* Python shares the `bytes` of this size */
    MOST_JAX_OPTIONS = 8,
    LEGACY_PICKLES = 5,
    LEGACY_OBJECT = 3, /* which of them has the storage */
    LEGACY_HEAD = 1024,
    COUNT_SIZE = 8,
    LONGEST_DEVICE = 64,
};

typedef struct attempt {
    achar_recognizer *r;
    achar_status status;
    achar_error err;
} attempt;

/* A fault in the file is left for the listing or the load to report, with the tensor's name. */
static bool check(attempt *a, achar_status status)
{
    if (status != ACHAR_OK && !achar_is_file_fault(status))
        a->status = status;
    return status == ACHAR_OK;
}

static bool is_allocated(attempt *a, const void *memory)
{
    return memory || check(a, achar_fail_memory(&a->err));
}

static const achar_recipe *entry_made_by(const attempt *a, const achar_value *value)
{
    const achar_recipe *recipe = value ? a->r->notes[value->id].recipe : NULL;
    return recipe && recipe->product == ACHAR_MAKES_ENTRY ? recipe : NULL;
}

static bool takes(const achar_value *call, size_t count)
{
    return call->object->arguments->items.count == count;
}

/* Below protocol 4, a method is pickled as a call of getattr. */
static bool calls_method(const achar_value *value, const char *module, const char *class,
                         const char *name)
{
    if (!achar_value_is(value, ACHAR_VALUE_OBJECT))
        return false;
    const achar_value *callable = value->object->callable;
    if (achar_value_is_builtin_call(callable, "getattr"))
        return achar_value_is_global(achar_value_argument(callable, 0), module, class) &&
               achar_value_is_string(achar_value_argument(callable, 1), name);
    char dotted[32];
    if (!achar_value_is(callable, ACHAR_VALUE_GLOBAL) ||
        !achar_text_is(callable->global->module, module))
        return false;
    (void)snprintf(dotted, sizeof dotted, "%s.%s", class, name);
    return achar_text_is(callable->global->name, dotted);
}

static achar_run *new_run(attempt *a, achar_member member)
{
    achar_run *run =
        achar_arena_copy(&a->r->scratch, &(achar_run){member, ACHAR_NONE}, sizeof *run);
    return is_allocated(a, run) ? run : NULL;
}

/* Returns the bytes of `data`, or NULL. */
static achar_run *run_of(attempt *a, const achar_value *data)
{
    achar_run **known = &a->r->notes[data->id].run;
    achar_text bytes;
    if (*known)
        return *known;
    if (data->kind == ACHAR_VALUE_RANGE)
        *known =
            new_run(a, (achar_member){.offset = data->range->offset, .size = data->range->size});
    else if ((a->status = achar_pickled_bytes(data, a->r->arena, &bytes, &a->err)) == ACHAR_OK)
        *known = new_run(a, (achar_member){.bytes = bytes.data, .size = bytes.size});
    return *known;
}

/* The same for a call that copies them. They have to be its own, as many copies would fill memory.
 */
static achar_run *copied_run(attempt *a, const achar_value *data)
{
    bool is_repeated = data && a->r->notes[data->id].run;
    const achar_run *run = data ? run_of(a, data) : NULL;
    return run && (!is_repeated || run->member.size <= LARGEST_REPEATED) ? new_run(a, run->member)
                                                                         : NULL;
}

/* Gives the recipe the memory of a `bytes` or a `bytearray`, which other arrays may share. */
static bool set_buffer(attempt *a, const achar_value *buffer, achar_recipe *recipe)
{
    const achar_value *data = achar_pickled_data(buffer);
    if (!data)
        return false;
    if (achar_value_is_builtin_call(buffer, "bytearray")) {
        achar_run **known = &a->r->notes[buffer->id].run;
        recipe->run = *known = *known ? *known : copied_run(a, data);
    } else {
        achar_value_kind kind = data->kind == ACHAR_VALUE_RANGE ? data->range->kind : data->kind;
        recipe->entry.traits.readonly = kind != ACHAR_VALUE_BYTEARRAY;
        recipe->run = run_of(a, data);
    }
    return recipe->run != NULL;
}

/* A type that no NPY header describes, such as a record with its fields out of order, is opaque. */
static bool describe_dtype(attempt *a, const achar_value *value, const achar_dtype **dtype)
{
    achar_recognizer *r = a->r;
    bool described = check(a, achar_pickled_dtype(value, r->arena, dtype, &a->err));
    /* Record types that share fields can expand to a descr far larger than the pickle. */
    uint64_t cost = described ? strlen((*dtype)->descr) : ACHAR_LIMIT_NPY_HEADER;
    if (cost > r->descr_bytes)
        a->status = achar_fail(&a->err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                               "the pickle's dtypes expand past the limit on shared references");
    r->descr_bytes -= cost;
    if (described || a->status != ACHAR_OK)
        return a->status == ACHAR_OK;
    char descr[32];
    int size = snprintf(descr, sizeof descr, "'|V%jd'", (intmax_t)achar_pickled_item_size(value));
    return check(a, achar_dtype_from_descr(dtype, r->arena, descr, (size_t)size, NULL, &a->err));
}

static bool set_dtype(attempt *a, const achar_value *value, achar_recipe *recipe)
{
    if (achar_pickled_dtype_has_objects(value))
        return false;
    const achar_dtype **dtype = &a->r->notes[value->id].dtype;
    if (!*dtype && !describe_dtype(a, value, dtype))
        return false;
    const achar_value *code = achar_value_argument(value, 0);
    bool is_known = achar_value_is_text(code)
                        ? strncmp((*dtype)->name, "void", strlen("void")) != 0
                        : achar_value_is(code, ACHAR_VALUE_GLOBAL) &&
                              achar_text_is(code->global->module, "ml_dtypes") &&
                              (*dtype)->category == ACHAR_CATEGORY_FLOAT;
    recipe->entry.view.dtype = *dtype;
    recipe->dtype =
        is_known && achar_pickled_dtype_is_simple(value) ? NULL : (achar_value *)(uintptr_t)value;
    return (*dtype)->type != ACHAR_OBJECT;
}

/* For a recipe that has its run. */
static bool set_dense(attempt *a, const achar_pickled_array *array, achar_recipe *recipe)
{
    achar_view *view = &recipe->entry.view;
    achar_extent extent;
    return achar_value_is(array->shape, ACHAR_VALUE_TUPLE) && set_dtype(a, array->dtype, recipe) &&
           check(a, achar_pickled_layout(array, a->r->arena, view, &a->err)) &&
           achar_view_measure(view, &extent) && extent.nbytes == recipe->run->member.size;
}

/* NumPy and joblib give an array that they copy the machine's byte order. */
static bool from_copy(attempt *a, const achar_pickled_array *array, achar_recipe *recipe)
{
    if (!(recipe->run = copied_run(a, array->data)) || !set_dense(a, array, recipe))
        return false;
    if (!recipe->dtype)
        achar_view_make_little_endian(&recipe->entry.view);
    return true;
}

/* A subclass may have a __setstate__ of its own. */
static bool makes_plain_array(const achar_value *call)
{
    const achar_value *class = achar_value_argument(call, 0);
    if (!achar_value_is_call_of(call, "dill._dill", "_create_array"))
        return achar_value_is_global(class, "numpy", "ndarray") && call->object->states.count == 1;
    class = achar_value_item(achar_value_argument(call, 1), 0);
    return achar_value_is_global(class, "numpy", "ndarray") && !call->object->states.count;
}

static bool from_numpy(attempt *a, const achar_value *call, const achar_pickled_array *array,
                       achar_recipe *recipe)
{
    const achar_value *state = achar_numpy_array_state(call);
    if (!state) /* _frombuffer */
        return !call->object->states.count &&
               set_buffer(a, achar_value_argument(call, 0), recipe) && set_dense(a, array, recipe);
    if (achar_is_jax_array(call)) {
        achar_value *options = achar_value_argument(call, 3);
        const achar_values *pairs = achar_value_pairs(options);
        recipe->product = ACHAR_MAKES_JAX_ARRAY;
        recipe->is_weak = pairs && pairs->count <= 2 * MOST_JAX_OPTIONS &&
                          achar_value_is_true(achar_value_get(options, "weak_type"));
    } else if (!makes_plain_array(call)) {
        return false;
    }
    return state->items.count == STATE_ITEMS && from_copy(a, array, recipe);
}

static bool from_joblib(attempt *a, const achar_value *wrapper, achar_recipe *recipe)
{
    const achar_object *object = wrapper->object;
    if (object->states.count != 1 || object->items.count != 1 ||
        object->items.at[0]->kind != ACHAR_VALUE_RANGE)
        return false;
    achar_value *state = object->states.at[0], *class = achar_value_get(state, "subclass");
    achar_pickled_array array = {
        .dtype = achar_value_get(state, "dtype"),
        .shape = achar_value_get(state, "shape"),
        .data = object->items.at[0],
        .fortran = achar_value_is_string(achar_value_get(state, "order"), "F"),
    };
    bool is_plain = !achar_value_is(class, ACHAR_VALUE_GLOBAL) ||
                    achar_text_is(class->global->name, "ndarray") ||
                    achar_text_is(class->global->name, "memmap");
    recipe->class = is_plain ? NULL : class;
    if (from_copy(a, &array, recipe))
        return true;
    if (a->status == ACHAR_OK)
        a->status = achar_fail(&a->err, ACHAR_E_CORRUPT, array.data->range->offset,
                               "joblib's array at byte %ju has a malformed shape or dtype",
                               (uintmax_t)array.data->range->offset);
    return false;
}

/* torch pickles a storage as the bytes of a legacy file that holds nothing else. */
static bool read_legacy_head(attempt *a, achar_text head, achar_torch_storage *storage,
                             size_t *used)
{
    bool valid = true;
    for (int i = 0; i < LEGACY_PICKLES && valid; i++) {
        achar_pickle pickle;
        valid =
            check(a, achar_pickle_read(&pickle, head.data + *used, head.size - *used, &a->err)) &&
            pickle.globals.count == (i == LEGACY_OBJECT);
        if (valid && i == LEGACY_OBJECT) {
            achar_text module = pickle.globals.at[0]->global->module;
            valid = achar_as_torch_storage(pickle.root, storage) &&
                    storage->view_size == storage->size &&
                    (achar_text_is(module, "torch") || achar_text_is(module, "torch.cuda") ||
                     achar_text_is(module, "torch.storage"));
        }
        if (valid && i == LEGACY_OBJECT)
            valid =
                is_allocated(a, storage->location.data = achar_arena_copy(
                                    a->r->arena, storage->location.data, storage->location.size));
        *used += pickle.size;
        achar_pickle_free(&pickle);
    }
    return valid;
}

static bool from_legacy_file(attempt *a, const achar_value *file, achar_recipe *recipe)
{
    const achar_run *run = copied_run(a, achar_pickled_data(file));
    if (!run)
        return false;
    achar_member member = run->member;
    unsigned char head[LEGACY_HEAD];
    size_t size = achar_min(member.size, sizeof head), used = 0;
    achar_input held = achar_input_over(member.bytes, member.size);
    const achar_torch_storage *storage = &recipe->storage;
    if (!check(a, achar_input_read(member.bytes ? &held : a->r->input, member.offset, head, size,
                                   &a->err)) ||
        !read_legacy_head(a, (achar_text){(const char *)head, size}, &recipe->storage, &used) ||
        (used += COUNT_SIZE) > size || storage->size != member.size - used ||
        achar_load_le(head + used - COUNT_SIZE, COUNT_SIZE) != storage->size / storage->dtype->size)
        return false;
    member.size -= used;
    if (member.bytes)
        member.bytes = (const char *)member.bytes + used;
    else
        member.offset += used;
    recipe->product = ACHAR_MAKES_STORAGE;
    return (recipe->run = new_run(a, member)) != NULL;
}

/* The rest are the calls that achar.pickle writes, which keep views and shared memory. */

/* `unit` is the size in bytes of what the offset and the strides count. */
static bool set_layout(attempt *a, const achar_value *offset, const achar_value *shape,
                       const achar_value *steps, uint64_t unit, achar_recipe *recipe)
{
    achar_entry *entry = &recipe->entry;
    if (!achar_value_is(offset, ACHAR_VALUE_INT) || !achar_value_is(shape, ACHAR_VALUE_TUPLE) ||
        !achar_mul(offset->integer, unit, &entry->offset) ||
        !check(a, achar_pickled_layout(&(achar_pickled_array){.shape = shape}, a->r->arena,
                                       &entry->view, &a->err)))
        return false;
    int64_t *strides = achar_arena_array(a->r->arena, entry->view.ndim, sizeof *strides);
    if (!is_allocated(a, strides))
        return false;
    for (size_t i = 0; i < entry->view.ndim; i++) {
        const achar_value *step = achar_value_item(steps, i);
        if (!achar_value_is(step, ACHAR_VALUE_INT) || !achar_mul(step->integer, unit, &strides[i]))
            return false;
    }
    entry->view.strides = strides;
    return achar_view_fits(&entry->view, entry->offset, recipe->run->member.size);
}

/* Returns the bytes of a tensor that copies an ndarray of all of a run, perhaps moved to a device.
 */
static achar_run *run_of_tensor(const attempt *a, const achar_value *tensor)
{
    if (calls_method(tensor, "torch", "Tensor", "to") && takes(tensor, 2) &&
        achar_value_is_text(achar_value_argument(tensor, 1)))
        tensor = achar_value_argument(tensor, 0);
    const achar_recipe *array = NULL;
    if (achar_value_is_call_of(tensor, "torch", "tensor") && takes(tensor, 1))
        array = entry_made_by(a, achar_value_argument(tensor, 0));
    else if (calls_method(tensor, "torch", "Tensor", "new_tensor") && takes(tensor, 2) &&
             achar_value_is_call_of(achar_value_argument(tensor, 0), "torch", "ByteTensor"))
        array = entry_made_by(a, achar_value_argument(tensor, 1));
    const achar_view *view = array ? &array->entry.view : NULL;
    bool is_all = view && !achar_view_is_lazy(view) && achar_view_is_dense(view, false) &&
                  achar_view_nbytes(view) == array->run->member.size;
    return is_all ? array->run : NULL;
}

/* ndarray(shape, dtype, buffer), perhaps with an offset and strides. */
static bool from_constructor(attempt *a, const achar_value *call, achar_recipe *recipe)
{
    const achar_value *shape = achar_value_argument(call, 0);
    const achar_value *dtype = achar_value_argument(call, 1);
    const achar_value *buffer = achar_value_argument(call, 2);
    if (calls_method(buffer, "torch", "Tensor", "numpy")
            ? !(recipe->run = run_of_tensor(a, achar_value_argument(buffer, 0)))
            : !set_buffer(a, buffer, recipe))
        return false;
    if (takes(call, 3))
        return set_dense(a, &(achar_pickled_array){.dtype = dtype, .shape = shape}, recipe);
    return takes(call, 5) && set_dtype(a, dtype, recipe) &&
           set_layout(a, achar_value_argument(call, 3), shape, achar_value_argument(call, 4), 1,
                      recipe);
}

/* empty(0).to(device, dtype).set_(tensor.untyped_storage(), offset, shape, strides) */
static bool from_storage(attempt *a, const achar_value *call, achar_recipe *recipe)
{
    const achar_value *blank = achar_value_argument(call, 0);
    const achar_value *storage = achar_value_argument(call, 1);
    const achar_value *device = achar_value_argument(blank, 1);
    const achar_dtype *dtype = achar_as_torch_dtype(achar_value_argument(blank, 2));
    achar_entry *entry = &recipe->entry;
    *entry = (achar_entry){.view.dtype = dtype, .traits.kind = ACHAR_KIND_TORCH};
    if (!dtype || !achar_value_is_text(device) || device->text.size > LONGEST_DEVICE ||
        !calls_method(blank, "torch", "Tensor", "to") ||
        !calls_method(storage, "torch", "Tensor", "untyped_storage") ||
        !(recipe->run = run_of_tensor(a, achar_value_argument(storage, 0))) ||
        !set_layout(a, achar_value_argument(call, 2), achar_value_argument(call, 3),
                    achar_value_argument(call, 4), dtype->size, recipe))
        return false;
    for (size_t i = 0; i < entry->view.ndim; i++)
        if (entry->view.strides[i] < 0)
            return false;
    return achar_text_is(device->text, "cpu") ||
           is_allocated(a, entry->traits.device =
                               achar_arena_text(a->r->arena, device->text.data, device->text.size));
}

/* ndarray.view(array, dtype or class) */
static bool from_view(attempt *a, achar_value *type, achar_recipe *recipe)
{
    if (achar_value_is(type, ACHAR_VALUE_GLOBAL)) {
        recipe->class = type;
        return true;
    }
    uint64_t size = recipe->entry.view.dtype->size;
    return !recipe->entry.view.swapped && set_dtype(a, type, recipe) &&
           recipe->entry.view.dtype->size == size;
}

/* Calls that take a tensor first, and change only how it is seen. */
static bool from_other_tensor(attempt *a, const achar_value *call, achar_recipe *recipe)
{
    const achar_recipe *inner = entry_made_by(a, achar_value_argument(call, 0));
    if (!inner || inner->class)
        return false;
    *recipe = *inner;
    achar_entry *entry = &recipe->entry;
    const achar_value *callable = call->object->callable;
    if (entry->traits.kind == ACHAR_KIND_NUMPY) {
        if (calls_method(call, "numpy", "ndarray", "view") && takes(call, 2))
            return from_view(a, achar_value_argument(call, 1), recipe);
        recipe->product = ACHAR_MAKES_JAX_ARRAY;
        return achar_value_is_call_of(call, "jax.numpy", "array") && takes(call, 1);
    }
    if (achar_value_is_call_of(call, "torch", "conj") &&
        entry->view.dtype->category == ACHAR_CATEGORY_COMPLEX)
        entry->view.conj = entry->traits.conj = !entry->view.conj;
    else if (achar_value_is_call_of(call, "torch", "_neg_view"))
        entry->view.neg = entry->traits.neg = !entry->view.neg;
    else if (achar_value_is_call_of(callable, "operator", "methodcaller") && takes(callable, 1) &&
             achar_value_is_string(achar_value_argument(callable, 0), "requires_grad_"))
        recipe->product = ACHAR_MAKES_LEAF;
    else
        return false;
    return takes(call, 1);
}

static bool recognize(attempt *a, const achar_value *call, achar_recipe *recipe)
{
    const achar_object *object = call->object;
    achar_pickled_array array;
    if (achar_is_joblib_wrapper(call))
        return from_joblib(a, call, recipe);
    if (object->items.count || object->pairs.count || object->keywords)
        return false;
    if (achar_as_numpy_array(call, &array))
        return array.shape && from_numpy(a, call, &array, recipe);
    if (object->states.count)
        return false;
    if (achar_value_is_call_of(call, "torch.storage", "_load_from_bytes"))
        return takes(call, 1) && from_legacy_file(a, achar_value_argument(call, 0), recipe);
    if (achar_value_is_call_of(call, "numpy", "ndarray"))
        return from_constructor(a, call, recipe);
    if (calls_method(call, "torch", "Tensor", "set_"))
        return takes(call, 5) && from_storage(a, call, recipe);
    return from_other_tensor(a, call, recipe);
}

bool achar_is_write_protection(const achar_value *effect)
{
    return calls_method(effect, "numpy", "ndarray", "setflags") && takes(effect, 2) &&
           achar_value_is(achar_value_argument(effect, 1), ACHAR_VALUE_BOOL) &&
           !achar_value_argument(effect, 1)->integer;
}

achar_status achar_recognize_call(achar_recognizer *recognizer, const achar_value *call,
                                  achar_error *err)
{
    attempt a;
    a.r = recognizer; /* The error is too large to zero for each call. */
    a.status = ACHAR_OK;
    achar_recipe recipe = {0};
    if (recognize(&a, call, &recipe)) {
        const achar_values *effects = &call->object->effects;
        for (size_t i = 0; i < effects->count; i++)
            recipe.entry.traits.readonly |= achar_is_write_protection(effects->at[i]);
        (void)is_allocated(&a, recognizer->notes[call->id].recipe =
                                   achar_arena_copy(&recognizer->scratch, &recipe, sizeof recipe));
    }
    if (a.status != ACHAR_OK && err)
        *err = a.err;
    return a.status;
}
