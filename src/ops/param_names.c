/* Unwraps the `param_names` of torch's optimizers, so that they still name the model's tensors. */
#include "base/error.h"
#include "base/memory.h"
#include "ops/renaming.h"
#include "ops/saved_object.h"
#include "syntax/pickle/visit.h"
#include "tensor/names.h"

typedef struct new_name {
    achar_value **slot;
    achar_text text;
} new_name;

typedef struct search {
    achar_pickle *pickle;
    const achar_renaming *renaming;
    bool in_objects;
    new_name *found; /* they are applied after the visit, which knows only the old values */
    size_t count, capacity;
    achar_buffer name;
} search;

static achar_text unwrapped(search *s, achar_text name, bool is_parallel)
{
    achar_unwrap_name(name, is_parallel, &s->name);
    return (achar_text){(const char *)s->name.data, s->name.size};
}

/* A leading `module.` goes unless the model's own tensors keep it, which the first name that has it
 * decides. Returns false when memory runs out. */
static bool unwrap_group(search *s, achar_visit *visit, achar_value *names)
{
    bool is_decided = false, is_parallel = false;
    for (size_t i = 0; achar_value_is_text(achar_value_item(names, i)); i++) {
        achar_text old = names->items.at[i]->text;
        if (!achar_visit_spend(visit, old.size))
            break;
        achar_text name = unwrapped(s, old, false);
        if (!is_decided && achar_text_starts(name, ACHAR_PARALLEL_STEP ".")) {
            is_decided = achar_visit_spend(visit, s->renaming->count);
            is_parallel = !achar_renaming_keeps(s->renaming, name);
        }
        if ((name = unwrapped(s, old, is_parallel)).size == old.size)
            continue;
        new_name *found = achar_grow(s->found, &s->capacity, s->count + 1, sizeof *found);
        if (!found)
            return false;
        s->found = found;
        if (!(name.data = achar_arena_copy(&s->pickle->arena, name.data, name.size)))
            return false;
        found[s->count++] = (new_name){&names->items.at[i], name};
    }
    return !s->name.failed;
}

static achar_status visit(achar_visit *visit, const achar_site *site, void *context,
                          achar_error *err)
{
    search *s = context;
    achar_value *value = site->value;
    if (achar_value_is_tensor(value))
        return ACHAR_OK;
    bool is_whole = !achar_value_is_mapping(value);
    achar_value *groups =
        achar_visit_get(visit, is_whole ? achar_value_state(value) : value, "param_groups");
    if (!groups)
        (void)achar_visit_enter(visit, site);
    if (is_whole && !s->in_objects)
        return ACHAR_OK;
    achar_value *group;
    for (size_t i = 0; (group = achar_value_item(groups, i)) && achar_visit_spend(visit, 0); i++)
        if (!unwrap_group(s, visit, achar_visit_get(visit, group, "param_names")))
            return achar_fail_memory(err);
    return ACHAR_OK;
}

achar_status achar_unwrap_param_names(achar_pickle *pickle, const achar_renaming *renaming,
                                      bool in_objects, bool *changed, achar_error *err)
{
    search s = {.pickle = pickle, .renaming = renaming, .in_objects = in_objects};
    achar_status status = renaming->unwrap && pickle->root
                              ? achar_pickle_visit(pickle, false, visit, &s, err)
                              : ACHAR_OK;
    for (size_t i = 0; i < s.count && status == ACHAR_OK; i++) {
        achar_value *name = achar_value_new_str(pickle, s.found[i].text);
        if (name)
            *s.found[i].slot = name;
        else
            status = achar_fail_memory(err);
    }
    *changed |= s.count > 0;
    achar_free(s.found);
    achar_buffer_free(&s.name);
    return status;
}
