/* Follows a dotted path through a pickle or through JSON. */
#include <stdio.h>

#include "api/plain.h"
#include "base/error.h"
#include "ops/saved_object.h"
#include "syntax/pickle/visit.h"

const char *achar_plain_after(const char *path, achar_text step)
{
    if (strnlen(path, step.size) < step.size || memcmp(path, step.data, step.size) != 0)
        return NULL;
    return !path[step.size] || path[step.size] == '.' ? path + step.size : NULL;
}

static achar_value *if_container(achar_value *value)
{
    return value && value->kind >= ACHAR_VALUE_TUPLE && value->kind <= ACHAR_VALUE_DICT ? value
                                                                                        : NULL;
}

achar_value *achar_plain_contents(const achar_value *value)
{
    achar_value *first = achar_value_argument(value, 0), *state = achar_value_state(value);
    if (!first)
        return NULL;
    /* A subclass of a container, whose state is its attributes and its items. */
    if (achar_value_is_rebuilt(value, "std_construct"))
        return if_container(achar_value_item(state, 1));
    if (achar_value_is_call_of(value, "torch.torch_version", "TorchVersion"))
        return achar_value_is_text(first) ? first : NULL;
    const achar_object *call = value->object;
    bool is_all = call->making == ACHAR_MADE_BY_CALL && call->arguments->items.count == 1 &&
                  !call->items.count && !call->pairs.count && !state;
    return is_all ? if_container(first) : NULL;
}

typedef struct search {
    const char *name;
    achar_buffer path;
    achar_value *found;
} search;

/* A visit names the other steps by their positions, which could pass for keys or indexes. */
static bool is_named(const achar_path *step)
{
    const achar_value *key = step->mapping ? step->slot[-1] : NULL;
    return !step->is_key && !step->is_argument &&
           (!key || achar_value_is_text(key) || key->kind == ACHAR_VALUE_INT);
}

static achar_status follow(achar_visit *visit, const achar_site *site, void *context,
                           achar_error *err)
{
    search *s = context;
    if (s->found || (site->path && !is_named(site->path)))
        return ACHAR_OK;
    achar_visit_path_name_within(visit, site->path, SIZE_MAX, &s->path);
    if (s->path.failed)
        return achar_fail_memory(err);
    const char *rest =
        site->path
            ? achar_plain_after(s->name, (achar_text){(const char *)s->path.data, s->path.size})
            : s->name;
    if (!rest)
        return ACHAR_OK;
    if (!*rest)
        s->found = site->value;
    else if (achar_plain_contents(site->value))
        achar_visit_into(visit, site, achar_plain_contents(site->value), NULL);
    else if (!achar_value_is_tensor(site->value) && achar_visit_enter(visit, site))
        achar_visit_found(visit); /* since a longer key may lead to the same container */
    return ACHAR_OK;
}

achar_status achar_plain_in_pickle(const achar_pickle *pickle, const char *name,
                                   achar_value **found, achar_error *err)
{
    search s = {.name = name};
    achar_status status = achar_pickle_visit(pickle, true, follow, &s, err);
    achar_buffer_free(&s.path);
    *found = s.found;
    return status;
}

/* Each level uses up a step of `path`, so the file cannot deepen the recursion. */
static achar_status find_part(achar_text text, const char *path, achar_arena *arena,
                              achar_text *found)
{
    achar_json json = achar_json_over(text, arena);
    if (achar_json_peek(&json) == ACHAR_JSON_STRING) {
        text = achar_json_string(&json);
        if (json.status != ACHAR_OK)
            return json.status;
        json = achar_json_over(text, arena);
        (void)achar_json_skip(&json);
        if (achar_json_finish(&json, "", ACHAR_NO_OFFSET, NULL) != ACHAR_OK)
            return ACHAR_OK;
        json = achar_json_over(text, arena);
    }
    achar_json_kind kind = achar_json_peek(&json);
    if (kind != ACHAR_JSON_OBJECT && kind != ACHAR_JSON_ARRAY)
        return ACHAR_OK;
    bool is_array = kind == ACHAR_JSON_ARRAY;
    (is_array ? achar_json_array : achar_json_object)(&json);
    achar_text key;
    for (size_t i = 0; is_array ? achar_json_item(&json) : achar_json_key(&json, &key); i++) {
        char index[24];
        if (is_array)
            key = (achar_text){index, (size_t)snprintf(index, sizeof index, "%zu", i)};
        const char *rest = achar_plain_after(path, key);
        achar_text value = achar_json_skip(&json);
        achar_status status = rest && *rest ? find_part(value, rest + 1, arena, found) : ACHAR_OK;
        if (rest && !*rest)
            *found = value;
        if (status != ACHAR_OK || found->data)
            return status;
    }
    return json.status;
}

achar_status achar_plain_in_json(achar_text json, const char *name, achar_arena *arena,
                                 achar_text *found, achar_error *err)
{
    *found = *name ? (achar_text){0} : json;
    /* The text is valid, so only an allocation can fail. */
    return !*name || find_part(json, name, arena, found) == ACHAR_OK ? ACHAR_OK
                                                                     : achar_fail_memory(err);
}
