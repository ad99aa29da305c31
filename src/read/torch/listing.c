/* Finds and names the tensors in a torch file's pickle. */
#include "base/checked.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/memory.h"
#include "read/torch/file.h"
#include "read/torch/pickle.h"
#include "syntax/limits.h"
#include "syntax/pickle/numpy.h"
#include "tensor/names.h"

/* Caches what was made of a value, so that a shared value is processed once. */
typedef union made {
    struct {
        uint32_t entry; /* a tensor's entry index plus 1, or 0 */
        bool owned;     /* the entry already has a state_dict name */
    };
    size_t member; /* for an array's bytes, the member index plus 1, or 0 */
    const achar_dtype *dtype;
} made;

enum {
    SUFFIX_ROOM = 24
};

typedef struct listing {
    achar_reader *reader;
    achar_table *table;
    made *made; /* by value id */
    achar_buffer path, name;
    achar_map names;      /* from each name to the number of suffixes tried for it */
    achar_buffer clashes; /* pointers to the names that still need a suffix */
    achar_visitor guide;  /* or NULL, to list all that the pickle holds */
    void *guide_context;
} listing;

/* Returns a name made of the current path and `suffix`, or NULL when memory runs out. A name that
 * is taken has room for add_suffixes to extend it. */
static const char *claim_name(listing *l, const achar_site *site, const char *suffix)
{
    achar_arena *arena = &l->table->arena;
    l->name.size = 0;
    achar_put_escaped(&l->name, (achar_text){(const char *)l->path.data, l->path.size}, false);
    achar_buffer_put_text(&l->name, site->path ? "" : "arr_0");
    achar_buffer_put_text(&l->name, suffix);
    const char *name = achar_buffer_text(&l->name);
    bool taken = name && achar_map_get(&l->names, name, l->name.size) != ACHAR_NONE;
    char *copy =
        name ? achar_arena_array(arena, l->name.size + (taken ? SUFFIX_ROOM : 1), 1) : NULL;
    if (!copy)
        return NULL;
    memcpy(copy, name, l->name.size + 1);
    if (taken)
        achar_buffer_put(&l->clashes, (const void *)&copy, sizeof copy);
    size_t *tried = achar_map_place(&l->names, copy, l->name.size);
    if (tried)
        *tried = 0;
    return tried && !l->clashes.failed ? copy : NULL;
}

/* Suffixes come last, so that a generated "x~2" never displaces a real one. */
static achar_status add_suffixes(listing *l, achar_error *err)
{
    char **names = (char **)l->clashes.data;
    for (size_t i = 0; i < l->clashes.size / sizeof *names; i++) {
        achar_text name = achar_text_over(names[i]);
        size_t *tried = achar_map_place(&l->names, name.data, name.size);
        const char *unique =
            tried ? achar_suffixed_name(name, SIZE_MAX, &l->names, tried, &l->table->arena) : NULL;
        if (!unique || !(tried = achar_map_place(&l->names, unique, strlen(unique))))
            return achar_fail_memory(err);
        *tried = 0;
        memcpy(names[i], unique, strlen(unique) + 1);
    }
    return ACHAR_OK;
}

static achar_status add_entry(listing *l, const achar_entry *entry, const char *name,
                              achar_error *err)
{
    achar_entry *added = name ? achar_table_add_entry(l->table) : NULL;
    if (!added)
        return achar_fail_memory(err);
    *added = *entry;
    added->name = name;
    return ACHAR_OK;
}

/* Adds an alias. A name that `outranks` the entry's, as a module's does an optimizer's, becomes the
 * main name instead. */
static achar_status add_name(listing *l, achar_entry *entry, const char *name, bool outranks,
                             achar_error *err)
{
    size_t count = entry->alias_count;
    const char **aliases = (const char **)entry->aliases;
    /* The array is full whenever its count is 0 or a power of two. */
    if (!(count & (count - 1))) {
        aliases = achar_arena_array(&l->table->arena, count ? count * 2 : 1, sizeof *aliases);
        if (aliases && count)
            memcpy(aliases, entry->aliases, count * sizeof *aliases);
    }
    if (!aliases || !name)
        return achar_fail_memory(err);
    aliases[entry->alias_count++] = outranks ? entry->name : name;
    entry->name = outranks ? name : entry->name;
    entry->aliases = aliases;
    return ACHAR_OK;
}

/* Returns the member's index, or ACHAR_NONE when memory runs out. */
static size_t add_bytes(achar_table *table, const void *bytes, size_t size)
{
    achar_member *member = bytes ? achar_table_add_member(table) : NULL;
    if (!member)
        return ACHAR_NONE;
    *member = (achar_member){.bytes = bytes, .stored_size = size, .size = size};
    return table->member_count - 1;
}

/* A quantized tensor's integers mean nothing without these numbers, so they are listed too. */
static achar_status add_number(listing *l, const achar_site *site, const char *suffix,
                               const achar_value *number, achar_error *err)
{
    bool real = achar_value_is(number, ACHAR_VALUE_FLOAT);
    if (!real && !achar_value_is(number, ACHAR_VALUE_INT))
        return ACHAR_OK;
    unsigned char bytes[8];
    achar_store_le(bytes, (uint64_t)number->integer, sizeof bytes); /* or the bits of `real` */
    achar_entry entry = {
        .view.dtype = achar_dtype_of(real ? ACHAR_FLOAT64 : ACHAR_INT64),
        .member = add_bytes(l->table, achar_arena_copy(&l->table->arena, bytes, sizeof bytes),
                            sizeof bytes),
        .traits.kind = ACHAR_KIND_TORCH,
    };
    if (entry.member == ACHAR_NONE)
        return achar_fail_memory(err);
    achar_status status = achar_entry_make_dense(&entry, &l->table->arena, false, NULL, err);
    return status == ACHAR_OK ? add_entry(l, &entry, claim_name(l, site, suffix), err) : status;
}

static achar_status add_quantizer(listing *l, const achar_site *site, achar_error *err)
{
    static const char *const suffixes[] = {".scale", ".zero_point", ".axis"};
    achar_torch_call call;
    if (!achar_as_torch_tensor(site->value, &call))
        return ACHAR_OK;
    /* They follow the scheme in a tuple, or in torch 1.2 the strides among the arguments. */
    bool is_old = achar_value_is(call.quantizer, ACHAR_VALUE_FLOAT);
    const achar_value *numbers = is_old ? *call.arguments : call.quantizer;
    size_t first = is_old ? 4 : 1;
    achar_status status = ACHAR_OK;
    for (size_t i = 0; i < ACHAR_COUNT(suffixes) && status == ACHAR_OK; i++)
        status = add_number(l, site, suffixes[i], achar_value_item(numbers, first + i), err);
    return status;
}

static achar_status describe_array(listing *l, achar_visit *visit, const achar_pickled_array *array,
                                   achar_entry *entry, achar_error *err)
{
    achar_arena *arena = &l->table->arena;
    if (!achar_value_is_call_of(array->dtype, "numpy", "dtype"))
        return ACHAR_OK;
    made *type = &l->made[array->dtype->id], *data = &l->made[array->data->id];
    achar_status status = ACHAR_OK;
    /* Record types that share fields can expand to a descr far larger than the pickle. */
    if (!type->dtype &&
        (status = achar_pickled_dtype(array->dtype, arena, &type->dtype, err)) == ACHAR_OK)
        (void)achar_visit_spend(visit, strlen(type->dtype->descr));
    if (status == ACHAR_OK && !data->member) {
        achar_text bytes;
        status = achar_pickled_bytes(array->data, arena, &bytes, err);
        if (status == ACHAR_OK && !(data->member = add_bytes(l->table, bytes.data, bytes.size) + 1))
            status = achar_fail_memory(err);
    }
    if (status != ACHAR_OK)
        return status;
    *entry = (achar_entry){.view.dtype = type->dtype, .member = data->member - 1};
    status = achar_pickled_layout(array, arena, &entry->view, err);
    if (status == ACHAR_OK &&
        !achar_view_fits(&entry->view, 0, l->table->members[entry->member].size))
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "it has too few bytes for its shape");
    return status;
}

/* Returns the entry that the table had for this value before the listing, or NULL. */
static achar_entry *given_entry(const listing *l, const achar_value *value)
{
    const achar_value *id = value->kind == ACHAR_VALUE_PERSISTENT ? value->persistent_id : NULL;
    bool is_given = achar_value_is(id, ACHAR_VALUE_INT) &&
                    (uint64_t)id->integer < achar_torch_file_of(l->reader)->array_count;
    return is_given ? &l->table->entries[id->integer] : NULL;
}

/* Adds the value under the site's name if it is a dense tensor, a bare storage or an array. */
static achar_status list_value(listing *l, achar_visit *visit, const achar_site *site, bool *listed,
                               achar_error *err)
{
    achar_value *value = site->value;
    achar_pickled_array array;
    achar_torch_call call;
    achar_torch_storage storage;
    bool is_array = achar_as_numpy_array(value, &array) && array.shape;
    achar_entry *given = given_entry(l, value);
    *listed = is_array || given || achar_as_torch_tensor(value, &call) ||
              achar_as_torch_storage(value, &storage);
    made *known = &l->made[value->id];
    if (!*listed || (known->entry && site->aside))
        return ACHAR_OK;
    if (l->names.count + l->clashes.size / sizeof(char *) >= ACHAR_LIMIT_TENSORS)
        return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                          "the file is past the limit of %u tensors", ACHAR_LIMIT_TENSORS);
    achar_visit_found(visit);
    achar_visit_path_name(visit, site->path, &l->path);
    bool outranks = site->owned && !known->owned;
    known->owned |= site->owned;
    if (known->entry)
        return add_name(l, &l->table->entries[known->entry - 1], claim_name(l, site, ""), outranks,
                        err);
    if (given) {
        known->entry = (uint32_t)(given - l->table->entries) + 1;
        return (given->name = claim_name(l, site, "")) ? ACHAR_OK : achar_fail_memory(err);
    }

    achar_entry entry = {0};
    achar_status status =
        is_array ? describe_array(l, visit, &array, &entry, err)
                 : achar_torch_describe(l->reader, value, &l->table->arena, &entry, err);
    if (status == ACHAR_OK && achar_entry_is_absent(&entry) && !l->reader->salvaging)
        status = achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                            "its storage is missing from the file, or is too short");
    if (status != ACHAR_OK && status != ACHAR_E_MEMORY && err)
        achar_error_set(err, status, 0, ACHAR_NO_OFFSET, "tensor '%.200s': %s",
                        site->path && !l->path.failed ? (const char *)l->path.data : "arr_0",
                        err->message);
    if (status != ACHAR_OK || !entry.view.dtype)
        return status;
    status = add_entry(l, &entry, claim_name(l, site, ""), err);
    known->entry = (uint32_t)l->table->entry_count;
    return status == ACHAR_OK ? add_quantizer(l, site, err) : status;
}

/* Whether it is a call that achar.pickle, or the reader of plain pickles, puts around a tensor. */
static bool wraps_first_argument(const achar_value *call)
{
    static const char *const names[] = {"array_view",        "jax_array",   "jax_key",
                                        "tensor_attributes", "tensor_leaf", "tensor_parameter"};
    for (size_t i = 0; i < ACHAR_COUNT(names); i++)
        if (achar_value_is_call_of(call, "achar._rebuild", names[i]))
            return true;
    return false;
}

static achar_status visit(achar_visit *visit, const achar_site *site, void *context,
                          achar_error *err)
{
    const listing *l = context;
    if (l->guide && !(site->owned && achar_is_torch_tensor(site->value)))
        return l->guide(visit, site, l->guide_context, err);
    if (wraps_first_argument(site->value)) {
        achar_visit_into(visit, site, achar_value_argument(site->value, 0), NULL);
        achar_visit_into(visit, &(achar_site){.path = site->path, .aside = true},
                         achar_value_state(site->value), NULL);
        return ACHAR_OK;
    }
    bool listed;
    achar_status status = list_value(context, visit, site, &listed, err);
    if (status == ACHAR_OK && !achar_visit_tensor_parts(visit, site) && !listed)
        achar_visit_pass(visit, site);
    return status;
}

/* Names only the tensors that have no name yet. */
static achar_status visit_unnamed(achar_visit *each, const achar_site *site, void *context,
                                  achar_error *err)
{
    return visit(each, &(achar_site){site->value, site->path, .aside = true}, context, err);
}

/* Checks every persistent id, since a load also resolves those that no name leads to. */
static achar_status check_ids(const achar_reader *reader, const achar_pickle *pickle,
                              achar_error *err)
{
    for (size_t i = 0; i < pickle->persistents.count; i++) {
        const achar_value *id = pickle->persistents.at[i];
        achar_torch_storage storage;
        if (achar_as_torch_class(id))
            continue;
        if (!achar_as_torch_storage(id, &storage))
            return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                              "persistent id %zu of the pickle is not a storage of a known type",
                              i);
        size_t member = achar_torch_find_storage(reader, storage.key.data, storage.key.size);
        if (!reader->salvaging &&
            (member == ACHAR_NONE || reader->table.members[member].size < storage.size))
            return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                              "storage '%.*s' is missing from the file, or is too short",
                              (int)achar_min(storage.key.size, 64), storage.key.data);
    }
    return ACHAR_OK;
}

/* `l` has its reader, and may have a guide. */
static achar_status list_with(listing l, achar_error *err)
{
    const achar_torch_file *file = achar_torch_file_of(l.reader);
    l.table = &l.reader->table;
    l.made = achar_alloc_array(file->pickle.value_count, sizeof(made));
    achar_status status =
        l.made ? achar_pickle_visit(&file->pickle, false, visit, &l, err) : achar_fail_memory(err);
    achar_pickle rest = file->pickle;
    if (status == ACHAR_OK && (rest.root = file->rest))
        status = achar_pickle_visit(&rest, false, visit_unnamed, &l, err);
    if (status == ACHAR_OK)
        status = add_suffixes(&l, err);
    achar_buffer_free(&l.clashes);
    achar_free(l.made);
    achar_buffer_free(&l.path);
    achar_buffer_free(&l.name);
    achar_map_free(&l.names);
    return status == ACHAR_OK ? check_ids(l.reader, &file->pickle, err) : status;
}

achar_status achar_torch_list_tensors(achar_reader *reader, achar_error *err)
{
    return list_with((listing){.reader = reader}, err);
}

achar_status achar_torch_list_owned(achar_reader *reader, achar_visitor guide, void *context,
                                    achar_error *err)
{
    return list_with((listing){.reader = reader, .guide = guide, .guide_context = context}, err);
}
