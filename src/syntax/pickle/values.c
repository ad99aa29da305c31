#include "syntax/pickle/values.h"

#include <string.h>

#include "base/checked.h"

void achar_pickle_free(achar_pickle *pickle)
{
    achar_arena_free(&pickle->arena);
    *pickle = (achar_pickle){0};
}

bool achar_value_is_string(const achar_value *value, const char *text)
{
    return achar_value_is_text(value) && achar_text_is(value->text, text);
}

bool achar_value_is_global(const achar_value *value, const char *module, const char *name)
{
    return achar_value_is(value, ACHAR_VALUE_GLOBAL) && achar_text_is(value->global->name, name) &&
           achar_text_is(value->global->module, module);
}

bool achar_value_is_call_of(const achar_value *value, const char *module, const char *name)
{
    return achar_value_is(value, ACHAR_VALUE_OBJECT) &&
           achar_value_is_global(value->object->callable, module, name);
}

bool achar_value_is_builtin_call(const achar_value *value, const char *name)
{
    return achar_value_is_call_of(value, "builtins", name) ||
           achar_value_is_call_of(value, "__builtin__", name);
}

achar_value *achar_value_item(const achar_value *sequence, size_t index)
{
    if (!achar_value_is(sequence, ACHAR_VALUE_TUPLE) && !achar_value_is(sequence, ACHAR_VALUE_LIST))
        return NULL;
    return index < sequence->items.count ? sequence->items.at[index] : NULL;
}

achar_value *achar_value_argument(const achar_value *object, size_t index)
{
    if (!achar_value_is(object, ACHAR_VALUE_OBJECT))
        return NULL;
    return achar_value_item(object->object->arguments, index);
}

achar_values *achar_value_pairs(achar_value *mapping)
{
    if (achar_value_is(mapping, ACHAR_VALUE_DICT))
        return &mapping->items;
    return achar_value_is(mapping, ACHAR_VALUE_OBJECT) ? &mapping->object->pairs : NULL;
}

achar_value *achar_value_get(achar_value *mapping, const char *key)
{
    const achar_values *pairs = achar_value_pairs(mapping);
    for (size_t i = pairs ? pairs->count : 0; i > 0; i -= 2)
        if (achar_value_is_string(pairs->at[i - 2], key))
            return pairs->at[i - 1];
    return NULL;
}

achar_value *achar_value_state(const achar_value *object)
{
    if (!achar_value_is(object, ACHAR_VALUE_OBJECT))
        return NULL;
    const achar_values *states = &object->object->states, *effects = &object->object->effects;
    if (states->count)
        return states->at[states->count - 1];
    return effects->count ? achar_value_argument(effects->at[0], 1) : NULL;
}

achar_value *achar_value_attribute(const achar_value *object, const char *name)
{
    achar_value *state = achar_value_state(object);
    if (!achar_value_is(state, ACHAR_VALUE_TUPLE))
        return achar_value_get(state, name);
    achar_value *slot = achar_value_get(achar_value_item(state, 1), name);
    return slot ? slot : achar_value_get(achar_value_item(state, 0), name);
}

achar_value *achar_value_new(achar_pickle *pickle, achar_value_kind kind)
{
    achar_value *value = pickle->value_count < UINT32_MAX
                             ? achar_arena_array(&pickle->arena, 1, sizeof *value)
                             : NULL;
    if (value) {
        value->kind = (uint8_t)kind;
        value->id = pickle->value_count++;
    }
    return value;
}

achar_value *achar_value_new_int(achar_pickle *pickle, int64_t integer)
{
    achar_value *value = achar_value_new(pickle, ACHAR_VALUE_INT);
    if (value)
        value->integer = integer;
    return value;
}

achar_value *achar_value_new_str(achar_pickle *pickle, achar_text text)
{
    achar_value *value = text.data ? achar_value_new(pickle, ACHAR_VALUE_STR) : NULL;
    if (value)
        value->text = text;
    return value;
}

achar_value *achar_value_new_global(achar_pickle *pickle, achar_text module, achar_text name)
{
    achar_global global = {module, name};
    achar_value *value = achar_value_new(pickle, ACHAR_VALUE_GLOBAL);
    if (!value || !(value->global = achar_arena_copy(&pickle->arena, &global, sizeof global)))
        return NULL;
    return value;
}

achar_value *achar_value_new_tuple(achar_pickle *pickle, achar_value *const *items, size_t count)
{
    achar_value *tuple = achar_value_new(pickle, ACHAR_VALUE_TUPLE);
    return tuple && achar_values_add(pickle, &tuple->items, items, count) ? tuple : NULL;
}

achar_value *achar_value_new_call(achar_pickle *pickle, achar_value *callable,
                                  achar_value *arguments)
{
    achar_object object = {.callable = callable, .arguments = arguments};
    achar_value *value = callable && arguments ? achar_value_new(pickle, ACHAR_VALUE_OBJECT) : NULL;
    if (!value || !(value->object = achar_arena_copy(&pickle->arena, &object, sizeof object)))
        return NULL;
    return value;
}

achar_value *achar_value_new_call_of(achar_pickle *pickle, const char *module, const char *name,
                                     achar_value *const *arguments, size_t count)
{
    return achar_value_new_call(
        pickle, achar_value_new_global(pickle, achar_text_over(module), achar_text_over(name)),
        achar_value_new_tuple(pickle, arguments, count));
}

void achar_value_become(achar_value *value, const achar_value *other)
{
    achar_value old = *value;
    *value = *other;
    value->id = old.id;
    value->shared = old.shared;
}

bool achar_values_add(achar_pickle *pickle, achar_values *values, achar_value *const *items,
                      size_t count)
{
    uint32_t needed;
    if (!achar_add(values->count, count, &needed))
        return false;
    if (needed > values->capacity) {
        /* The first batch is usually the only one, so it gets an exact fit. */
        size_t capacity = achar_min(achar_max(needed, (uint64_t)values->count * 2), UINT32_MAX);
        achar_value **at = achar_arena_array(&pickle->arena, capacity, sizeof(achar_value *));
        if (!at)
            return false;
        if (values->count)
            memcpy(at, values->at, values->count * sizeof(achar_value *));
        values->at = at;
        values->capacity = (uint32_t)capacity;
    }
    for (size_t i = 0; i < count; i++)
        if (!(values->at[values->count + i] = items[i]))
            return false;
    values->count = needed;
    return true;
}

bool achar_pickle_add_item(achar_pickle *pickle, achar_text key, achar_value *value)
{
    achar_value *pair[] = {achar_value_new_str(pickle, key), value};
    return achar_values_add(pickle, &pickle->root->items, pair, 2);
}
