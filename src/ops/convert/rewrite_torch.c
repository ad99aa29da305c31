/* Rewrites either torch format as the ZIP format. Views stay views: a storage is copied entirely
 * or, after a selection, as the ranges that are still in use. */
#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "formats/torch/write.h"
#include "ops/convert/rewrite.h"
#include "ops/convert/used_ranges.h"
#include "ops/saved_object.h"
#include "read/torch/file.h"
#include "read/torch/pickle.h"
#include "syntax/pickle/write.h"
#include "tensor/ties.h"
#include "write/casting.h"

/* Limits on the search for storages inside a tensor's call. */
enum {
    DEEPEST_STORAGE = 8,
    MOST_ARGUMENTS = 10,
    MOST_PARTS = 256,
};

/* The most steps that a part's name adds to its tensor's, as `.values` adds one, and the same
 * for a tensor inside an attribute. */
enum {
    DEEPEST_PART = 4,
    DEEPEST_ATTRIBUTE = 32,
};

typedef struct rewriter {
    const achar_rewrite *job;
    const achar_reader *reader;
    achar_pickle *pickle;
    achar_torch_maker maker;
    achar_casting casting;
    achar_used_ranges used; /* none without a selection */
    achar_map parents;      /* from a name's prefix to whether any name under it is selected */
    achar_map decisions;    /* from the name of each outermost tensor to whether it stays */
    bool out_of_memory;
    achar_ties uncast;     /* the views that keep their type, numbered 0 */
    achar_ties left_out;   /* numbers a view with 0 if it is taken, or else with its row plus 1 */
    uint32_t first_new_id; /* values from this id on were made by move_tensor */
    bool *has_tensor;      /* for each member, if some tensors are absent; otherwise NULL */
    achar_tensor *storages;
    size_t storage_count, storage_capacity;
    achar_map storage_keys;
    achar_buffer new_name;
} rewriter;

static size_t member_of(const rewriter *r, const achar_torch_storage *storage)
{
    size_t member = achar_torch_find_storage(r->reader, storage->key.data, storage->key.size);
    bool complete = member != ACHAR_NONE && r->reader->table.members[member].size >= storage->size;
    return complete && (!r->has_tensor || r->has_tensor[member]) ? member : ACHAR_NONE;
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

/* A sparse, nested or wrapper tensor is listed only by its parts, and stays if any of them does. */
static bool is_taken(rewriter *r, const char *name, bool is_listed)
{
    size_t has_taken_part = is_listed ? ACHAR_NONE : achar_map_get(&r->parents, name, strlen(name));
    if (has_taken_part != ACHAR_NONE)
        return has_taken_part;
    (void)achar_rename(r->job->renaming, achar_text_over(name), 0, &r->new_name);
    return r->new_name.failed ||
           achar_selection_takes(r->job->selection, name, (const char *)r->new_name.data);
}

static bool is_dropped(rewriter *r, const achar_value *tensor, const char *name)
{
    size_t entry = achar_reader_find(r->reader, name, strlen(name));
    if (r->has_tensor &&
        ((entry != ACHAR_NONE && achar_entry_is_absent(&r->reader->table.entries[entry])) ||
         lacks_data(r, tensor, 0, &(unsigned){MOST_PARTS})))
        return true;
    return r->job->selection->count && !is_taken(r, name, entry != ACHAR_NONE);
}

static bool drops(void *context, achar_value *tensor, const char *name)
{
    rewriter *r = context;
    bool dropped = is_dropped(r, tensor, name);
    if (r->job->selection->count) {
        const char *kept = achar_arena_text(&r->pickle->arena, name, strlen(name));
        size_t *stays = kept ? achar_map_place(&r->decisions, kept, strlen(kept)) : NULL;
        if (stays)
            *stays = !dropped;
        r->out_of_memory |= !stays;
    }
    return dropped;
}

/* Adds the storage to the new file unless it is there, and gives its new persistent id. Each cast
 * of a storage counts as another storage. */
static achar_status add_storage(rewriter *r, const achar_torch_storage *storage, bool casts,
                                achar_value **id, achar_error *err)
{
    const achar_dtype *dtype = storage->dtype, *cast_from = casts ? dtype : NULL;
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
        bool swapped = casts && achar_torch_file_of(r->reader)->big_endian;
        achar_tensor *data = &storages[ *index = r->storage_count++];
        *data = (achar_tensor){
            .view = {dtype, 1, &key[0], (const int64_t *)&key[1], .swapped = swapped},
            .source = member == ACHAR_NONE ? NULL : achar_member_source(r->reader, member),
            .address = storage->view_offset,
            .absent = true, /* until the new pickle turns out to use it */
        };
        if (casts && data->source && !achar_casting_apply(&r->casting, data))
            return achar_fail_memory(err);
        data->view.swapped = swapped;
    }
    const achar_view *view = &storages[*index].view;
    *id = achar_torch_make_storage_id(&r->maker, *index, casts ? view->dtype : dtype,
                                      achar_view_nbytes(view), storage->location);
    return *id ? ACHAR_OK : achar_fail_memory(err);
}

/* Narrows the storage to the range in use around the entry. False if that changes nothing. */
static bool narrow(const rewriter *r, const achar_entry *entry, achar_torch_storage *storage)
{
    const achar_used_range *range = achar_used_range_around(&r->used, entry);
    if (!range || range->end - range->begin >= storage->view_size ||
        (entry->offset - range->begin) % entry->view.dtype->size)
        return false;
    storage->view_offset = range->begin;
    storage->view_size = range->end - range->begin;
    return true;
}

/* Returns the number that the entry's view was first given, or ACHAR_NONE when memory runs out. */
static size_t number_view(const rewriter *r, achar_ties *ties, const achar_entry *entry,
                          size_t number)
{
    if (achar_entry_is_absent(entry))
        return number;
    return achar_ties_first(ties, &entry->view, achar_member_source(r->reader, entry->member),
                            entry->offset, number);
}

static achar_status fail_to_leave_out(const char *name, const char *role, achar_error *err)
{
    return achar_fail(
        err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
        "cannot leave out '%.300s', which is %s; --weights-only writes the tensors alone", name,
        role);
}

static achar_status check_not_excluded(const rewriter *r, size_t row, achar_error *err)
{
    achar_selection excluding = *r->job->selection;
    excluding.takes_all = true;
    const char *name = r->job->name_list->rows[row].key;
    return achar_selection_takes(&excluding, name, r->job->renaming->names[row])
               ? ACHAR_OK
               : fail_to_leave_out(name, "part of something that is kept", err);
}

/* Marks the parts and attributes that stay with their tensor, as `w.scale` does with `w`. */
static achar_status mark_retained(const rewriter *r, achar_error *err)
{
    achar_status status = ACHAR_OK;
    for (size_t i = 0; i < r->job->name_list->count && status == ACHAR_OK; i++) {
        const char *name = r->job->name_list->rows[i].key;
        size_t stays = r->job->taken[i] ? false : ACHAR_NONE;
        for (size_t size = strlen(name), steps = 0;
             size && stays == ACHAR_NONE && steps <= DEEPEST_ATTRIBUTE; size--)
            if (!name[size] || name[size] == '.') {
                stays = achar_map_get(&r->decisions, name, size);
                steps++;
            }
        if ((r->job->retained[i] = stays == true))
            status = check_not_excluded(r, i, err);
    }
    return status;
}

/* Fails for a tensor that is still in the edited pickle although it was to be left out. A part or
 * attribute of a selected tensor may stay, unless it was excluded by name. */
static achar_status check_selected(rewriter *r, achar_visit *visit, const achar_path *path,
                                   const achar_entry *entry, achar_error *err)
{
    size_t row = number_view(r, &r->left_out, entry, 0);
    if (row == 0 || row == ACHAR_NONE)
        return row ? achar_fail_memory(err) : ACHAR_OK;
    while (path && !path->is_key && achar_visit_spend(visit, 0))
        path = path->parent;
    return path ? fail_to_leave_out(r->job->name_list->rows[row - 1].key,
                                    "a dict's key, as in an optimizer", err)
                : check_not_excluded(r, row - 1, err);
}

/* Gives the tensor a storage that is cast, narrowed or both, if it needs one. */
static achar_status move_tensor(rewriter *r, achar_visit *visit, const achar_site *site,
                                achar_torch_call *call, achar_error *err)
{
    achar_value *value = site->value;
    achar_torch_storage storage;
    achar_entry entry;
    if (!achar_as_torch_storage(call->storage, &storage) || call->storage->id >= r->first_new_id ||
        member_of(r, &storage) == ACHAR_NONE)
        return ACHAR_OK;
    achar_status status = achar_torch_describe(r->reader, value, &r->pickle->arena, &entry, err);
    if (status == ACHAR_OK && r->job->selection->count)
        status = check_selected(r, visit, site->path, &entry, err);
    if (status != ACHAR_OK || call->quantizer)
        return status;
    storage.dtype = entry.view.dtype;
    size_t casts = achar_casting_changes(&r->casting, storage.dtype)
                       ? number_view(r, &r->uncast, &entry, true)
                       : false;
    if (casts == ACHAR_NONE)
        return achar_fail_memory(err);
    if (narrow(r, &entry, &storage))
        call->offset = achar_value_new_int(
            r->pickle, (int64_t)((entry.offset - storage.view_offset) / storage.dtype->size));
    else if (!casts)
        return ACHAR_OK;
    achar_value *id;
    if ((status = add_storage(r, &storage, casts, &id, err)) != ACHAR_OK)
        return status;
    achar_value *made =
        achar_torch_retype_tensor(&r->maker, id, casts ? r->casting.to : storage.dtype, call);
    if (!made)
        return achar_fail_memory(err);
    *call->callable = made->object->callable;
    *call->arguments = made->object->arguments;
    if (call->by_state)
        value->object = made->object;
    return ACHAR_OK;
}

static achar_status retype_declaration(rewriter *r, achar_value *value, achar_error *err)
{
    achar_value **slot = achar_torch_declared_dtype(value);
    const achar_dtype *dtype = slot ? achar_as_torch_dtype(*slot) : NULL;
    if (!dtype || !achar_casting_changes(&r->casting, dtype))
        return ACHAR_OK;
    *slot = achar_torch_make_dtype(r->pickle, r->casting.to);
    return *slot ? ACHAR_OK : achar_fail_memory(err);
}

/* A quantized tensor stays as it is, scales included. */
static achar_status visit_to_move(achar_visit *visit, const achar_site *site, void *context,
                                  achar_error *err)
{
    achar_torch_call call;
    bool dense = achar_as_torch_tensor(site->value, &call);
    if (!(dense && call.quantizer) && !achar_visit_tensor_parts(visit, site))
        (void)achar_visit_enter(visit, site);
    return dense ? move_tensor(context, visit, site, &call, err)
                 : retype_declaration(context, site->value, err);
}

/* Replaces the persistent ids. The ZIP format allows neither storage views nor classes there. */
static achar_status renew_ids(rewriter *r, achar_error *err)
{
    achar_status status = ACHAR_OK;
    for (size_t i = 0; i < r->pickle->persistents.count && status == ACHAR_OK; i++) {
        achar_value *value = r->pickle->persistents.at[i];
        const achar_value *class = achar_as_torch_class(value);
        achar_torch_storage storage;
        if (class) {
            *value = *class; /* with its id, so that the two are written as one */
        } else if (achar_as_torch_storage(value, &storage)) {
            status = add_storage(r, &storage, false, &value->persistent_id, err);
        }
    }
    return status;
}

/* Reads the new pickle back to find out which storages it uses, and which of their bytes. */
static achar_status mark_used_storages(rewriter *r, const achar_buffer *bytes, achar_error *err)
{
    achar_pickle pickle;
    achar_status status = achar_pickle_read(&pickle, bytes->data, bytes->size, err);
    uint64_t total = 0;
    for (size_t i = 0; status == ACHAR_OK && i < pickle.persistents.count; i++) {
        achar_torch_storage storage;
        if (!achar_as_torch_storage(pickle.persistents.at[i], &storage))
            continue;
        achar_tensor *data = &r->storages[achar_storage_number(storage.key)];
        if (!data->source)
            status = achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                                "the object cannot do without a storage that is lost");
        else if (data->absent)
            status = achar_name_list_spend_bytes(r->job->name_list, achar_view_nbytes(&data->view),
                                                 &total, err);
        data->absent = false;
    }
    if (status == ACHAR_OK && !r->job->keeps_gaps)
        status = achar_torch_zero_gaps(r->reader, &pickle, r->storages, &r->pickle->arena, err);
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
    achar_status status = achar_output_open(&output, r->job->path, write, err);
    if (status != ACHAR_OK)
        return status;
    achar_sink sink = achar_output_sink(output);
    status = achar_torch_write(&contents, &sink, write->progress, err);
    if (status == ACHAR_OK)
        status = achar_output_commit(output, err);
    achar_output_close(output);
    return status;
}

/* If some tensors are absent, trust only the storages that hold a tensor that is present. */
static bool classify_members(rewriter *r)
{
    const achar_table *table = &r->reader->table;
    bool *has_tensor = achar_arena_array(&r->pickle->arena, table->member_count, sizeof(bool));
    if (!has_tensor)
        return false;
    for (size_t i = 0; i < table->entry_count; i++) {
        size_t member = table->entries[i].member;
        if (member == ACHAR_NONE) {
            r->has_tensor = has_tensor;
        } else {
            has_tensor[member] = true;
            if (r->job->cast_exempt[i] &&
                number_view(r, &r->uncast, &table->entries[i], 0) == ACHAR_NONE)
                return false;
        }
    }
    return true;
}

static bool index_selection(rewriter *r)
{
    const achar_name_list *name_list = r->job->name_list;
    for (size_t i = 0; i < name_list->count; i++) {
        const char *name = name_list->rows[i].name;
        for (size_t size = strlen(name), steps = 0; size-- > 0 && steps < DEEPEST_PART;) {
            if (name[size] != '.')
                continue;
            size_t *taken = achar_map_place(&r->parents, name, size);
            if (!taken)
                return false;
            *taken = *taken == true || r->job->taken[i];
            steps++;
        }
    }
    for (int taken = 1; taken >= 0; taken--)
        for (size_t i = 0; i < name_list->count; i++)
            if (r->job->taken[i] == taken && number_view(r, &r->left_out, name_list->rows[i].entry,
                                                         taken ? 0 : i + 1) == ACHAR_NONE)
                return false;
    return achar_find_used_ranges(&r->used, name_list, r->job->taken, &r->pickle->arena);
}

static achar_status edit(rewriter *r, achar_error *err)
{
    achar_key_editing editing = {.renaming = r->job->renaming,
                                 .drops = drops,
                                 .context = r,
                                 .owns_names = true,
                                 .protects_objects = r->job->selection->count};
    if (!classify_members(r) || (r->job->selection->count && !index_selection(r)))
        return achar_fail_memory(err);
    achar_status status = achar_edit_keys(r->pickle, &editing, err);
    if (status == ACHAR_OK && (r->new_name.failed || r->out_of_memory))
        return achar_fail_memory(err);
    if (status == ACHAR_OK && r->job->selection->count)
        status = mark_retained(r, err);
    r->first_new_id = r->pickle->value_count;
    if (status == ACHAR_OK && (r->casting.to || r->job->selection->count))
        status = achar_pickle_visit(r->pickle, false, visit_to_move, r, err);
    return status == ACHAR_OK ? renew_ids(r, err) : status;
}

achar_status achar_rewrite_torch(const achar_rewrite *rewrite, achar_error *err)
{
    achar_saved_object object;
    achar_buffer bytes = {0};
    rewriter r = {.job = rewrite,
                  .reader = rewrite->name_list->reader,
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
    if (status == ACHAR_OK && !rewrite->options->dry_run)
        status = write_file(&r, &bytes, err);
    achar_buffer_free(&bytes);
    achar_map_free(&r.parents);
    achar_map_free(&r.decisions);
    achar_ties_free(&r.uncast);
    achar_ties_free(&r.left_out);
    achar_buffer_free(&r.new_name);
    achar_map_free(&r.storage_keys);
    achar_free(r.storages);
    achar_casting_free(&r.casting);
    achar_saved_object_free(&object);
    return status;
}
