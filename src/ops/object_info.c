#include "ops/object_info.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "ops/saved_object.h"
#include "read/torch/file.h"
#include "read/torch/pickle.h"
#include "syntax/json/write.h"
#include "syntax/pickle/json.h"
#include "tensor/names.h"

enum {
    DEEPEST_VALUE = 16,
    LONGEST_NAME = 1024,
    /* Bounds the listing, since shared references can repeat a text without end. Nested values stop
     * after this many bytes, and top-level ones after twice as many. */
    MOST_LISTED = 16 << 20,
};

typedef struct collector {
    achar_object_info *object_info;
    achar_buffer name, json, needs, code, compiled;
    size_t listed;
    const char *prefix; /* the name of the nested file that is being listed, or "" */
} collector;

static void put_name(achar_buffer *out, const char *key, achar_text name)
{
    achar_json_put_string(achar_json_add(out, key), name.data, achar_min(name.size, LONGEST_NAME));
}

/* Leaves the array of globals and the object open. */
static void begin_code(achar_buffer *out, const char *kind, achar_text name, achar_text module)
{
    achar_json_begin(out, NULL, '{');
    achar_json_add_text(out, "kind", kind);
    put_name(out, "name", name);
    put_name(out, "module", module);
    achar_json_begin(out, "globals", '[');
}

static achar_text text_of(const achar_value *value)
{
    return achar_value_is_text(value) ? value->text : achar_text_over("");
}

/* Matches a function that dill or cloudpickle stored, as torch.save's pickle_module. The arguments
 * are (code, globals, name, ...). */
static bool is_stored_function(const achar_value *value)
{
    return achar_value_is_call_of(value, "dill._dill", "_create_function") ||
           achar_value_is_call_of(value, "cloudpickle.cloudpickle", "_make_function");
}

static void note_function(collector *s, achar_visit *visit, const achar_value *function)
{
    achar_value *globals = achar_value_argument(function, 1);
    achar_value *slots = achar_value_item(achar_value_state(function), 1);
    achar_value *name = achar_visit_get(visit, slots, "__qualname__");
    achar_value *captured = achar_visit_get(visit, slots, "__globals__");
    begin_code(&s->code, "function", text_of(name ? name : achar_value_argument(function, 2)),
               text_of(achar_visit_get(visit, globals, "__name__")));
    const achar_values *pairs = achar_value_pairs(captured ? captured : globals);
    for (size_t i = 0; pairs && i < pairs->count && s->code.size < MOST_LISTED; i += 2)
        if (achar_visit_spend(visit, 0) && !achar_text_starts(text_of(pairs->at[i]), "__"))
            put_name(&s->code, NULL, text_of(pairs->at[i]));
    achar_json_end(&s->code, "]}");
}

/* Both take (metaclass, name, bases, namespace, ...). */
static bool is_stored_class(const achar_value *value)
{
    return achar_value_is_call_of(value, "dill._dill", "_create_type") ||
           achar_value_is_call_of(value, "cloudpickle.cloudpickle", "_make_skeleton_class");
}

static void note_class(collector *s, achar_visit *visit, const achar_value *class)
{
    begin_code(&s->code, "class", text_of(achar_value_argument(class, 1)),
               text_of(achar_visit_get(visit, achar_value_argument(class, 3), "__module__")));
    achar_json_end(&s->code, "]}");
}

static void note_compiled(collector *s, achar_visit *visit, const achar_site *site)
{
    achar_visit_path_name(visit, site->path, &s->name);
    achar_json_begin(&s->compiled, NULL, '{');
    put_name(&s->compiled, "name", (achar_text){(const char *)s->name.data, s->name.size});
    achar_json_begin(&s->compiled, "arguments", '{');
    const achar_value *dynamic =
        achar_visit_get(visit, achar_value_state(achar_value_argument(site->value, 1)), "dynamic");
    if (achar_value_is(dynamic, ACHAR_VALUE_BOOL))
        achar_json_add_bool(&s->compiled, "dynamic", dynamic->integer);
    achar_json_end(&s->compiled, "}}");
}

/* Writes a value's name. A call's argument is written `x(0)`, to tell it from the item `x.0`. */
static void put_value_name(achar_buffer *name, achar_visit *visit, const achar_path *path)
{
    bool is_argument = path && path->is_argument;
    achar_visit_path_name(visit, is_argument ? path->parent : path, name);
    if (is_argument)
        achar_buffer_printf(name, "(%" PRIu32 ")", path->position);
}

/* Lists the value that `name` and `json` have. */
static bool keep_value(collector *s, size_t depth)
{
    achar_object_info *object_info = s->object_info;
    achar_plain_value *values = achar_grow(object_info->values, &object_info->value_capacity,
                                           object_info->value_count + 1, sizeof *values);
    if (!values)
        return false;
    object_info->values = values;
    if (s->name.failed || s->json.failed)
        return false;
    achar_plain_value value = {
        .name = achar_join_names(s->prefix, s->name.size ? achar_buffer_text(&s->name) : "",
                                 &object_info->arena),
        .json = achar_arena_text(&object_info->arena, (const char *)s->json.data, s->json.size),
        .depth = depth,
        .order = object_info->value_count,
    };
    values[object_info->value_count++] = value;
    s->listed += strlen(s->prefix) + s->name.size + s->json.size + sizeof value;
    return value.name && value.json;
}

static bool add_value(collector *s, achar_visit *visit, const achar_site *site)
{
    size_t depth = site->path ? site->path->depth : 0;
    if (site->aside || depth > DEEPEST_VALUE || s->listed > (depth > 1 ? 1U : 2U) * MOST_LISTED)
        return true;
    put_value_name(&s->name, visit, site->path);
    return keep_value(s, depth);
}

static bool holds_tensors(const achar_value *sequence)
{
    achar_value *first = achar_value_item(sequence, 0);
    return first && achar_value_is_tensor(first);
}

/* Returns the dense shape of a sparse tensor, or NULL for any other value. */
static achar_value *sparse_shape(const achar_value *value)
{
    if (achar_value_is_rebuilt(value, "tensor_sparse"))
        return achar_value_argument(value, 1);
    if (!achar_value_is_call_of(value, "torch._utils", "_rebuild_sparse_tensor"))
        return NULL;
    /* It follows two parts, or the three of a compressed layout. */
    achar_value *size = achar_value_item(achar_value_argument(value, 1), 2);
    if (!achar_value_is_call_of(size, "torch", "Size"))
        size = achar_value_item(achar_value_argument(value, 1), 3);
    return achar_value_argument(size, 0);
}

/* Enters a value only to look for code in it, without listing its contents. */
static bool enter_for_code(achar_visit *visit, achar_site site)
{
    site.aside = true;
    return achar_visit_enter(visit, &site);
}

static achar_status visit(achar_visit *visit, const achar_site *site, void *context,
                          achar_error *err)
{
    collector *s = context;
    achar_value *value = site->value;
    const achar_path *path = site->path;
    /* A state_dict's versions, or a class such as a defaultdict's factory. */
    bool is_bookkeeping =
        path && ((path->mapping && achar_value_is_string(path->slot[-1], "_metadata")) ||
                 (path->is_argument && value->kind == ACHAR_VALUE_GLOBAL));
    achar_visit_into(visit, site, sparse_shape(value), "shape");
    if (is_bookkeeping || achar_value_is_tensor(value) ||
        (achar_value_is_rebuilt(value, "") && !achar_value_is_rebuilt(value, "array_scalar")))
        return ACHAR_OK;
    achar_value *class =
        value->kind == ACHAR_VALUE_OBJECT ? value->object->callable : achar_as_torch_class(value);
    achar_visit_into(visit, &(achar_site){.aside = true}, class, NULL);
    if (is_stored_function(value) || is_stored_class(value)) {
        if (enter_for_code(visit, *site) && s->code.size < MOST_LISTED)
            (is_stored_class(value) ? note_class : note_function)(s, visit, value);
        return ACHAR_OK;
    }
    if (achar_value_is_call_of(value, "torch.fx.graph_module", "reduce_graph_module") &&
        s->code.size < MOST_LISTED) {
        begin_code(&s->code, "source", achar_text_over("GraphModule"), achar_text_over("torch.fx"));
        achar_json_end(&s->code, "]}");
    }
    s->json.size = 0;
    if (!holds_tensors(value) && achar_json_put_plain(&s->json, value)) {
        if (achar_value_item(value, 0) && !achar_value_is_atom(achar_value_item(value, 0)))
            (void)enter_for_code(visit, *site);
        return add_value(s, visit, site) ? ACHAR_OK : achar_fail_memory(err);
    }
    if (achar_visit_enter(visit, site) && achar_value_compiled_module(value) &&
        s->compiled.size < MOST_LISTED)
        note_compiled(s, visit, site);
    return ACHAR_OK;
}

static int by_depth(const void *left, const void *right)
{
    const achar_plain_value *a = left, *b = right;
    return a->depth != b->depth ? achar_compare(a->depth, b->depth)
                                : achar_compare(a->order, b->order);
}

static int by_text(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static void list_needs(collector *s, const achar_values *globals)
{
    achar_arena arena = {0};
    const char **names = achar_arena_array(&arena, globals->count, sizeof *names);
    size_t count = 0;
    achar_map seen = {0};
    for (size_t i = 0; names && i < globals->count && !s->needs.failed; i++) {
        s->json.size = 0;
        (void)achar_json_put_plain(&s->json, globals->at[i]);
        if (achar_map_get(&seen, s->json.data, s->json.size) != ACHAR_NONE)
            continue;
        names[count] = achar_arena_text(&arena, (const char *)s->json.data, s->json.size);
        size_t *place = names[count] ? achar_map_place(&seen, names[count], s->json.size) : NULL;
        if (place)
            *place = count++;
        s->needs.failed |= !place || s->json.failed;
    }
    s->needs.failed |= !names;
    if (count)
        qsort((void *)names, count, sizeof *names, by_text);
    for (size_t i = 0; i < count; i++)
        achar_json_add_raw(&s->needs, NULL, achar_text_over(names[i]));
    achar_map_free(&seen);
    achar_arena_free(&arena);
}

/* torch's legacy format stores the source of each module's class. */
static void list_sources(collector *s, const achar_values *persistents)
{
    for (size_t i = 0; i < persistents->count && s->code.size < MOST_LISTED; i++) {
        const achar_value *class = achar_as_torch_class(persistents->at[i]);
        if (achar_value_is(class, ACHAR_VALUE_GLOBAL) &&
            achar_value_is_text(achar_value_item(persistents->at[i]->persistent_id, 3))) {
            begin_code(&s->code, "source", class->global->name, class->global->module);
            achar_json_end(&s->code, "]}");
        }
    }
}

/* Lists the values in the pickle of a nested file. No load runs it, so it has no imports. */
static achar_status list_nested(collector *s, const achar_reader *reader,
                                const achar_named_member *nested, achar_error *err)
{
    s->prefix = nested->name;
    if (nested->member == ACHAR_NONE) {
        s->name.size = s->json.size = 0;
        achar_json_put_text(&s->json, "<bytes>");
        return keep_value(s, 0) ? ACHAR_OK : achar_fail_memory(err);
    }
    achar_saved_object object;
    achar_status status = achar_saved_object_read(&object, reader, nested->member, err);
    if (status == ACHAR_OK)
        status = achar_pickle_visit(&object.pickle, true, visit, s, err);
    achar_saved_object_free(&object);
    return status;
}

/* Sets `*array` to the manifest's array under `key`, or else to `found`, which it frees. */
static bool choose_array(achar_text *array, achar_text manifest, const char *key,
                         achar_buffer *found, achar_arena *arena)
{
    *array = manifest.data ? achar_json_find(manifest, key) : (achar_text){0};
    if (!achar_text_starts(*array, "[")) {
        achar_json_end(found, "]");
        *array = (achar_text){
            found->failed ? NULL : achar_arena_copy(arena, found->data, found->size), found->size};
    }
    achar_buffer_free(found);
    return array->data != NULL;
}

achar_status achar_object_info_read(achar_object_info *object_info, const achar_reader *reader,
                                    achar_error *err)
{
    *object_info = (achar_object_info){0};
    collector s = {.object_info = object_info, .prefix = ""};
    achar_json_begin(&s.needs, NULL, '[');
    achar_json_begin(&s.code, NULL, '[');
    achar_json_begin(&s.compiled, NULL, '[');
    const achar_torch_file *torch = achar_torch_file_of(reader);
    achar_saved_object object;
    achar_status status =
        achar_saved_object_read(&object, reader, torch ? ACHAR_NONE : reader->pickle, err);
    const achar_pickle *pickle = torch ? &torch->pickle : &object.pickle;
    if (status == ACHAR_OK && pickle->root) {
        list_needs(&s, &pickle->globals);
        list_sources(&s, &pickle->persistents);
        status = achar_pickle_visit(pickle, true, visit, &s, err);
    }
    size_t nested_count =
        reader->format->pickle_kind == ACHAR_NO_PICKLE ? reader->attachment_count : 0;
    for (size_t i = 0; status == ACHAR_OK && i < nested_count; i++)
        status = list_nested(&s, reader, &reader->attachments[i], err);
    if (object_info->value_count)
        qsort(object_info->values, object_info->value_count, sizeof *object_info->values, by_depth);
    achar_arena *arena = &object_info->arena;
    bool ok = choose_array(&object_info->needs, reader->manifest, "needs", &s.needs, arena);
    ok &= choose_array(&object_info->code, reader->manifest, "code", &s.code, arena);
    ok &= choose_array(&object_info->compiled, reader->manifest, "compiled", &s.compiled, arena);
    achar_buffer_free(&s.name);
    achar_buffer_free(&s.json);
    achar_saved_object_free(&object);
    return status == ACHAR_OK && !ok ? achar_fail_memory(err) : status;
}

void achar_object_info_free(achar_object_info *object_info)
{
    achar_free(object_info->values);
    achar_arena_free(&object_info->arena);
    *object_info = (achar_object_info){0};
}
