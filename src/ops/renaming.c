#include "ops/renaming.h"

#include "base/checked.h"
#include "base/error.h"
#include "ops/saved_object.h"
#include "syntax/pickle/visit.h"
#include "tensor/names.h"

#define PARALLEL ACHAR_PARALLEL_STEP "."

enum {
    LONGEST_SCOPE = 1024
};

/* A scope is a prefix at which a state_dict may begin, such as "" or "model.". These are its flags.
 * The first two describe what follows it in names, once reserved steps are skipped. */
enum {
    HAS_PARALLEL = 1 << 0, /* some name continues with `module.` */
    HAS_OTHER = 1 << 1,    /* some name continues with anything else */
    IS_MODULE = 1 << 2,    /* a saved module is here, and any `module` is its real child */
    BEGINS_KEYS = 1 << 3,  /* it is the path of a dict, not that path plus the prefix to strip */
};

typedef struct analysis {
    achar_renaming *renaming;
    const achar_name_list *name_list;
    achar_buffer name;
} analysis;

static achar_text rest_of(achar_text name, size_t start)
{
    return (achar_text){name.data + start, name.size - start};
}

static size_t next_step(achar_text name, size_t start)
{
    const char *dot = memchr(name.data + start, '.', name.size - start);
    return dot ? (size_t)(dot - name.data) + 1 : name.size;
}

/* A step counts only with its dot, since a tensor's own name is never a wrapper's. */
static bool is_reserved_at(achar_text name, size_t start)
{
    size_t end = next_step(name, start);
    return end > start && name.data[end - 1] == '.' &&
           achar_is_reserved_step((achar_text){name.data + start, end - start - 1});
}

static size_t scope_at(const achar_renaming *renaming, achar_text name, size_t start)
{
    return start <= LONGEST_SCOPE ? achar_map_get(&renaming->scopes, name.data, start) : ACHAR_NONE;
}

static bool has_prefix(const achar_renaming *renaming, achar_text name)
{
    return renaming->prefix && achar_text_starts(name, renaming->prefix) &&
           name.size > strlen(renaming->prefix);
}

static bool strips_at(const achar_renaming *renaming, achar_text name, size_t start, size_t scope)
{
    bool in_place = renaming->place == ACHAR_PREFIX_STARTS_KEYS
                        ? scope != ACHAR_NONE && scope & BEGINS_KEYS
                        : renaming->place == ACHAR_PREFIX_STARTS_NAMES && start == 0;
    return in_place && has_prefix(renaming, rest_of(name, start));
}

achar_renamed achar_rename(const achar_renaming *renaming, achar_text name, size_t key_start,
                           achar_buffer *out)
{
    achar_renamed renamed = {0};
    bool in_wrapper = false; /* a `module.` here would be a wrapper's */
    out->size = 0;
    for (size_t start = 0, end; start < name.size; start = end) {
        size_t scope = scope_at(renaming, name, start);
        if (scope != ACHAR_NONE)
            in_wrapper = (scope & (HAS_PARALLEL | HAS_OTHER | IS_MODULE)) == HAS_PARALLEL;
        end = next_step(name, start);
        achar_text step = {name.data + start, end - start};
        if (!renamed.stripped && strips_at(renaming, name, start, scope)) {
            renamed.stripped = true;
            in_wrapper = false;
            end = start + strlen(renaming->prefix);
        } else if (in_wrapper && achar_text_is(step, PARALLEL) && end < name.size) {
            in_wrapper = false;
        } else if (!renaming->unwrap || end == name.size || !is_reserved_at(name, start)) {
            in_wrapper = false;
            achar_buffer_put(out, step.data, step.size);
            if (start < key_start)
                renamed.key_start = out->size;
        }
    }
    const char *text = achar_buffer_text(out);
    if (text && renaming->place == ACHAR_PREFIX_STARTS_UNWRAPPED_NAMES &&
        has_prefix(renaming, (achar_text){text, out->size})) {
        size_t size = strlen(renaming->prefix);
        out->size -= size;
        memmove(out->data, text + size, out->size + 1);
        renamed.key_start -= achar_min(renamed.key_start, size);
        renamed.stripped = true;
    }
    return renamed;
}

void achar_unwrap_name(achar_text name, bool is_parallel, achar_buffer *out)
{
    out->size = 0;
    for (size_t start = 0, end; start < name.size; start = end) {
        end = next_step(name, start);
        achar_text step = {name.data + start, end - start};
        if (is_parallel && !out->size && achar_text_is(step, PARALLEL))
            is_parallel = false;
        else if (!is_reserved_at(name, start))
            achar_buffer_put(out, step.data, step.size);
    }
}

bool achar_renaming_keeps(const achar_renaming *renaming, achar_text name)
{
    for (size_t i = 0; i < renaming->count; i++) {
        achar_text kept = achar_text_over(renaming->names[i]);
        size_t start = kept.size - name.size;
        if (kept.size >= name.size && (!start || kept.data[start - 1] == '.') &&
            achar_text_is(name, kept.data + start))
            return true;
    }
    return false;
}

static bool add_scope(analysis *a, size_t flags)
{
    achar_renaming *renaming = a->renaming;
    if (a->name.size > LONGEST_SCOPE)
        return true;
    const char *text = achar_buffer_text(&a->name);
    const char *key = text ? achar_arena_text(&renaming->arena, text, a->name.size) : NULL;
    size_t *scope = key ? achar_map_place(&renaming->scopes, key, a->name.size) : NULL;
    if (scope)
        *scope = (*scope == ACHAR_NONE ? 0 : *scope) | flags;
    return scope != NULL;
}

/* Adds a scope at `a->name`, and one after the prefix to strip there. */
static bool add_scopes(analysis *a)
{
    if (!add_scope(a, BEGINS_KEYS))
        return false;
    achar_buffer_put_text(&a->name, a->renaming->prefix ? a->renaming->prefix : "");
    return add_scope(a, 0);
}

static bool has_dotted_key(achar_value *mapping)
{
    const achar_values *pairs = achar_value_pairs(mapping);
    for (size_t i = 0; i < pairs->count; i += 2)
        if (achar_value_is_text(pairs->at[i]) &&
            memchr(pairs->at[i]->text.data, '.', achar_min(pairs->at[i]->text.size, LONGEST_SCOPE)))
            return true;
    return false;
}

/* Sets HAS_PARALLEL or HAS_OTHER on each scope that the name passes through. The name of a module
 * ends in a dot, and says nothing about its own scope. */
static void classify_name(achar_renaming *renaming, achar_text name)
{
    for (size_t start = 0, next = 0; start < name.size; start = next_step(name, start)) {
        for (next = achar_max(next, start); is_reserved_at(name, next);)
            next = next_step(name, next);
        size_t *scope = next == name.size || scope_at(renaming, name, start) == ACHAR_NONE
                            ? NULL
                            : achar_map_place(&renaming->scopes, name.data, start);
        if (scope)
            *scope |= achar_text_starts(rest_of(name, next), PARALLEL) ? HAS_PARALLEL : HAS_OTHER;
    }
}

/* A state_dict's `_metadata` also names the modules without tensors. One of those beside `module`,
 * such as `act`, shows that `module` is a real child. `a->name` holds the dict's path. */
static void classify_modules(analysis *a, achar_visit *visit, const achar_values *metadata)
{
    size_t start = a->name.size;
    for (size_t i = 0; metadata && i < metadata->count; i += 2) {
        const achar_value *key = metadata->at[i];
        size_t size = achar_value_is_text(key) ? key->text.size : 0;
        if (!achar_visit_spend(visit, start + size) || !size)
            continue;
        a->name.size = start;
        achar_buffer_put(&a->name, key->text.data, size);
        achar_buffer_put_byte(&a->name, '.');
        classify_name(a->renaming, (achar_text){(const char *)a->name.data, a->name.size});
    }
}

static achar_status visit(achar_visit *visit, const achar_site *site, void *context,
                          achar_error *err)
{
    analysis *a = context;
    achar_value *value = site->value;
    if (achar_value_is_tensor(value)) {
        achar_visit_found(visit);
        return ACHAR_OK;
    }
    if (!achar_visit_enter(visit, site))
        return ACHAR_OK;
    /* Our archives leave wrappers' steps out of a module's names. In a torch file, an unknown
     * class with `device_ids` may be a subclass of DataParallel, so there the names decide. */
    bool has_steps = a->name_list->reader->format->pickle_kind == ACHAR_PICKLE_OF_STORAGES;
    bool is_module = achar_value_attribute(value, "_modules") != NULL;
    bool is_wrapper = has_steps && (achar_value_wrapped_module(value) ||
                                    (is_module && achar_value_attribute(value, "device_ids")));
    if (!is_wrapper && !is_module && !(achar_value_pairs(value) && has_dotted_key(value)))
        return ACHAR_OK;
    achar_visit_path_name(visit, site->path, &a->name);
    achar_buffer_put_text(&a->name, site->path ? "." : "");
    size_t size = a->name.size;
    if (!(is_module && !is_wrapper ? add_scope(a, IS_MODULE) : add_scopes(a)))
        return achar_fail_memory(err);
    a->name.size = size;
    if (a->renaming->unwrap)
        classify_modules(a, visit, achar_value_pairs(achar_value_attribute(value, "_metadata")));
    return a->name.failed ? achar_fail_memory(err) : ACHAR_OK;
}

/* A flattened checkpoint no longer shows where its dicts began, except under the usual key. */
static bool add_flattened_scopes(analysis *a)
{
    static const char ending[] = "state_dict.";
    for (size_t i = 0; i < a->name_list->count; i++) {
        achar_text name = achar_text_over(a->name_list->rows[i].key);
        size_t size = next_step(name, 0);
        if (size < strlen(ending) ||
            !achar_text_starts(rest_of(name, size - strlen(ending)), ending) ||
            scope_at(a->renaming, name, size) != ACHAR_NONE)
            continue;
        a->name.size = 0;
        achar_buffer_put(&a->name, name.data, size);
        if (!add_scopes(a))
            return false;
    }
    return true;
}

static achar_status find_scopes(analysis *a, achar_error *err)
{
    const achar_reader *reader = a->name_list->reader;
    a->name.size = 0;
    if (!add_scopes(a) || !add_flattened_scopes(a))
        return achar_fail_memory(err);
    achar_saved_object object;
    achar_status status = achar_saved_object_read(&object, reader, reader->pickle, err);
    if (status == ACHAR_OK && object.pickle.root)
        status = achar_pickle_visit(&object.pickle, false, visit, a, err);
    achar_saved_object_free(&object);
    return status;
}

/* Notes a `module.` that has to stay, and fails if the name also exists without it. */
static achar_status check_kept_wrapper(analysis *a, const char *key, achar_error *err)
{
    achar_text name = achar_text_over(key);
    for (size_t start = 0; start < name.size; start = next_step(name, start)) {
        size_t scope = scope_at(a->renaming, name, start);
        if (scope == ACHAR_NONE || (scope & (HAS_OTHER | IS_MODULE)) != HAS_OTHER ||
            !achar_text_starts(rest_of(name, start), PARALLEL))
            continue;
        a->renaming->still_wrapped = key;
        a->name.size = 0;
        achar_buffer_put(&a->name, key, start);
        achar_buffer_put_text(&a->name, key + start + strlen(PARALLEL));
        const char *bare = achar_buffer_text(&a->name);
        if (!bare)
            return achar_fail_memory(err);
        if (achar_reader_find(a->name_list->reader, bare, a->name.size) != ACHAR_NONE)
            return achar_fail_collision(key, bare, bare, err);
    }
    return ACHAR_OK;
}

static bool strips_any(analysis *a)
{
    for (size_t i = 0; i < a->name_list->count; i++)
        if (achar_rename(a->renaming, achar_text_over(a->name_list->rows[i].key), 0, &a->name)
                .stripped)
            return true;
    return false;
}

/* Extends `model` to `model.` if a name starts so, to neither leave a dot nor cut `model_ema`. */
static bool complete_prefix(analysis *a)
{
    achar_renaming *renaming = a->renaming;
    size_t size = strlen(renaming->prefix);
    for (size_t i = 0; renaming->prefix[size - 1] != '.' && i < a->name_list->count; i++) {
        const char *key = a->name_list->rows[i].key;
        if (strncmp(key, renaming->prefix, size) == 0 && key[size] == '.')
            return (renaming->prefix = achar_arena_text(&renaming->arena, key, size + 1));
    }
    return true;
}

static achar_status analyze(analysis *a, achar_error *err)
{
    achar_renaming *renaming = a->renaming;
    const achar_name_list *name_list = a->name_list;
    if (renaming->prefix && !complete_prefix(a))
        return achar_fail_memory(err);
    achar_status status = find_scopes(a, err);
    for (size_t i = 0; renaming->unwrap && i < name_list->count; i++)
        classify_name(renaming, achar_text_over(name_list->rows[i].key));
    for (size_t i = 0; renaming->unwrap && i < name_list->count && status == ACHAR_OK; i++)
        status = check_kept_wrapper(a, name_list->rows[i].key, err);
    renaming->place = ACHAR_PREFIX_STARTS_NAMES;
    while (renaming->place != ACHAR_PREFIX_NOWHERE && !strips_any(a))
        renaming->place++;
    return status;
}

achar_status achar_renaming_init(achar_renaming *renaming, const achar_name_list *name_list,
                                 bool unwrap, const char *prefix, achar_error *err)
{
    *renaming = (achar_renaming){.unwrap = unwrap,
                                 .prefix = prefix && *prefix ? prefix : NULL,
                                 .place = ACHAR_PREFIX_NOWHERE,
                                 .count = name_list->count};
    if (!(renaming->names = achar_arena_array(&renaming->arena, name_list->count, sizeof(char *))))
        return achar_fail_memory(err);
    analysis a = {.renaming = renaming, .name_list = name_list};
    achar_status status = unwrap || renaming->prefix ? analyze(&a, err) : ACHAR_OK;
    for (size_t i = 0; i < name_list->count && status == ACHAR_OK; i++) {
        (void)achar_rename(renaming, achar_text_over(name_list->rows[i].key), 0, &a.name);
        if (a.name.failed || !(renaming->names[i] = achar_arena_text(
                                   &renaming->arena, (const char *)a.name.data, a.name.size)))
            status = achar_fail_memory(err);
    }
    achar_buffer_free(&a.name);
    return status;
}

void achar_renaming_free(achar_renaming *renaming)
{
    achar_map_free(&renaming->scopes);
    achar_arena_free(&renaming->arena);
    *renaming = (achar_renaming){0};
}

achar_status achar_fail_collision(const char *one, const char *other, const char *name,
                                  achar_error *err)
{
    return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                      "names would collide: '%.140s' and '%.140s' would both become '%.140s'", one,
                      other, name);
}
