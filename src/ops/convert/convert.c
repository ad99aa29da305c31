#include "ops/convert/convert.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/budget.h"
#include "base/error.h"
#include "ops/convert/cast_exempt.h"
#include "ops/convert/model_choice.h"
#include "ops/convert/rewrite.h"
#include "ops/convert/scalars.h"
#include "ops/export/config.h"
#include "ops/foreign_members.h"
#include "syntax/json/merge.h"
#include "syntax/json/read.h"
#include "tensor/numbers.h"
#include "write/casting.h"

enum {
    MOST_NOTES = 13,
    LONGEST_NOTE = 512,
};

typedef struct converter {
    const achar_name_list *name_list;
    achar_convert_settings *options;
    achar_conversion *conversion;
    achar_renaming renaming;
    achar_selection selection;
    achar_model_choice choice; /* these two are for a model's folder */
    achar_model model;
    bool *taken, *retained;
    achar_exemption *cast_exempt;
    char (*notes)[LONGEST_NOTE];
} converter;

__attribute__((format(printf, 2, 3))) static void note(converter *c, const char *format, ...)
{
    char *text = c->notes[c->conversion->note_count];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, LONGEST_NOTE, format, arguments);
    va_end(arguments);
    c->conversion->notes[c->conversion->note_count++] = text;
}

static bool keeps_object(const achar_reader *reader, const achar_convert_settings *options)
{
    return !options->weights_only && !options->publishes && !options->output.shard_size &&
           reader->format->pickle_kind != ACHAR_NO_PICKLE &&
           reader->format->target == options->output.target;
}

static bool rewrites_torch_file(const converter *c)
{
    return c->conversion->kept_object &&
           c->name_list->reader->format->pickle_kind == ACHAR_PICKLE_OF_STORAGES;
}

static bool can_write(const converter *c, const achar_entry *entry)
{
    if (!achar_entry_is_absent(entry))
        return entry->view.dtype->type != ACHAR_OBJECT;
    return c->conversion->kept_object ? !rewrites_torch_file(c) : !c->options->skips_absent;
}

/* A checkpoint keeps pending gradients, which are no weights unless a pattern asks for them. */
static bool leaves_gradients(const converter *c)
{
    achar_text manifest = c->name_list->reader->manifest;
    for (size_t i = 0; i < c->options->select.count; i++)
        if (strstr(c->options->select.at[i], "grad"))
            return false;
    return !c->conversion->kept_object && manifest.data &&
           achar_json_find(manifest, "checkpoint").data;
}

/* Whether `name` is that of a tensor's gradient, or of a part of a sparse one. */
static bool is_gradient(const achar_map *tensors, const char *name)
{
    for (const char *step = name; (step = strstr(step, ".grad")); step++) {
        char next = step[strlen(".grad")];
        if ((!next || next == '.' || next == '~') &&
            achar_map_get(tensors, name, (size_t)(step - name)) != ACHAR_NONE)
            return true;
    }
    return false;
}

/* Also settles the prefix, and whether wrappers' steps go: recorded names have none. */
static achar_status choose_model(converter *c, achar_error *err)
{
    achar_convert_settings *options = c->options;
    achar_status status =
        achar_choose_model(&c->choice, c->name_list, options, &c->conversion->arena, err);
    options->strip_prefix = c->choice.prefix;
    options->unwrap = !c->choice.is_recorded;
    c->model.dtype = options->output.dtype;
    c->model.inner = c->choice.inner;
    return status == ACHAR_OK
               ? achar_gather_model_files(&c->model, c->name_list->reader, &c->choice, err)
               : status;
}

/* Marks the rows that lack the model's prefix. The input then holds more than the output will, so
 * replacing it takes --force. */
static achar_status bound_model(converter *c, achar_error *err)
{
    achar_write_options *write = &c->options->output.write;
    if (c->choice.needs_prefix && c->renaming.place == ACHAR_PREFIX_NOWHERE)
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "no name starts with '%.200s'; `achar ls` lists them", c->choice.prefix);
    achar_buffer name = {0};
    for (size_t i = 0; i < c->name_list->count; i++) {
        achar_text key = achar_text_over(c->name_list->rows[i].key);
        c->choice.is_foreign[i] |=
            c->choice.needs_prefix && !achar_rename(&c->renaming, key, 0, &name).stripped;
        if (c->choice.is_foreign[i] && write->replacing == ACHAR_REPLACE_INPUTS)
            write->replacing = ACHAR_REPLACE_NONE;
    }
    bool failed = name.failed;
    achar_buffer_free(&name);
    return failed ? achar_fail_memory(err) : ACHAR_OK;
}

static achar_status choose_rows(converter *c, achar_error *err)
{
    const achar_row *rows = c->name_list->rows;
    achar_map new_names = {0}, owners = {0};
    achar_status status = ACHAR_OK;
    size_t owner_count = leaves_gradients(c) ? c->name_list->count : 0;
    for (size_t i = 0; i < owner_count && status == ACHAR_OK; i++) {
        size_t *row = achar_map_place(&owners, rows[i].key, strlen(rows[i].key));
        if (row)
            *row = i;
        else
            status = achar_fail_memory(err);
    }
    for (size_t i = 0; i < c->name_list->count && status == ACHAR_OK; i++) {
        const char *name = c->renaming.names[i];
        c->taken[i] = !(c->options->publishes && c->choice.is_foreign[i]) &&
                      can_write(c, rows[i].entry) && !is_gradient(&owners, rows[i].key) &&
                      achar_selection_takes(&c->selection, rows[i].key, name);
        if (!c->taken[i])
            continue;
        size_t *earlier = achar_map_place(&new_names, name, strlen(name));
        if (!earlier)
            status = achar_fail_memory(err);
        else if (*earlier != ACHAR_NONE)
            status = achar_fail_collision(rows[*earlier].name, rows[i].name, name, err);
        else
            *earlier = i;
    }
    achar_map_free(&new_names);
    achar_map_free(&owners);
    return status;
}

/* Refuses to overwrite the input if that would lose data that the user did not exclude. */
static achar_status check_replacement(const converter *c, achar_error *err)
{
    const achar_name_list *name_list = c->name_list;
    if (name_list->reader->trailing)
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "replacing the input would lose the %" PRIu64
                          " bytes that follow its first object; name another output",
                          name_list->reader->trailing);
    if (achar_json_find(name_list->reader->manifest, "pack").data)
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "the input is a pack, and replacing it would damage the incremental "
                          "checkpoints that share it; convert a step instead");
    if (name_list->reader->pickle != ACHAR_NONE && !name_list->reader->format->target &&
        !c->options->weights_only)
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "replacing the input would lose its object, all but the tensors; name "
                          "another output");
    const char *foreign = achar_first_foreign_member(name_list->reader);
    if (foreign)
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "replacing the input would lose the member '%.200s', which is no part of "
                          "the checkpoint; name another output",
                          foreign);
    for (size_t i = 0; i < name_list->count && !c->options->weights_only; i++)
        if (name_list->rows[i].entry->view.dtype->type == ACHAR_OBJECT &&
            achar_selection_takes(&c->selection, name_list->rows[i].key, c->renaming.names[i]))
            return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                              "replacing the input would lose '%.200s', which holds Python "
                              "objects; name another output, or --exclude it",
                              name_list->rows[i].name);
    return ACHAR_OK;
}

static void add_notes(converter *c)
{
    const achar_casting casting = {.to = c->options->output.dtype};
    const char *uncast = NULL, *state = NULL, *shared = NULL, *objects = NULL;
    for (size_t i = 0; i < c->name_list->count; i++) {
        const achar_row *row = &c->name_list->rows[i];
        if (row->entry->view.dtype->type == ACHAR_OBJECT)
            objects = objects ? objects : row->name;
        if (!c->taken[i] || !achar_casting_changes(&casting, row->entry->view.dtype))
            continue;
        achar_exemption exempt = c->cast_exempt[row->entry - c->name_list->reader->table.entries];
        if (exempt == ACHAR_EXEMPT_OVERFLOW)
            c->conversion->overflows[c->conversion->overflow_count++] = row->name;
        else if (exempt == ACHAR_EXEMPT_OPTIMIZER && !state)
            state = row->name;
        else if (exempt == ACHAR_EXEMPT_SHARED && !shared)
            shared = row->name;
        else if (rewrites_torch_file(c) && row->entry->traits.kind == ACHAR_KIND_NUMPY && !uncast)
            uncast = row->name;
    }
    if (c->renaming.prefix && c->renaming.place == ACHAR_PREFIX_NOWHERE)
        note(c, "no name starts with '%.200s'", c->renaming.prefix);
    if (c->renaming.still_wrapped && c->renaming.place == ACHAR_PREFIX_NOWHERE)
        note(c,
             "'module.' stays in names such as '%.200s', since the tensors beside them lack it; "
             "--strip-prefix removes it",
             c->renaming.still_wrapped);
    if (objects)
        note(c, "'%.200s' holds Python objects, which only unpickling could read", objects);
    if (uncast)
        note(c, "NumPy arrays inside a torch file, such as '%.200s', keep their type", uncast);
    if (c->selection.unmatched)
        note(c, "nothing matches '%.200s', so it excludes nothing", c->selection.unmatched);
    if (state)
        note(c, "an optimizer's state, such as '%.200s', keeps its type", state);
    if (shared)
        note(c, "views of a tensor that keeps its type, such as '%.200s', keep theirs", shared);
    if (c->name_list->reader->format->also_holds)
        note(c, "%s are left behind", c->name_list->reader->format->also_holds);
    const char *foreign = achar_first_foreign_member(c->name_list->reader);
    if (foreign)
        note(c, "members that are no part of the checkpoint, such as '%.200s', are left behind",
             foreign);
    if (c->name_list->reader->trailing)
        note(c, "the input's last %" PRIu64 " bytes follow its first object, and are left behind",
             c->name_list->reader->trailing);
}

/* The export would refuse the tensor too, but knows nothing of a conversion's options. */
static achar_status check_supported(const achar_target *target, achar_tensor tensor,
                                    const char *name, achar_error *err)
{
    achar_view_make_plain(&tensor.view);
    const char *reason = target->why_unsupported ? target->why_unsupported(&tensor) : NULL;
    if (!reason)
        return ACHAR_OK;
    return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                      "cannot write the %s tensor '%.300s': %s. --exclude leaves out the tensors "
                      "that match a name or a glob, and `achar ls` shows their types",
                      tensor.view.dtype->name, name, reason);
}

/* A torch file has no metadata, and gets scalars as keys. Weights have to be alone, for
 * load_state_dict. */
static bool places_scalars(const achar_convert_settings *options)
{
    return options->output.target->stores_scalars && !options->weights_only &&
           !options->publishes && !options->output.shard_size;
}

/* Finds what the output gets of the input's metadata. */
static achar_status find_metadata(const converter *c, achar_text *metadata, achar_error *err)
{
    const achar_reader *reader = c->name_list->reader;
    bool from_shard = reader->format->metadata_in_shards && reader->shard_count;
    *metadata = from_shard ? reader->shards[0]->metadata : reader->metadata;
    /* Any other index is that of a distributed checkpoint, which has a training state's values. */
    if (!reader->format->is_index || from_shard || reader->format->is_delegated ||
        !(c->conversion->kept_metadata || places_scalars(c->options)))
        return ACHAR_OK;
    bool has_strings = !c->options->weights_only && !c->options->publishes;
    achar_status status = achar_gather_scalars(reader, has_strings ? &c->selection : NULL,
                                               &c->conversion->arena, metadata, err);
    c->conversion->scalars = *metadata;
    return status;
}

static achar_status export_rows(converter *c, const char *path, achar_error *err)
{
    const achar_name_list *name_list = c->name_list;
    const achar_reader *reader = name_list->reader;
    achar_export_options options = c->options->output;
    achar_text own;
    achar_status status = find_metadata(c, &own, err);
    if (status != ACHAR_OK)
        return status;
    achar_buffer merged = {0};
    options.metadata =
        options.metadata.data ? achar_json_merge(&merged, own, options.metadata) : own;
    bool repeats_ties = !options.target->stores_ties || options.shard_size;

    achar_casting casting = {.to = options.dtype};
    options.dtype = NULL;

    achar_arena arena = {0};
    achar_tensor *tensors = achar_arena_array(&arena, name_list->count, sizeof *tensors);
    achar_bytes *names = achar_arena_array(&arena, name_list->count, sizeof *names);
    bool *counted = achar_arena_array(&arena, name_list->count, sizeof *counted);
    status = tensors && names && counted && !merged.failed ? ACHAR_OK : achar_fail_memory(err);
    size_t count = 0;
    uint64_t total = 0;
    for (size_t i = 0; i < name_list->count && status == ACHAR_OK; i++) {
        const achar_row *row = &name_list->rows[i];
        if (!c->taken[i])
            continue;
        names[count] = (achar_bytes){c->renaming.names[i], strlen(c->renaming.names[i])};
        tensors[count] = achar_entry_tensor(reader, row->entry);
        tensors[count].names = &names[count];
        tensors[count].name_count = 1;
        size_t first = row->tied_to && !repeats_ties ? (size_t)(row->tied_to - name_list->rows) : i;
        status = achar_entry_check_readable(row->entry, err);
        if (status == ACHAR_OK && !counted[first])
            status = achar_name_list_spend(name_list, row->entry, &total, err);
        counted[first] = true;
        if (status == ACHAR_OK && !c->cast_exempt[row->entry - reader->table.entries] &&
            !achar_casting_apply(&casting, &tensors[count]))
            status = achar_fail_memory(err);
        if (status == ACHAR_OK)
            status = check_supported(options.target, tensors[count], row->name, err);
        count++;
    }
    if (status == ACHAR_OK && c->conversion->scalars.data && places_scalars(c->options))
        status =
            achar_place_scalars(&c->selection, &c->renaming, names, count, &c->conversion->arena,
                                &c->conversion->scalars, &options.scalars, err);
    if (status == ACHAR_OK)
        status = c->options->publishes
                     ? achar_export_model(tensors, count, path, &c->model, &options, err)
                     : achar_export(tensors, count, path, NULL, &options, err);
    achar_buffer_free(&merged);
    achar_casting_free(&casting);
    achar_arena_free(&arena);
    return status;
}

static achar_status write_rows(converter *c, const char *path, achar_error *err)
{
    if (!c->conversion->kept_object)
        return export_rows(c, path, err);
    achar_export_options options = c->options->output;
    achar_rewrite rewrite = {.name_list = c->name_list,
                             .renaming = &c->renaming,
                             .selection = &c->selection,
                             .taken = c->taken,
                             .retained = c->retained,
                             .cast_exempt = c->cast_exempt,
                             .options = &options,
                             .path = path,
                             .keeps_gaps = c->options->keeps_gaps};
    achar_stale stale = {.options = &options};
    achar_status status = achar_stale_find(&stale, path, ACHAR_SINGLE_FILE, err);
    if (status == ACHAR_OK && options.dry_run)
        status = achar_export_check_path(path, &options.write, err);
    if (status == ACHAR_OK)
        status =
            (rewrites_torch_file(c) ? achar_rewrite_torch : achar_rewrite_archive)(&rewrite, err);
    return achar_stale_remove(&stale, status, err);
}

static const char **list_inputs(const achar_reader *reader, achar_arena *arena)
{
    const char **paths = achar_arena_array(arena, reader->shard_count + 2, sizeof *paths);
    for (size_t i = 0; paths && i <= reader->shard_count; i++)
        paths[i] = (i ? reader->shards[i - 1] : reader)->path;
    return paths;
}

/* In a model's folder, another name of a tensor that was written does not count as left out. */
static achar_status list_rows(const converter *c, achar_error *err)
{
    achar_conversion *conversion = c->conversion;
    const achar_name_list *name_list = c->name_list;
    bool *is_written = achar_arena_array(&conversion->arena, name_list->count, sizeof(bool));
    conversion->renamed =
        achar_arena_array(&conversion->arena, name_list->count, sizeof(achar_new_name));
    if (!is_written || !conversion->renamed)
        return achar_fail_memory(err);
    for (size_t i = 0; c->options->publishes && i < name_list->count; i++)
        is_written[achar_first_row(&name_list->rows[i]) - name_list->rows] |= c->taken[i];
    for (size_t i = 0; i < name_list->count; i++) {
        const achar_row *row = &name_list->rows[i];
        const char *name = c->renaming.names[i];
        if (c->taken[i] || c->retained[i])
            conversion->tensor_count++;
        else if (!is_written[achar_first_row(row) - name_list->rows])
            conversion->left_out[conversion->left_out_count++] = row->name;
        if (!c->taken[i] || strcmp(name, row->key) == 0)
            continue;
        if (!(name = achar_arena_text(&conversion->arena, name, strlen(name))))
            return achar_fail_memory(err);
        conversion->renamed[conversion->renamed_count++] = (achar_new_name){row->name, name};
    }
    conversion->tensor_count -= c->model.left_ties;
    return ACHAR_OK;
}

static achar_status list_written(converter *c, const char *path, achar_error *err)
{
    achar_conversion *conversion = c->conversion;
    const achar_model *model = &c->model;
    achar_arena *arena = &conversion->arena;
    achar_buffer name = {0};
    achar_buffer_printf(&name, "%s%s", model->path ? model->path : path,
                        c->options->output.shard_size ? ACHAR_INDEX_SUFFIX : "");
    conversion->output =
        name.failed ? NULL : achar_arena_text(arena, (const char *)name.data, name.size);
    achar_buffer_free(&name);
    bool ok = conversion->output &&
              (conversion->files = achar_arena_array(arena, model->file_count, sizeof(char *)));
    for (size_t i = 0; ok && i < model->file_count; i++) {
        const char *file = model->files[i].path;
        ok = (conversion->files[conversion->file_count++] =
                  achar_arena_text(arena, file, strlen(file)));
    }
    if (model->left_ties)
        note(c, "a tied weight is written once, under its first name");
    if (!model->has_config && model->inner && c->choice.is_recorded)
        note(c,
             "the model has no " ACHAR_CONFIG
             ", which from_pretrained needs; its part that --strip-prefix '%.300s' chooses has one",
             model->inner);
    else if (c->options->publishes && !model->has_config)
        note(c, "no model's " ACHAR_CONFIG " is beside the input, and from_pretrained needs one");
    return ok ? ACHAR_OK : achar_fail_memory(err);
}

static achar_status list_removed(achar_conversion *conversion, const achar_buffer *removed,
                                 achar_error *err)
{
    if (!removed->size)
        return ACHAR_OK;
    size_t count = 0;
    for (size_t at = 0; at < removed->size; at++)
        count += !removed->data[at];
    const char *path = achar_arena_copy(&conversion->arena, removed->data, removed->size);
    conversion->removed = achar_arena_array(&conversion->arena, count, sizeof path);
    if (removed->failed || !path || !conversion->removed)
        return achar_fail_memory(err);
    for (; conversion->removed_count < count; path += strlen(path) + 1)
        conversion->removed[conversion->removed_count++] = path;
    return ACHAR_OK;
}

/* This can take much memory, so it comes before the writing. An unreadable pickle is no error. */
static achar_status read_lost_object(const converter *c, achar_error *err)
{
    achar_object_info *info = &c->conversion->lost_object;
    if (achar_object_info_read(info, c->name_list->reader, NULL) != ACHAR_OK)
        achar_object_info_free(info);
    return achar_budget_check(ACHAR_OK, err);
}

achar_status achar_convert_rows(const achar_name_list *name_list, const char *path,
                                const achar_convert_settings *options, achar_conversion *conversion,
                                achar_error *err)
{
    *conversion = (achar_conversion){.kept_object = keeps_object(name_list->reader, options),
                                     .kept_metadata = options->output.target->stores_metadata};
    achar_arena *arena = &conversion->arena;
    achar_buffer removed = {0};
    achar_convert_settings completed = *options;
    completed.output.removed = &removed;
    completed.output.write.inputs = list_inputs(name_list->reader, arena);
    converter c = {.name_list = name_list,
                   .options = &completed,
                   .conversion = conversion,
                   .taken = achar_arena_array(arena, name_list->count, sizeof(bool)),
                   .retained = achar_arena_array(arena, name_list->count, sizeof(bool)),
                   .cast_exempt =
                       achar_arena_array(arena, name_list->count, sizeof(achar_exemption)),
                   .notes = achar_arena_array(arena, MOST_NOTES, LONGEST_NOTE)};
    conversion->left_out = achar_arena_array(arena, name_list->count, sizeof(char *));
    conversion->overflows = achar_arena_array(arena, name_list->count, sizeof(char *));
    conversion->notes = achar_arena_array(arena, MOST_NOTES, sizeof(char *));
    if (!completed.output.write.inputs || !c.taken || !c.retained || !c.cast_exempt || !c.notes ||
        !conversion->left_out || !conversion->overflows || !conversion->notes)
        return achar_fail_memory(err);

    achar_status status = options->publishes ? choose_model(&c, err) : ACHAR_OK;
    if (status == ACHAR_OK)
        status = achar_renaming_init(&c.renaming, name_list, completed.unwrap,
                                     completed.strip_prefix, err);
    if (status == ACHAR_OK && options->publishes)
        status = bound_model(&c, err);
    if (status == ACHAR_OK)
        status = achar_selection_init(&c.selection, name_list, &c.renaming, options->select,
                                      options->exclude, arena, err);
    if (status == ACHAR_OK)
        status = choose_rows(&c, err);
    if (status == ACHAR_OK && options->replaces_input)
        status = check_replacement(&c, err);
    if (status == ACHAR_OK && options->output.dtype)
        status = achar_find_cast_exempt(name_list, c.taken, &options->output,
                                        conversion->kept_object, c.cast_exempt, err);
    if (status == ACHAR_OK && options->reads_lost && !conversion->kept_object)
        status = read_lost_object(&c, err);
    if (status == ACHAR_OK) {
        add_notes(&c);
        status = write_rows(&c, path, err);
    }
    if (status == ACHAR_OK)
        status = list_rows(&c, err);
    if (status == ACHAR_OK)
        status = list_written(&c, path, err);
    if (status == ACHAR_OK)
        status = list_removed(conversion, &removed, err);
    achar_arena_free(&c.model.arena);
    achar_buffer_free(&removed);
    achar_renaming_free(&c.renaming);
    return status;
}

void achar_conversion_free(achar_conversion *conversion)
{
    achar_object_info_free(&conversion->lost_object);
    achar_arena_free(&conversion->arena);
    *conversion = (achar_conversion){0};
}
