/* Looks up storages, and works out each tensor's view of one, for both torch formats. */
#include "read/torch/file.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "read/torch/pickle.h"

enum {
    MOST_BITS = 64 /* flags in a tensor's metadata; all tensors could share one huge dict */
};

static void free_file(void *state)
{
    achar_torch_file *file = state;
    achar_pickle_free(&file->pickle);
    achar_free(file->pickle_bytes);
    achar_map_free(&file->storages);
    if (file->free_source)
        file->free_source(file->source);
    achar_free(file);
}

achar_torch_file *achar_torch_attach(achar_reader *reader)
{
    reader->state = achar_alloc_array(1, sizeof(achar_torch_file));
    reader->free_state = reader->state ? free_file : NULL;
    return reader->state;
}

void achar_torch_detach(achar_reader *reader)
{
    if (achar_torch_file_of(reader))
        free_file(reader->state);
    reader->state = NULL;
    reader->free_state = NULL;
}

const achar_torch_file *achar_torch_file_of(const achar_reader *reader)
{
    return reader->free_state == free_file ? reader->state : NULL;
}

size_t achar_torch_find_storage(const achar_reader *reader, const char *key, size_t length)
{
    const achar_torch_file *file = achar_torch_file_of(reader);
    return file ? achar_map_get(&file->storages, key, length) : ACHAR_NONE;
}

static bool is_count(const achar_value *value)
{
    return achar_value_is(value, ACHAR_VALUE_INT) && value->integer >= 0;
}

static bool is_set(achar_value *metadata, const char *bit)
{
    const achar_value *value = achar_value_get(metadata, bit);
    return achar_value_is(value, ACHAR_VALUE_BOOL) && value->integer;
}

/* Sizes are a tuple, or in a few old files a torch.Size. */
static const achar_value *plain_sizes(const achar_value *sizes)
{
    if (achar_value_is_call_of(sizes, "torch", "Size"))
        sizes = achar_value_argument(sizes, 0);
    return achar_value_is(sizes, ACHAR_VALUE_TUPLE) || achar_value_is(sizes, ACHAR_VALUE_LIST)
               ? sizes
               : NULL;
}

static achar_status malformed(const char *what, achar_error *err)
{
    return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET, "its %s is malformed", what);
}

static achar_status lay_out_call(const achar_torch_call *call, achar_arena *arena,
                                 achar_entry *entry, achar_error *err)
{
    const achar_value *sizes = plain_sizes(call->shape), *steps = plain_sizes(call->strides);
    if (!sizes || !steps || sizes->items.count != steps->items.count)
        return malformed("shape", err);
    achar_view *view = &entry->view;
    if ((view->ndim = sizes->items.count) > ACHAR_MAX_DIMS)
        return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                          "it has %zu dimensions, past the limit of %d", view->ndim,
                          ACHAR_MAX_DIMS);
    uint64_t *shape = achar_arena_array(arena, view->ndim, sizeof *shape);
    int64_t *strides = achar_arena_array(arena, view->ndim, sizeof *strides);
    if (!shape || !strides)
        return achar_fail_memory(err);
    for (size_t i = 0; i < view->ndim; i++) {
        const achar_value *size = sizes->items.at[i], *step = steps->items.at[i];
        if (!is_count(size) || !is_count(step) ||
            !achar_mul(step->integer, view->dtype->size, &strides[i]))
            return malformed("shape", err);
        shape[i] = (uint64_t)size->integer;
    }
    view->shape = shape;
    view->strides = strides;
    const achar_values *bits = achar_value_pairs(call->metadata);
    if (bits && bits->count > 2 * MOST_BITS)
        return malformed("metadata", err);
    view->conj = entry->traits.conj = is_set(call->metadata, "conj");
    view->neg = entry->traits.neg = is_set(call->metadata, "neg");
    if (!is_count(call->offset) ||
        !achar_mul(call->offset->integer, view->dtype->size, &entry->offset))
        return malformed("offset", err);
    return ACHAR_OK;
}

static achar_status lay_out_storage(const achar_torch_storage *storage, achar_arena *arena,
                                    achar_entry *entry, achar_error *err)
{
    uint64_t count = storage->view_size / entry->view.dtype->size;
    entry->view.ndim = 1;
    if (!(entry->view.shape = achar_arena_copy(arena, &count, sizeof count)))
        return achar_fail_memory(err);
    return achar_entry_make_dense(entry, arena, false, NULL, err);
}

/* Before 0.4 there were no scalars, and a tensor without dimensions was empty. */
static bool is_old_empty_tensor(const achar_torch_call *call, const achar_torch_storage *storage)
{
    const achar_value *sizes = plain_sizes(call->shape);
    return !call->requires_grad && !storage->view_size && sizes && !sizes->items.count;
}

achar_status achar_torch_describe(const achar_reader *reader, achar_value *value,
                                  achar_arena *arena, achar_entry *entry, achar_error *err)
{
    achar_torch_call call;
    achar_torch_storage storage;
    *entry = (achar_entry){.traits.kind = ACHAR_KIND_TORCH};
    bool is_tensor = achar_as_torch_tensor(value, &call);
    if (!achar_as_torch_storage(is_tensor ? call.storage : value, &storage))
        return is_tensor ? malformed("storage", err) : ACHAR_OK;
    const achar_dtype *dtype =
        is_tensor && call.dtype ? achar_as_torch_dtype(call.dtype) : storage.dtype;
    if (!dtype)
        return achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                          "its dtype is one that achar does not know");
    entry->view.dtype = dtype;
    entry->view.swapped = achar_torch_file_of(reader)->big_endian && dtype->size > 1;

    /* A sub-byte tensor's shape does not count bytes, so list its storage instead. */
    bool sub_byte = dtype->type == ACHAR_QUINT4X2 || dtype->type == ACHAR_QUINT2X4;
    bool is_view = is_tensor && !sub_byte && !is_old_empty_tensor(&call, &storage);
    achar_status status = is_view ? lay_out_call(&call, arena, entry, err)
                                  : lay_out_storage(&storage, arena, entry, err);
    if (status != ACHAR_OK)
        return status;
    achar_extent extent;
    bool measured = achar_view_measure(&entry->view, &extent);
    if (measured && !extent.nbytes)
        entry->offset = 0;
    if (!measured || !achar_view_fits(&entry->view, entry->offset, storage.view_size))
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "its shape and strides reach outside its storage of %ju bytes",
                          (uintmax_t)storage.view_size);
    entry->offset += storage.view_offset;

    entry->member = achar_torch_find_storage(reader, storage.key.data, storage.key.size);
    if (entry->member != ACHAR_NONE && reader->table.members[entry->member].size < storage.size)
        entry->member = ACHAR_NONE;
    if (!achar_text_is(storage.location, "cpu") &&
        !(entry->traits.device =
              achar_arena_text(arena, storage.location.data, achar_min(storage.location.size, 64))))
        return achar_fail_memory(err);
    return ACHAR_OK;
}
