/* Renames and removes the keys of a pickle's dicts. Edits are collected during a visit and applied
 * after it, since the visit's paths use the old keys. */
#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "ops/convert/rewrite.h"
#include "ops/saved_object.h"
#include "syntax/pickle/visit.h"

enum {
    MOST_NESTED_WRAPPERS = 8 /* a file's wrappers could form a cycle */
};

/* The pending change to one slot that holds a value. */
typedef struct edit {
    achar_value **slot;
    achar_value *mapping; /* set if the slot's key may be changed or removed */
    achar_value *new_key, *new_value;
    bool stripped;        /* the new key has lost the prefix */
    bool hoisted;         /* the pair moves to the outermost dict */
    bool dropped, wanted; /* both can be set, since a shared dict has several names */
} edit;

/* The flags in `marks`. */
enum {
    PLAIN = 1 << 0, /* a dict, list or tuple that is reached only through such containers */
    RENAMED = 1 << 1,
    EDITED = 1 << 2,
    EMPTIED = 1 << 3,     /* some of its pairs were hoisted */
    INTERPRETED = 1 << 4, /* it lies in an object that interprets its contents */
};

typedef struct editor {
    achar_pickle *pickle;
    achar_key_editing *editing;
    uint8_t *marks; /* by value id; values made by edits have none */
    edit **edits;
    size_t count, capacity;
    achar_map by_slot;
    achar_buffer name, new_name;
    achar_arena arena;
} editor;

static edit *find_edit(const editor *e, achar_value **slot)
{
    size_t index = achar_map_get(&e->by_slot, (const void *)&slot, sizeof slot);
    return index == ACHAR_NONE ? NULL : e->edits[index];
}

static edit *edit_of(editor *e, achar_value **slot)
{
    edit *found = find_edit(e, slot);
    if (found)
        return found;
    edit **edits = achar_grow((void *)e->edits, &e->capacity, e->count + 1, sizeof(edit *));
    if (!edits)
        return NULL;
    e->edits = edits;
    edit *made = achar_arena_copy(&e->arena, &(edit){.slot = slot}, sizeof *made);
    size_t *index =
        made ? achar_map_place(&e->by_slot, (const void *)&made->slot, sizeof slot) : NULL;
    if (!index)
        return NULL;
    *index = e->count;
    return edits[e->count++] = made;
}

static achar_value **slot_of(const editor *e, const achar_path *path)
{
    return path ? path->slot : &e->pickle->root;
}

/* Whether the value at the end of the path is an item of a plain container. */
static bool lies_in_plain(const editor *e, const achar_path *path)
{
    achar_value **parent = path ? slot_of(e, path->parent) : NULL;
    return !path || (parent && e->marks[(*parent)->id] & PLAIN &&
                     (!path->mapping || path->mapping == *parent));
}

static achar_text contents(const achar_buffer *buffer)
{
    return (achar_text){(const char *)buffer->data, buffer->failed ? 0 : buffer->size};
}

static achar_value *new_key(editor *e, achar_text text)
{
    text.data = achar_arena_copy(&e->pickle->arena, text.data, text.size);
    return achar_value_new_str(e->pickle, text);
}

/* Returns the new form of `key`, in the dict whose path is the first `start` bytes of `e->name`.
 * `ending` is appended while renaming: with ".x", a module's name is treated like its tensors'. */
static achar_text rename_key(editor *e, size_t start, achar_text key, const char *ending,
                             achar_renamed *renamed)
{
    e->name.size = start;
    achar_buffer_put(&e->name, key.data, key.size);
    achar_buffer_put_text(&e->name, ending);
    *renamed = achar_rename(e->editing->renaming, contents(&e->name), start, &e->new_name);
    achar_text name = contents(&e->new_name);
    size_t skipped = achar_min(renamed->key_start, name.size);
    return (achar_text){name.data + skipped,
                        name.size - achar_min(name.size, skipped + strlen(ending))};
}

/* Renames the keys of a state_dict's `_metadata`, which are names of modules. A wrapper and its
 * module then have the same key, and the later one wins, which is the module's. */
static bool rename_metadata(editor *e, achar_value *mapping, size_t start)
{
    achar_value *metadata = achar_value_attribute(mapping, "_metadata");
    achar_values *pairs = achar_value_pairs(metadata);
    if (!pairs || e->marks[metadata->id] & RENAMED)
        return true;
    e->marks[metadata->id] |= RENAMED;
    for (size_t i = 0; i < pairs->count; i += 2) {
        if (!achar_value_is_text(pairs->at[i]) || !pairs->at[i]->text.size)
            continue;
        achar_renamed renamed;
        if (!(pairs->at[i] = new_key(e, rename_key(e, start, pairs->at[i]->text, ".x", &renamed))))
            return false;
    }
    return true;
}

static bool rename_pairs(editor *e, achar_visit *visit, const achar_site *site)
{
    achar_value *mapping = site->value;
    achar_values *pairs = achar_value_pairs(mapping);
    e->marks[mapping->id] |= RENAMED;
    achar_visit_path_name(visit, site->path, &e->name);
    achar_buffer_put_text(&e->name, site->path ? "." : "");
    size_t start = e->name.size;
    bool changed = false;
    for (size_t i = 0; i < pairs->count; i += 2) {
        const achar_value *key = pairs->at[i];
        if (!achar_value_is_text(key) || !achar_visit_spend(visit, start + key->text.size))
            continue;
        achar_renamed renamed;
        achar_text text = rename_key(e, start, key->text, "", &renamed);
        bool hoisted = site->path && renamed.stripped && !renamed.key_start;
        if (!hoisted && text.size == key->text.size)
            continue;
        edit *change = edit_of(e, &pairs->at[i + 1]);
        if (!change || !(change->new_key = new_key(e, text)))
            return false;
        change->mapping = mapping;
        change->stripped = renamed.stripped;
        change->hoisted = hoisted;
        changed = true;
    }
    return (!changed || rename_metadata(e, mapping, start)) && !e->name.failed &&
           !e->new_name.failed;
}

static bool is_stripped(const editor *e, achar_visit *visit, const achar_path *path)
{
    for (; path && achar_visit_spend(visit, 0); path = path->parent) {
        const edit *change = path->slot ? find_edit(e, path->slot) : NULL;
        if (change && change->stripped)
            return true;
    }
    return false;
}

/* Whether the object's own code rebuilds it from its contents, and so may fail on a None, as a
 * torch.Generator's does. Containers and objects that only have attributes take any value. */
static bool interprets_contents(const achar_value *value)
{
    static const char *const harmless[] = {"__builtin__",
                                           "builtins",
                                           "collections",
                                           "copy_reg",
                                           "copyreg",
                                           "functools",
                                           "types",
                                           "torch._dynamo.eval_frame",
                                           "torch.fx.graph_module"};
    if (value->kind != ACHAR_VALUE_OBJECT || achar_value_is_mapping(value))
        return false;
    const achar_value *callable = value->object->callable, *state = achar_value_state(value);
    for (size_t i = 0; callable->kind == ACHAR_VALUE_GLOBAL && i < ACHAR_COUNT(harmless); i++)
        if (achar_text_is(callable->global->module, harmless[i]))
            return false;
    const achar_value *slots = achar_value_item(state, 1);
    bool has_attributes = achar_value_is_mapping(slots && state->items.count == 2 ? slots : state);
    return value->object->making == ACHAR_MADE_BY_CALL || (state && !has_attributes);
}

static bool is_needed_by_object(const editor *e, achar_visit *visit, const achar_path *path)
{
    for (; path && achar_visit_spend(visit, 0); path = path->parent) {
        achar_value **holder = slot_of(e, path->parent);
        if (holder)
            return e->marks[(*holder)->id] & INTERPRETED || interprets_contents(*holder);
    }
    return false;
}

static achar_status visit_tensor(editor *e, achar_visit *visit, const achar_site *site,
                                 achar_error *err)
{
    const achar_path *path = site->path;
    achar_key_editing *editing = e->editing;
    achar_visit_found(visit);
    achar_visit_path_name(visit, path, &e->name);
    achar_value **slot = slot_of(e, path);
    if (!slot || (path && path->is_key) || e->name.failed)
        return ACHAR_OK;
    const char *name = path ? (const char *)e->name.data : "arr_0";
    bool drops = editing->drops(editing->context, site->value, name);
    if (!drops && editing->owns_names && editing->renaming->prefix && !site->aside &&
        achar_rename(editing->renaming, contents(&e->name), 0, &e->new_name).stripped &&
        !is_stripped(e, visit, path))
        return achar_fail(
            err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
            "cannot strip the prefix from '%.300s', which lies in an object or a list; "
            "--weights-only writes the tensors alone",
            name);
    if (drops && editing->protects_objects && !site->owned && is_needed_by_object(e, visit, path))
        return achar_fail(
            err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
            "cannot leave out '%.300s', since the object that holds it may not load without it; "
            "keep it, or write the tensors alone with --weights-only",
            name);
    edit *change = edit_of(e, slot);
    if (!change)
        return achar_fail_memory(err);
    change->dropped |= drops;
    change->wanted |= !drops;
    if (path && path->mapping && lies_in_plain(e, path))
        change->mapping = path->mapping;
    else if (drops && editing->owns_names &&
             !(change->new_value = achar_value_new(e->pickle, ACHAR_VALUE_NONE)))
        return achar_fail_memory(err);
    return ACHAR_OK;
}

static bool unwrap_module(editor *e, achar_value **slot)
{
    achar_value *module = *slot, *inner;
    for (int i = 0; i < MOST_NESTED_WRAPPERS && (inner = achar_value_wrapped_module(module)); i++)
        module = inner;
    if (module == *slot)
        return true;
    edit *change = edit_of(e, slot);
    if (change)
        change->new_value = module;
    return change != NULL;
}

static achar_status visit(achar_visit *visit, const achar_site *site, void *context,
                          achar_error *err)
{
    editor *e = context;
    achar_value *value = site->value, **slot = slot_of(e, site->path);
    if (achar_value_is_tensor(value))
        return visit_tensor(e, visit, site, err);
    bool ok = true;
    /* An object's state, or its sole argument, is visited under the object's own slot. Skip it. */
    if (slot && *slot == value) {
        const achar_renaming *renaming = e->editing->renaming;
        bool is_mapping = achar_value_is_mapping(value);
        bool is_sequence = value->kind == ACHAR_VALUE_LIST || value->kind == ACHAR_VALUE_TUPLE;
        if ((is_mapping || is_sequence) && lies_in_plain(e, site->path))
            e->marks[value->id] |= PLAIN;
        if (is_needed_by_object(e, visit, site->path))
            e->marks[value->id] |= INTERPRETED;
        if (is_mapping && !(e->marks[value->id] & RENAMED) && !site->aside &&
            (renaming->unwrap || renaming->prefix))
            ok = rename_pairs(e, visit, site);
        else if (renaming->unwrap && e->editing->owns_names)
            ok = unwrap_module(e, slot);
    }
    (void)achar_visit_enter(visit, site);
    return ok ? ACHAR_OK : achar_fail_memory(err);
}

/* A removed pair has NULL for its key until its mapping is compacted. */
static bool apply(editor *e, const edit *change, achar_values *hoisted)
{
    bool dropped = change->dropped && !change->wanted;
    if (change->new_value && (dropped || !change->dropped)) {
        *change->slot = change->new_value;
        e->editing->changed = true;
    }
    if (!change->mapping || (!dropped && !change->new_key))
        return true;
    e->editing->changed = true;
    e->marks[change->mapping->id] |= EDITED | (change->hoisted ? EMPTIED : 0);
    change->slot[-1] = dropped || change->hoisted ? NULL : change->new_key;
    return dropped || !change->hoisted ||
           achar_values_add(e->pickle, hoisted, (achar_value *[]){change->new_key, *change->slot},
                            2);
}

static achar_status compact(achar_values *pairs, achar_error *err)
{
    achar_map keys = {0};
    achar_status status = ACHAR_OK;
    uint32_t kept = 0;
    for (size_t i = 0; i < pairs->count; i += 2) {
        achar_value *key = pairs->at[i];
        if (!key)
            continue;
        pairs->at[kept++] = key;
        pairs->at[kept++] = pairs->at[i + 1];
        if (!achar_value_is_text(key) || status != ACHAR_OK)
            continue;
        size_t *seen = achar_map_place(&keys, key->text.data, key->text.size);
        if (!seen)
            status = achar_fail_memory(err);
        else if (*seen != ACHAR_NONE)
            status = achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                                "names would collide: two keys of a dict would both be '%.*s'",
                                (int)achar_min(key->text.size, 300), key->text.data);
        else
            *seen = i;
    }
    pairs->count = kept;
    achar_map_free(&keys);
    return status;
}

/* Adds the hoisted pairs to the outermost dict, and removes the dicts that they left empty. */
static achar_status hoist(editor *e, const achar_values *hoisted, achar_error *err)
{
    if (!achar_value_is_mapping(e->pickle->root))
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "cannot strip the prefix, since the file holds an object or a list and "
                          "not a dict; --weights-only writes the tensors alone");
    achar_values *pairs = achar_value_pairs(e->pickle->root);
    for (size_t i = 0; i < pairs->count; i += 2) {
        achar_value *value = pairs->at[i + 1];
        if (achar_value_is_mapping(value) && e->marks[value->id] & EMPTIED &&
            !achar_value_pairs(value)->count)
            pairs->at[i] = NULL;
    }
    return achar_values_add(e->pickle, pairs, hoisted->at, hoisted->count) ? compact(pairs, err)
                                                                           : achar_fail_memory(err);
}

static achar_status apply_all(editor *e, achar_error *err)
{
    achar_values hoisted = {0};
    for (size_t i = 0; i < e->count; i++)
        if (!apply(e, e->edits[i], &hoisted))
            return achar_fail_memory(err);
    achar_status status = ACHAR_OK;
    for (size_t i = 0; i < e->count && status == ACHAR_OK; i++) {
        achar_value *mapping = e->edits[i]->mapping;
        if (mapping && e->marks[mapping->id] & EDITED) {
            e->marks[mapping->id] &= (uint8_t)~EDITED;
            status = compact(achar_value_pairs(mapping), err);
        }
    }
    return status == ACHAR_OK && hoisted.count ? hoist(e, &hoisted, err) : status;
}

achar_status achar_edit_keys(achar_pickle *pickle, achar_key_editing *editing, achar_error *err)
{
    /* A whole optimizer goes with a whole model, whose wrappers only a torch file loses. */
    achar_status status = achar_unwrap_param_names(pickle, editing->renaming, editing->owns_names,
                                                   &editing->changed, err);
    if (status != ACHAR_OK)
        return status;
    editor e = {
        .pickle = pickle, .editing = editing, .marks = achar_alloc_array(pickle->value_count, 1)};
    status = e.marks ? achar_pickle_visit(pickle, false, visit, &e, err) : achar_fail_memory(err);
    if (status == ACHAR_OK)
        status = apply_all(&e, err);
    achar_free(e.marks);
    achar_free((void *)e.edits);
    achar_map_free(&e.by_slot);
    achar_buffer_free(&e.name);
    achar_buffer_free(&e.new_name);
    achar_arena_free(&e.arena);
    return status;
}
