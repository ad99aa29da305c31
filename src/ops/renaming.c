#include "ops/renaming.h"

#include "base/checked.h"
#include "base/error.h"
#include "ops/saved_object.h"
#include "syntax/pickle/visit.h"

#define COMPILED "_orig_mod."
#define PARALLEL "module."

enum {
    LONGEST_SCOPE = 1024
};

/* Of a scope, which is a place where a state_dict may begin. */
enum {
    HAS_PARALLEL = 1 << 0, /* a name that goes on with `module.`, perhaps after `_orig_mod.` */
    HAS_COMPILED = 1 << 1, /* one that goes on with `_orig_mod.` alone */
    HAS_BARE = 1 << 2,
    BEGINS_KEYS = 1 << 3, /* it is a dict's own place, and not one after the prefix */
};

typedef struct planner {
    achar_renaming *renaming;
    const achar_name_list *name_list;
    achar_buffer name;
} planner;

static achar_text rest_of(achar_text name, size_t start)
{
    return (achar_text){name.data + start, name.size - start};
}

static size_t next_step(achar_text name, size_t start)
{
    const char *dot = memchr(name.data + start, '.', name.size - start);
    return dot ? (size_t)(dot - name.data) + 1 : name.size;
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
    size_t wrappers = 0; /* of the scope whose first steps these are */
    out->size = 0;
    for (size_t start = 0, end; start < name.size; start = end) {
        size_t scope = scope_at(renaming, name, start);
        if (scope != ACHAR_NONE && !wrappers && !(scope & HAS_BARE))
            wrappers = scope & (HAS_PARALLEL | HAS_COMPILED);
        end = next_step(name, start);
        achar_text step = {name.data + start, end - start};
        if (!renamed.stripped && strips_at(renaming, name, start, scope)) {
            renamed.stripped = true;
            wrappers = 0;
            end = start + strlen(renaming->prefix);
        } else if (wrappers && achar_text_is(step, PARALLEL) && end < name.size) {
            wrappers = 0;
        } else if (renaming->unwrap && achar_text_is(step, COMPILED) && end < name.size) {
            wrappers = wrappers == HAS_PARALLEL ? wrappers : 0;
        } else {
            wrappers = 0;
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

static bool add_scope(planner *p, size_t flags)
{
    achar_renaming *renaming = p->renaming;
    if (p->name.size > LONGEST_SCOPE)
        return true;
    const char *text = achar_buffer_text(&p->name);
    const char *key = text ? achar_arena_text(&renaming->arena, text, p->name.size) : NULL;
    size_t *scope = key ? achar_map_place(&renaming->scopes, key, p->name.size) : NULL;
    if (scope)
        *scope = (*scope == ACHAR_NONE ? 0 : *scope) | flags;
    return scope != NULL;
}

/* For the place that `name` holds, and the place after the prefix there. */
static bool add_scopes(planner *p)
{
    if (!add_scope(p, BEGINS_KEYS))
        return false;
    achar_buffer_put_text(&p->name, p->renaming->prefix ? p->renaming->prefix : "");
    return add_scope(p, 0);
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

static achar_status visit(achar_visit *visit, const achar_site *site, void *context,
                          achar_error *err)
{
    planner *p = context;
    if (achar_value_is_tensor(site->value)) {
        achar_visit_found(visit);
        return ACHAR_OK;
    }
    if (achar_visit_enter(visit, site) && site->path &&
        (achar_value_wrapped_module(site->value) ||
         (achar_value_pairs(site->value) && has_dotted_key(site->value)))) {
        achar_visit_path_name(visit, site->path, &p->name);
        achar_buffer_put_byte(&p->name, '.');
        if (!add_scopes(p))
            return achar_fail_memory(err);
    }
    return ACHAR_OK;
}

/* Flattening a checkpoint hides where its dicts began, except for the customary name. */
static bool add_flattened_scopes(planner *p)
{
    static const char ending[] = "state_dict.";
    for (size_t i = 0; i < p->name_list->count; i++) {
        achar_text name = achar_text_over(p->name_list->rows[i].key);
        size_t size = next_step(name, 0);
        if (size < strlen(ending) ||
            !achar_text_starts(rest_of(name, size - strlen(ending)), ending) ||
            scope_at(p->renaming, name, size) != ACHAR_NONE)
            continue;
        p->name.size = 0;
        achar_buffer_put(&p->name, name.data, size);
        if (!add_scopes(p))
            return false;
    }
    return true;
}

static achar_status find_scopes(planner *p, achar_error *err)
{
    const achar_reader *reader = p->name_list->reader;
    p->name.size = 0;
    if (!add_scopes(p) || !add_flattened_scopes(p))
        return achar_fail_memory(err);
    achar_saved_object object;
    achar_status status = achar_saved_object_read(&object, reader, reader->pickle, err);
    if (status == ACHAR_OK && object.pickle.root)
        status = achar_pickle_visit(&object.pickle, false, visit, p, err);
    achar_saved_object_free(&object);
    return status;
}

static void judge_scopes(achar_renaming *renaming, achar_text name)
{
    for (size_t start = 0; start < name.size; start = next_step(name, start)) {
        achar_text rest = rest_of(name, start);
        bool parallel =
            achar_text_starts(rest, PARALLEL) || achar_text_starts(rest, COMPILED PARALLEL);
        size_t *scope = scope_at(renaming, name, start) == ACHAR_NONE
                            ? NULL
                            : achar_map_place(&renaming->scopes, name.data, start);
        if (scope)
            *scope |= parallel                            ? HAS_PARALLEL
                      : achar_text_starts(rest, COMPILED) ? HAS_COMPILED
                                                          : HAS_BARE;
    }
}

static achar_status check_kept_wrapper(planner *p, const char *key, achar_error *err)
{
    achar_text name = achar_text_over(key);
    for (size_t start = 0; start < name.size; start = next_step(name, start)) {
        size_t scope = scope_at(p->renaming, name, start);
        if (scope == ACHAR_NONE || !(scope & HAS_BARE) ||
            !achar_text_starts(rest_of(name, start), PARALLEL))
            continue;
        p->renaming->still_wrapped = key;
        p->name.size = 0;
        achar_buffer_put(&p->name, key, start);
        achar_buffer_put_text(&p->name, key + start + strlen(PARALLEL));
        const char *bare = achar_buffer_text(&p->name);
        if (!bare)
            return achar_fail_memory(err);
        if (achar_reader_find(p->name_list->reader, bare, p->name.size) != ACHAR_NONE)
            return achar_fail_collision(key, bare, bare, err);
    }
    return ACHAR_OK;
}

static bool strips_any(planner *p)
{
    for (size_t i = 0; i < p->name_list->count; i++)
        if (achar_rename(p->renaming, achar_text_over(p->name_list->rows[i].key), 0, &p->name)
                .stripped)
            return true;
    return false;
}

/* `model` means `model.` if a name starts so: it should neither leave a dot nor cut `model_ema`. */
static bool complete_prefix(planner *p)
{
    achar_renaming *renaming = p->renaming;
    size_t size = strlen(renaming->prefix);
    for (size_t i = 0; renaming->prefix[size - 1] != '.' && i < p->name_list->count; i++) {
        const char *key = p->name_list->rows[i].key;
        if (strncmp(key, renaming->prefix, size) == 0 && key[size] == '.')
            return (renaming->prefix = achar_arena_text(&renaming->arena, key, size + 1));
    }
    return true;
}

static achar_status study(planner *p, achar_error *err)
{
    achar_renaming *renaming = p->renaming;
    const achar_name_list *name_list = p->name_list;
    if (renaming->prefix && !complete_prefix(p))
        return achar_fail_memory(err);
    achar_status status = find_scopes(p, err);
    for (size_t i = 0; renaming->unwrap && i < name_list->count; i++)
        judge_scopes(renaming, achar_text_over(name_list->rows[i].key));
    for (size_t i = 0; renaming->unwrap && i < name_list->count && status == ACHAR_OK; i++)
        status = check_kept_wrapper(p, name_list->rows[i].key, err);
    renaming->place = ACHAR_PREFIX_STARTS_NAMES;
    while (renaming->place != ACHAR_PREFIX_NOWHERE && !strips_any(p))
        renaming->place++;
    return status;
}

achar_status achar_renaming_init(achar_renaming *renaming, const achar_name_list *name_list,
                                 bool unwrap, const char *prefix, achar_error *err)
{
    *renaming = (achar_renaming){.unwrap = unwrap,
                                 .prefix = prefix && *prefix ? prefix : NULL,
                                 .place = ACHAR_PREFIX_NOWHERE};
    if (!(renaming->names = achar_arena_array(&renaming->arena, name_list->count, sizeof(char *))))
        return achar_fail_memory(err);
    planner p = {.renaming = renaming, .name_list = name_list};
    achar_status status = unwrap || renaming->prefix ? study(&p, err) : ACHAR_OK;
    for (size_t i = 0; i < name_list->count && status == ACHAR_OK; i++) {
        (void)achar_rename(renaming, achar_text_over(name_list->rows[i].key), 0, &p.name);
        if (p.name.failed || !(renaming->names[i] = achar_arena_text(
                                   &renaming->arena, (const char *)p.name.data, p.name.size)))
            status = achar_fail_memory(err);
    }
    achar_buffer_free(&p.name);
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
