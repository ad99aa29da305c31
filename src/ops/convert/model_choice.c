#include "ops/convert/model_choice.h"

#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/error.h"
#include "ops/saved_object.h"
#include "syntax/pickle/visit.h"
#include "write/casting.h"

#define ATTACHMENT "models"

enum {
    MOST_MODELS = 64,
    LONGEST_NAME = 256,
};

/* A model that the file may hold. */
typedef struct candidate {
    const char *prefix; /* with its dot; "" for the whole file */
    achar_text record;  /* `data` is NULL unless a `Run` recorded it */
} candidate;

typedef struct search {
    achar_model_choice *choice;
    const achar_name_list *name_list;
    achar_map rows; /* by key */
    candidate found[MOST_MODELS];
    size_t count;
    size_t part_count; /* the last ones lie within others, and are taken only by name */
    bool is_flat;      /* the outermost dict holds weights itself */
    bool is_lightnings;
    achar_buffer name;
    achar_arena *arena;
} search;

static bool is_covered(const search *s, achar_text name)
{
    for (size_t i = 0; i < s->count; i++)
        if (achar_text_starts(name, s->found[i].prefix))
            return true;
    return s->count == MOST_MODELS;
}

/* Adds the model at the path `name`, unless it lies in one that was found before. */
static bool add_candidate(search *s, achar_text name, achar_text record)
{
    if (s->count == MOST_MODELS || name.size > LONGEST_NAME)
        return true;
    char prefix[LONGEST_NAME + 2];
    (void)snprintf(prefix, sizeof prefix, "%.*s%s", (int)name.size, name.size ? name.data : "",
                   name.size ? "." : "");
    if (!record.data && is_covered(s, achar_text_over(prefix)))
        return true;
    s->found[s->count] = (candidate){achar_arena_text(s->arena, prefix, strlen(prefix)), record};
    return s->found[s->count++].prefix;
}

/* The ranks' files of a sharded step all have the same notes. */
static const achar_reader *noted_file(const achar_reader *reader)
{
    return reader->format->is_index && reader->shard_count ? reader->shards[0] : reader;
}

static achar_status find_recorded(search *s, achar_error *err)
{
    const achar_reader *reader = noted_file(s->name_list->reader);
    size_t member = achar_reader_find_attachment(reader, ATTACHMENT);
    if (member == ACHAR_NONE)
        return ACHAR_OK;
    size_t size = achar_member_data_size(&reader->table.members[member]);
    char *text = achar_arena_array(s->arena, size, 1);
    achar_status status =
        text ? achar_read_members(reader, &(achar_request){member, text}, 1, NULL, err)
             : achar_fail_memory(err);
    if (status != ACHAR_OK)
        return status;
    achar_json json = achar_json_over((achar_text){text, size}, s->arena);
    achar_text name;
    for (achar_json_object(&json); achar_json_key(&json, &name);)
        if (!add_candidate(s, name, achar_json_skip(&json)))
            return achar_fail_memory(err);
    for (size_t i = 1; i < s->count; i++)
        s->part_count += achar_json_find(s->found[i].record, "is_part").data != NULL;
    return achar_json_finish(&json, "the list of models", ACHAR_NO_OFFSET, err);
}

/* A dict of metrics or of generators' states has tensors too, but under plain words, or under
 * the paths and URLs of Lightning's best checkpoints. */
static bool is_weights_key(achar_text key)
{
    if (achar_text_starts(key, "/") ||
        (key.size && memmem(key.data, achar_min(key.size, LONGEST_NAME), "://", 3)))
        return false;
    return achar_text_is(key, "weight") ||
           (key.size && memchr(key.data, '.', achar_min(key.size, LONGEST_NAME)));
}

static bool is_state_dict(achar_visit *visit, achar_value *value)
{
    const achar_values *pairs = achar_value_pairs(value);
    bool is_marked = achar_value_attribute(value, "_metadata");
    for (size_t i = 0; pairs && i < pairs->count && achar_visit_spend(visit, 0); i += 2) {
        const achar_value *key = pairs->at[i];
        if (achar_value_is_text(key) && achar_value_is_tensor(pairs->at[i + 1]) &&
            (is_marked || is_weights_key(key->text)))
            return true;
    }
    return false;
}

/* Whether the path `name` leads to some tensor, as that of a loss or an activation does not. */
static bool has_rows_under(const search *s, achar_text name)
{
    for (size_t i = 0; name.size && i < s->name_list->count; i++) {
        const char *key = s->name_list->rows[i].key;
        if (strlen(key) > name.size && key[name.size] == '.' && !memcmp(key, name.data, name.size))
            return true;
    }
    return !name.size;
}

static achar_status visit(achar_visit *visit, const achar_site *site, void *context,
                          achar_error *err)
{
    search *s = context;
    achar_value *value = site->value;
    bool is_tensor = achar_value_is_tensor(value);
    bool is_module = achar_value_attribute(value, "_modules");
    bool has_weights = !is_tensor && !is_module && !site->aside && is_state_dict(visit, value);
    if (is_tensor || is_module || has_weights)
        achar_visit_path_name(visit, site->path, &s->name);
    achar_text name = {(const char *)s->name.data, s->name.size};
    if (s->name.failed)
        return achar_fail_memory(err);
    if (is_tensor) {
        /* A module's other tensors, such as transient buffers, are not in its state_dict. */
        size_t row = site->aside ? achar_map_get(&s->rows, name.data, name.size) : ACHAR_NONE;
        if (row != ACHAR_NONE)
            s->choice->is_foreign[row] = true;
        achar_visit_found(visit);
        return ACHAR_OK;
    }
    s->is_lightnings |= !site->path && achar_visit_get(visit, value, "pytorch-lightning_version");
    s->is_flat |= has_weights && !site->path;
    bool is_model =
        has_weights || (is_module && !site->aside && !is_covered(s, name) &&
                        achar_visit_spend(visit, s->name_list->count) && has_rows_under(s, name));
    if (is_model && !add_candidate(s, name, (achar_text){0}))
        return achar_fail_memory(err);
    if (!achar_visit_get(visit, value, "param_groups") &&
        !achar_value_attribute(value, "param_groups"))
        (void)achar_visit_enter(visit, site);
    return ACHAR_OK;
}

static achar_status find_in_object(search *s, achar_error *err)
{
    const achar_reader *reader = s->name_list->reader;
    achar_saved_object object;
    achar_status status = achar_saved_object_read(&object, reader, reader->pickle, err);
    if (status == ACHAR_OK && object.pickle.root)
        status = achar_pickle_visit(&object.pickle, false, visit, s, err);
    achar_saved_object_free(&object);
    return status;
}

/* A distributed checkpoint has no object, but says which dict each tensor was in. */
static achar_status find_in_paths(search *s, achar_error *err)
{
    achar_json json = achar_json_over(s->name_list->reader->paths, s->arena);
    achar_text name;
    for (achar_json_object(&json); achar_json_key(&json, &name);) {
        achar_text key = {0};
        for (achar_json_array(&json); achar_json_item(&json);)
            if (achar_json_peek(&json) == ACHAR_JSON_STRING)
                key = achar_json_string(&json);
            else
                key = (achar_text){achar_json_skip(&json).data, 0};
        if (!is_weights_key(key) || key.size > name.size || achar_names_optimizer_state(name) ||
            achar_map_get(&s->rows, name.data, name.size) == ACHAR_NONE)
            continue;
        s->is_flat |= key.size == name.size;
        if (!s->is_flat &&
            !add_candidate(s, (achar_text){name.data, name.size - key.size - 1}, (achar_text){0}))
            return achar_fail_memory(err);
    }
    return achar_json_finish(&json, "the index's paths", ACHAR_NO_OFFSET, err);
}

/* Where no object shows the models, names that stand beside an optimizer's begin with them. */
static achar_status find_in_names(search *s, const achar_convert_settings *settings,
                                  achar_error *err)
{
    const achar_row *rows = s->name_list->rows;
    bool has_optimizer = false;
    for (size_t i = 0; !settings->select.count && i < s->name_list->count; i++)
        if (achar_names_optimizer_state(achar_text_over(rows[i].key)))
            has_optimizer = s->choice->is_foreign[i] = true;
    achar_text notes = achar_json_find(noted_file(s->name_list->reader)->manifest, "checkpoint");
    s->count = 0;
    if (!achar_json_find(notes, "run").data && (!has_optimizer || settings->exclude.count))
        return ACHAR_OK;
    for (size_t i = 0; i < s->name_list->count; i++)
        if (!s->choice->is_foreign[i] && achar_ends_with(rows[i].key, ".weight") &&
            !add_candidate(s, (achar_text){rows[i].key, strcspn(rows[i].key, ".")},
                           (achar_text){0}))
            return achar_fail_memory(err);
    return ACHAR_OK;
}

/* Returns the prefix of a recorded model with a configuration inside `outer`, or NULL. */
static const char *configured_within(const search *s, const candidate *outer)
{
    for (const candidate *each = s->found; each < s->found + s->count; each++)
        if (each != outer && achar_text_starts(achar_text_over(each->prefix), outer->prefix) &&
            achar_json_find(each->record, "files").data)
            return each->prefix;
    return NULL;
}

/* A LightningModule holds its network as an attribute, such as `model`. */
static achar_status take_lightning(search *s, const candidate *model, achar_error *err)
{
    for (size_t i = 0; i < s->name_list->count; i++) {
        const char *key = s->name_list->rows[i].key;
        const char *step = achar_text_starts(achar_text_over(key), model->prefix)
                               ? key + strlen(model->prefix)
                               : "";
        const char *dot = strchr(step, '.');
        if (dot) {
            s->choice->inner = achar_arena_text(s->arena, step, (size_t)(dot + 1 - step));
            return s->choice->inner ? ACHAR_OK : achar_fail_memory(err);
        }
    }
    return ACHAR_OK;
}

/* Returns the row of the next name in a record's weights, and leaves its key in `s->name`. */
static size_t find_weight(search *s, const char *prefix, achar_json *weights)
{
    const char *name = achar_json_name(weights);
    s->name.size = 0;
    achar_buffer_printf(&s->name, "%s%s", prefix, name ? name : "");
    return achar_buffer_text(&s->name) ? achar_map_get(&s->rows, s->name.data, s->name.size)
                                       : ACHAR_NONE;
}

static achar_status take_record(search *s, const candidate *model, achar_error *err)
{
    achar_model_choice *choice = s->choice;
    int size = (int)achar_max(strlen(model->prefix), 1) - 1;
    achar_json json = achar_json_over(achar_json_find(model->record, "refusal"), s->arena);
    if (json.text.data) {
        achar_text reason = achar_json_string(&json);
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "cannot publish '%.*s' from a checkpoint, since %.*s; pass the model to "
                          "achar.export in the script",
                          size, model->prefix, (int)achar_min(reason.size, 250),
                          reason.size ? reason.data : "");
    }
    choice->is_recorded = true;
    choice->files = achar_json_find(model->record, "files");
    for (size_t i = 0; i < s->name_list->count; i++)
        choice->is_foreign[i] = true;
    json = achar_json_over(achar_json_find(model->record, "weights"), s->arena);
    for (achar_json_array(&json); achar_json_item(&json);) {
        size_t row = find_weight(s, model->prefix, &json);
        if (s->name.failed)
            return achar_fail_memory(err);
        if (row != ACHAR_NONE)
            choice->is_foreign[row] = false;
        else if (json.status == ACHAR_OK)
            return achar_fail(
                err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                "the checkpoint lacks the weight '%.200s', as when a Run excludes it; "
                "pass the model to achar.export in the script",
                (const char *)s->name.data);
    }
    return achar_json_finish(&json, "the list of models", ACHAR_NO_OFFSET, err);
}

/* A script may keep a copy of its only model's state_dict, such as the best so far. */
static achar_status take_copy(search *s, achar_error *err)
{
    const char *prefix = s->choice->prefix;
    if (s->count - s->part_count != 1 || !achar_json_find(s->found->record, "files").data)
        return ACHAR_OK;
    s->name.size = 0;
    achar_buffer_printf(&s->name, "%s%s", prefix, achar_ends_with(prefix, ".") ? "" : ".");
    if (!achar_buffer_text(&s->name) ||
        !(prefix = achar_arena_text(s->arena, (const char *)s->name.data, s->name.size)))
        return achar_fail_memory(err);
    achar_json json = achar_json_over(achar_json_find(s->found->record, "weights"), s->arena);
    for (achar_json_array(&json); achar_json_item(&json);)
        if (find_weight(s, prefix, &json) == ACHAR_NONE)
            return s->name.failed ? achar_fail_memory(err) : ACHAR_OK;
    s->choice->prefix = prefix;
    return take_record(s, &(candidate){prefix, s->found->record}, err);
}

static achar_status fail_several(search *s, achar_error *err)
{
    s->name.size = 0;
    for (size_t i = 0; i < s->count - s->part_count; i++) {
        const char *inner = configured_within(s, &s->found[i]);
        achar_buffer_printf(&s->name, "%s'%s'", i ? ", " : "", inner ? inner : s->found[i].prefix);
    }
    const char *list = achar_buffer_text(&s->name);
    return list ? achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                             "the input holds several models; give --strip-prefix one of %.400s",
                             list)
                : achar_fail_memory(err);
}

/* Returns the candidate that `prefix` names, with or without its dot, or NULL. */
static const candidate *named(const search *s, const char *prefix)
{
    size_t size = strlen(prefix);
    for (const candidate *each = s->found; each < s->found + s->count; each++)
        if (strncmp(each->prefix, prefix, size) == 0 &&
            (!each->prefix[size] || strcmp(each->prefix + size, ".") == 0))
            return each;
    return NULL;
}

/* A prefix may count from the only model, as `model.` does from Lightning's `state_dict.`. */
static achar_status take_prefix(search *s, const char *prefix, achar_error *err)
{
    achar_model_choice *choice = s->choice;
    choice->prefix = prefix;
    if (s->count - s->part_count != 1 || !choice->needs_prefix ||
        achar_text_starts(achar_text_over(prefix), s->found->prefix))
        return ACHAR_OK;
    s->name.size = 0;
    achar_buffer_printf(&s->name, "%s%s", s->found->prefix, prefix);
    const char *whole = achar_buffer_text(&s->name);
    if (whole &&
        !has_rows_under(s, (achar_text){whole, s->name.size - achar_ends_with(whole, ".")}))
        return ACHAR_OK;
    choice->prefix = whole ? achar_arena_text(s->arena, whole, s->name.size) : NULL;
    return choice->prefix ? ACHAR_OK : achar_fail_memory(err);
}

static achar_status decide(search *s, const char *prefix, achar_error *err)
{
    const candidate *model = prefix                          ? named(s, prefix)
                             : s->count - s->part_count == 1 ? s->found
                                                             : NULL;
    s->choice->needs_prefix = s->count && *s->found->prefix;
    if (!model && prefix) {
        achar_status status = take_prefix(s, prefix, err);
        if (status != ACHAR_OK || !(model = named(s, s->choice->prefix)))
            return status == ACHAR_OK ? take_copy(s, err) : status;
    }
    if (!model)
        return s->count ? fail_several(s, err) : ACHAR_OK;
    s->choice->prefix = model->prefix;
    if (s->is_lightnings && !prefix)
        return take_lightning(s, model, err);
    s->choice->inner = prefix ? NULL : configured_within(s, model);
    return model->record.data ? take_record(s, model, err) : ACHAR_OK;
}

achar_status achar_choose_model(achar_model_choice *choice, const achar_name_list *name_list,
                                const achar_convert_settings *settings, achar_arena *arena,
                                achar_error *err)
{
    *choice = (achar_model_choice){.is_foreign =
                                       achar_arena_array(arena, name_list->count, sizeof(bool))};
    search s = {.choice = choice, .name_list = name_list, .arena = arena};
    achar_status status = choice->is_foreign ? ACHAR_OK : achar_fail_memory(err);
    for (size_t i = 0; i < name_list->count && status == ACHAR_OK; i++) {
        const char *key = name_list->rows[i].key;
        size_t *row = achar_map_place(&s.rows, key, strlen(key));
        if (row)
            *row = i;
        else
            status = achar_fail_memory(err);
    }
    if (status == ACHAR_OK)
        status = find_recorded(&s, err);
    if (status == ACHAR_OK && !s.count)
        status = name_list->reader->paths.data ? find_in_paths(&s, err) : find_in_object(&s, err);
    if (status == ACHAR_OK && (!s.count || s.is_flat))
        status = find_in_names(&s, settings, err);
    const char *prefix = settings->strip_prefix;
    if (status == ACHAR_OK)
        status = decide(&s, prefix && *prefix ? prefix : NULL, err);
    achar_map_free(&s.rows);
    achar_buffer_free(&s.name);
    return status;
}
