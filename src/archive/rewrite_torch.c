/* From either torch format to the zip format. Storages are copied whole, so views stay views. */
#include "archive/casting.h"
#include "archive/rewrite.h"
#include "archive/saved_object.h"
#include "archive/torch.h"
#include "archive/torch_write.h"
#include "base/checked.h"
#include "base/error.h"
#include "formats/pickle_write.h"
#include "formats/torch_pickle.h"

/* How far into a tensor's call its storages can lie. */
enum {
    DEEPEST_STORAGE = 8,
    MOST_ARGUMENTS = 10,
    MOST_PARTS = 256,
};

typedef struct rewriter {
    const achar_rewrite *job;
    const achar_reader *reader;
    achar_pickle *pickle;
    achar_torch_maker maker;
    achar_casting casting;
    uint32_t first_new_id; /* of the values that casting makes */
    bool *has_tensor;      /* for each member, if some tensors are absent; otherwise NULL */
    achar_tensor *storages;
    size_t storage_count, storage_capacity;
    achar_map storage_keys;
    achar_buffer name, new_name;
} rewriter;

static size_t member_of(const rewriter *r, const achar_torch_storage *storage)
{
    size_t member = achar_torch_find_storage(r->reader, storage->key.data, storage->key.size);
    bool whole = member != ACHAR_NONE && r->reader->table.members[member].size >= storage->size;
    return whole && (!r->has_tensor || r->has_tensor[member]) ? member : ACHAR_NONE;
}

static bool lacks_data(const rewriter *r, const achar_value *value, unsigned depth,
                       unsigned *budget)
{
    achar_torch_storage storage;
    if (achar_as_torch_storage(value, &storage))
        return member_of(r, &storage) == ACHAR_NONE;
    if (achar_value_is_atom(value) || depth == DEEPEST_STORAGE || !*budget)
        return false;
    --*budget;
    const achar_value *parts = value->kind == ACHAR_VALUE_OBJECT ? value->object->arguments : value;
    for (size_t i = 0; i < MOST_ARGUMENTS && achar_value_item(parts, i); i++)
        if (lacks_data(r, achar_value_item(parts, i), depth + 1, budget))
            return true;
    return false;
}

static bool is_taken(rewriter *r, const char *name, const char *part)
{
    r->name.size = 0;
    achar_buffer_printf(&r->name, "%s%s", name, part);
    const char *old_name = achar_buffer_text(&r->name);
    if (!old_name)
        return true;
    (void)achar_rename(r->job->renaming, achar_text_over(old_name), 0, &r->new_name);
    return r->new_name.failed ||
           achar_selection_takes(r->job->selection, old_name, (const char *)r->new_name.data);
}

static bool drops(void *context, achar_value *tensor, const char *name)
{
    rewriter *r = context;
    size_t entry = achar_reader_find(r->reader, name, strlen(name));
    if (r->has_tensor &&
        ((entry != ACHAR_NONE && achar_entry_is_absent(&r->reader->table.entries[entry])) ||
         lacks_data(r, tensor, 0, &(unsigned){MOST_PARTS})))
        return true;
    /* A sparse or nested tensor is listed only by its parts. */
    bool has_parts = achar_value_is_call_of(tensor, "torch._utils", "_rebuild_sparse_tensor") ||
                     achar_value_is_call_of(tensor, "torch._utils", "_rebuild_nested_tensor");
    return r->job->selection->count && !is_taken(r, name, has_parts ? ".values" : "");
}

/* Adds the storage to the new file, once for each type that it is cast from. `cast_from` may be
 * NULL. Gives its persistent id there. */
static achar_status add_storage(rewriter *r, const achar_torch_storage *storage,
                                const achar_dtype *cast_from, achar_value **id, achar_error *err)
{
    const achar_dtype *dtype = cast_from ? cast_from : storage->dtype;
    achar_arena *arena = &r->pickle->arena;
    size_t member = member_of(r, storage);
    /* The map's key, which begins with the shape and the stride of a view of the storage. */
    const uint64_t fields[] = {storage->view_size / dtype->size, dtype->size, member,
                               storage->view_offset, (uintptr_t)cast_from};
    const uint64_t *key = achar_arena_copy(arena, fields, sizeof fields);
    size_t *index = key ? achar_map_place(&r->storage_keys, key, sizeof fields) : NULL;
    achar_tensor *storages =
        achar_grow(r->storages, &r->storage_capacity, r->storage_count + 1, sizeof *storages);
    if (storages)
        r->storages = storages;
    if (!index || !storages)
        return achar_fail_memory(err);
    if (*index == ACHAR_NONE) {
        bool swapped = cast_from && achar_torch_file_of(r->reader)->big_endian;
        achar_tensor *data = &storages[ *index = r->storage_count++];
        *data = (achar_tensor){
            .view = {dtype, 1, &key[0], (const int64_t *)&key[1], .swapped = swapped},
            .source = member == ACHAR_NONE ? NULL : achar_member_source(r->reader, member),
            .address = storage->view_offset,
            .absent = true, /* until the new pickle turns out to use it */
        };
        if (cast_from && data->source && !achar_casting_apply(&r->casting, data))
            return achar_fail_memory(err);
        data->view.swapped = swapped;
    }
    const achar_view *view = &storages[*index].view;
    *id = achar_torch_make_storage_id(&r->maker, *index, cast_from ? view->dtype : dtype,
                                      achar_view_nbytes(view), storage->location);
    return *id ? ACHAR_OK : achar_fail_memory(err);
}

static achar_status cast_tensor(rewriter *r, achar_value *value, const achar_torch_call *call,
                                achar_error *err)
{
    achar_torch_storage storage;
    achar_entry entry;
    if (!achar_as_torch_storage(call->storage, &storage) || call->storage->id >= r->first_new_id ||
        member_of(r, &storage) == ACHAR_NONE)
        return ACHAR_OK;
    achar_status status = achar_torch_describe(r->reader, value, &r->pickle->arena, &entry, err);
    const achar_dtype *from = entry.view.dtype, *to = r->casting.to;
    if (status != ACHAR_OK || !achar_casting_changes(&r->casting, from))
        return status;
    achar_value *id;
    if ((status = add_storage(r, &storage, from, &id, err)) != ACHAR_OK)
        return status;
    achar_value *made = achar_torch_retype_tensor(&r->maker, id, to, call);
    if (!made)
        return achar_fail_memory(err);
    *call->callable = made->object->callable;
    *call->arguments = made->object->arguments;
    if (call->by_state)
        value->object = made->object;
    return ACHAR_OK;
}

/* A quantized tensor's scales keep their type. */
static achar_status visit_to_cast(achar_walk *walk, const achar_site *site, void *context,
                                  achar_error *err)
{
    achar_torch_call call;
    bool dense = achar_as_torch_tensor(site->value, &call);
    if (dense && call.quantizer)
        return ACHAR_OK;
    if (!achar_walk_tensor_parts(walk, site))
        (void)achar_walk_enter(walk, site);
    return dense ? cast_tensor(context, site->value, &call, err) : ACHAR_OK;
}

/* The zip format has neither parts of storages nor classes among its persistent ids. */
static achar_status renew_ids(rewriter *r, achar_error *err)
{
    achar_status status = ACHAR_OK;
    for (size_t i = 0; i < r->pickle->persistents.count && status == ACHAR_OK; i++) {
        achar_value *value = r->pickle->persistents.at[i];
        const achar_value *class = achar_as_torch_class(value);
        achar_torch_storage storage;
        if (class) {
            value->kind = ACHAR_VALUE_GLOBAL;
            value->global = class->global;
        } else if (achar_as_torch_storage(value, &storage)) {
            status = add_storage(r, &storage, NULL, &value->persistent_id, err);
        }
    }
    return status;
}

/* Reading the new pickle back is the one sure way to learn which storages it uses. */
static achar_status mark_used_storages(rewriter *r, const achar_buffer *bytes, achar_error *err)
{
    achar_pickle pickle;
    achar_status status = achar_pickle_read(&pickle, bytes->data, bytes->size, err);
    uint64_t total = 0;
    for (size_t i = 0; status == ACHAR_OK && i < pickle.persistents.count; i++) {
        achar_torch_storage storage;
        if (!achar_as_torch_storage(pickle.persistents.at[i], &storage))
            continue;
        achar_json key = achar_json_over(storage.key, NULL);
        achar_tensor *data = &r->storages[achar_json_unsigned(&key)];
        if (!data->source)
            status = achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                                "the object cannot do without a storage that is lost");
        else if (data->absent)
            status = achar_catalog_spend_bytes(r->job->catalog, achar_view_nbytes(&data->view),
                                               &total, err);
        data->absent = false;
    }
    achar_pickle_free(&pickle);
    return status;
}

static achar_status write_file(const rewriter *r, const achar_buffer *bytes, achar_error *err)
{
    const achar_write_options *write = &r->job->options->write;
    achar_torch_contents contents = {.pickle = {bytes->data, bytes->size},
                                     .storages = r->storages,
                                     .storage_count = r->storage_count,
                                     .big_endian = achar_torch_file_of(r->reader)->big_endian};
    achar_output *output;
    achar_status status =
        achar_output_open(&output, r->job->path, write->durable, write->meter, err);
    if (status != ACHAR_OK)
        return status;
    achar_sink sink = achar_output_sink(output);
    status = achar_torch_write(&contents, &sink, write->meter, err);
    if (status == ACHAR_OK)
        status = achar_output_commit(output, err);
    achar_output_close(output);
    return status;
}

/* Where tensors are absent, a storage can be relied on only if one that is present lies in it. */
static bool find_sound_members(rewriter *r)
{
    const achar_table *table = &r->reader->table;
    bool *has_tensor = achar_arena_array(&r->pickle->arena, table->member_count, sizeof(bool));
    for (size_t i = 0; has_tensor && i < table->entry_count; i++) {
        if (achar_entry_is_absent(&table->entries[i]))
            r->has_tensor = has_tensor;
        else
            has_tensor[table->entries[i].member] = true;
    }
    return has_tensor != NULL;
}

static achar_status edit(rewriter *r, achar_error *err)
{
    achar_key_editing editing = {
        .renaming = r->job->renaming, .drops = drops, .context = r, .owns_names = true};
    if (!find_sound_members(r))
        return achar_fail_memory(err);
    achar_status status = achar_edit_keys(r->pickle, &editing, err);
    if (status == ACHAR_OK && (r->name.failed || r->new_name.failed))
        return achar_fail_memory(err);
    r->first_new_id = r->pickle->value_count;
    if (status == ACHAR_OK && r->casting.to)
        status = achar_pickle_walk(r->pickle, false, visit_to_cast, r, err);
    return status == ACHAR_OK ? renew_ids(r, err) : status;
}

achar_status achar_rewrite_torch(const achar_rewrite *rewrite, achar_error *err)
{
    achar_saved_object object;
    achar_buffer bytes = {0};
    rewriter r = {.job = rewrite,
                  .reader = rewrite->catalog->reader,
                  .pickle = &object.pickle,
                  .maker.pickle = &object.pickle,
                  .casting.to = rewrite->options->dtype};
    achar_status status = achar_saved_object_read(&object, r.reader, r.reader->pickle, err);
    if (status == ACHAR_OK)
        status = edit(&r, err);
    if (status == ACHAR_OK)
        status = achar_pickle_write(r.pickle, r.pickle->root, &bytes, err);
    if (status == ACHAR_OK)
        status = mark_used_storages(&r, &bytes, err);
    if (status == ACHAR_OK)
        status = write_file(&r, &bytes, err);
    achar_buffer_free(&bytes);
    achar_buffer_free(&r.name);
    achar_buffer_free(&r.new_name);
    achar_map_free(&r.storage_keys);
    achar_free(r.storages);
    achar_casting_free(&r.casting);
    achar_saved_object_free(&object);
    return status;
}
