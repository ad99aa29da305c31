#include <inttypes.h>

#include "base/checked.h"
#include "ops/object_info.h"
#include "support/command.h"
#include "support/print.h"
#include "support/steps.h"
#include "syntax/json/write.h"

enum {
    ALL
};

enum {
    VALUES_SHOWN = 40,
    LONGEST_LINE = 200, /* of metadata that holds a vocabulary or a whole model */
};

/* The manifest's keys that describe the process that saved the file. */
static const char *const origin_keys[] = {"versions", "rank", "world_size"};

typedef struct file_info {
    const achar_reader *reader;
    const achar_name_list *name_list;
    const achar_notes *notes;
    achar_object_info object_info;
    uint64_t file_bytes, shared_bytes;
    size_t shards, absent;
    /* Indexed by type. The last slot is for all unnamed types, such as records. */
    uint64_t type_bytes[ACHAR_NAMED_TYPES + 1];
    size_t type_counts[ACHAR_NAMED_TYPES + 1];
} file_info;

static achar_status measure_files(file_info *f, achar_error *err)
{
    const achar_format *format = f->reader->format;
    size_t others = format->is_index || format->is_delegated ? f->reader->shard_count : 0;
    f->shards = others + (others && !format->is_index);
    f->file_bytes = f->reader->packed_size ? f->reader->packed_size : f->reader->input.size;
    for (size_t i = 0; i < others; i++)
        f->file_bytes += f->reader->shards[i]->input.size;
    achar_map packs = {0};
    achar_status status = achar_measure_packs(f->reader, &packs, &f->shared_bytes, err);
    achar_map_free(&packs);
    return status;
}

static void compute_totals(file_info *f)
{
    for (size_t i = 0; i < f->name_list->count; i++) {
        const achar_row *row = &f->name_list->rows[i];
        size_t type = achar_min(row->entry->view.dtype->type, ACHAR_NAMED_TYPES);
        f->absent += achar_entry_is_absent(row->entry);
        f->type_counts[type]++;
        if (!row->tied_to && !achar_add(f->type_bytes[type], achar_view_nbytes(&row->entry->view),
                                        &f->type_bytes[type]))
            f->type_bytes[type] = UINT64_MAX;
    }
}

static const char *type_name(achar_type type)
{
    return type < ACHAR_NAMED_TYPES ? achar_dtype_of(type)->name : "other";
}

static achar_text origin(const file_info *f, const char *key)
{
    return f->reader->manifest.data ? achar_json_find(f->reader->manifest, key) : (achar_text){0};
}

static size_t count_kernels(const file_info *f)
{
    achar_arena arena = {0};
    achar_json json =
        achar_json_over(achar_json_find(origin(f, "compile_cache"), "kernels"), &arena);
    achar_text key;
    size_t count = 0;
    for (achar_json_object(&json); achar_json_key(&json, &key); count++)
        (void)achar_json_skip(&json);
    achar_arena_free(&arena);
    return count;
}

/* Adds a key and its JSON value on a new line, unless the value is missing. */
static void put_line(achar_buffer *json, const char *key, achar_text value)
{
    if (!value.data)
        return;
    achar_json_new_line(json, 1);
    achar_json_add_raw(json, key, value);
}

static void print_json(const file_info *f)
{
    const achar_name_list *name_list = f->name_list;
    const achar_object_info *object_info = &f->object_info;
    achar_buffer json = {0};
    achar_json_begin(&json, NULL, '{');
    if (f->notes->has_step) {
        achar_json_add_text(&json, "file", f->reader->path);
        cli_put_notes(&json, f->notes);
        achar_json_new_line(&json, 1);
    }
    achar_json_add_text(&json, "format", f->reader->format->name);
    achar_json_add_unsigned(&json, "file_bytes", f->file_bytes);
    achar_json_add_unsigned(&json, "shared_bytes", f->shared_bytes);
    achar_json_add_unsigned(&json, "shards", f->shards);
    achar_json_add_unsigned(&json, "tensors", name_list->count);
    achar_json_add_unsigned(&json, "tied", name_list->tied_count);
    achar_json_add_unsigned(&json, "absent", f->absent);
    achar_json_add_unsigned(&json, "elements", name_list->elements);
    achar_json_add_unsigned(&json, "nbytes", name_list->nbytes);
    achar_json_new_line(&json, 1);
    achar_json_begin(&json, "dtypes", '{');
    for (achar_type type = 0; type <= ACHAR_NAMED_TYPES; type++) {
        if (!f->type_counts[type])
            continue;
        achar_json_begin(&json, type_name(type), '{');
        achar_json_add_unsigned(&json, "tensors", f->type_counts[type]);
        achar_json_add_unsigned(&json, "nbytes", f->type_bytes[type]);
        achar_json_end(&json, "}");
    }
    achar_json_end(&json, "}");
    for (size_t i = 0; i < ACHAR_COUNT(origin_keys); i++)
        put_line(&json, origin_keys[i], origin(f, origin_keys[i]));
    put_line(&json, "metadata",
             f->reader->metadata.data ? f->reader->metadata : (achar_text){"{}", 2});
    put_line(&json, "variables", origin(f, "variables"));
    put_line(&json, "needs", object_info->needs);
    put_line(&json, "code", object_info->code);
    put_line(&json, "compiled", object_info->compiled);
    achar_json_new_line(&json, 1);
    achar_json_add_unsigned(&json, "cached_kernels", count_kernels(f));
    achar_json_new_line(&json, 1);
    achar_json_begin(&json, "values", '{');
    for (size_t i = 0; i < object_info->value_count; i++) {
        achar_json_new_line(&json, 2);
        achar_json_add_key(&json, achar_text_over(object_info->values[i].name));
        achar_json_add_raw(&json, NULL, achar_text_over(object_info->values[i].json));
    }
    achar_json_end(&json, "}}");
    cli_say_json(&json);
}

/* Appends a JSON value as readable text: a string without quotes and, if `lists`, an array without
 * brackets. */
static void put_readably(achar_buffer *line, achar_text value, bool lists)
{
    achar_arena arena = {0};
    achar_json json = achar_json_over(value, &arena);
    if (lists && achar_json_peek(&json) == ACHAR_JSON_ARRAY) {
        achar_json_array(&json);
        for (const char *separator = ""; achar_json_item(&json); separator = ", ") {
            achar_buffer_put_text(line, separator);
            put_readably(line, achar_json_skip(&json), false);
        }
    } else {
        if (achar_json_peek(&json) == ACHAR_JSON_STRING)
            value = achar_json_string(&json);
        achar_buffer_put(line, value.data, value.size);
    }
    achar_arena_free(&arena);
}

static void print_object(const char *title, achar_text object, bool shortens)
{
    achar_arena arena = {0};
    achar_json json = achar_json_over(object, &arena);
    achar_text key;
    for (achar_json_object(&json); achar_json_key(&json, &key); title = "") {
        achar_buffer line = {0};
        achar_buffer_printf(&line, "%-11s", title);
        achar_buffer_put(&line, key.data, key.size);
        achar_buffer_put_text(&line, " = ");
        put_readably(&line, achar_json_skip(&json), false);
        if (shortens && line.size > LONGEST_LINE) {
            line.size = LONGEST_LINE;
            while ((line.data[line.size] & 0xC0) == 0x80) /* inside a character */
                line.size--;
            achar_buffer_put_text(&line, "... (--all shows the rest)");
        }
        cli_say_buffer(&line);
    }
    achar_arena_free(&arena);
}

static void print_array(const char *title, achar_text array,
                        void (*put_item)(achar_buffer *line, achar_text item))
{
    achar_json json = achar_json_over(array, NULL);
    for (achar_json_array(&json); achar_json_item(&json); title = "") {
        achar_buffer line = {0};
        achar_buffer_printf(&line, "%-11s", title);
        put_item(&line, achar_json_skip(&json));
        cli_say_buffer(&line);
    }
}

static void put_field(achar_buffer *line, const char *lead, achar_text item, const char *key)
{
    achar_text value = achar_json_find(item, key);
    /* Skips "", [] and {}. */
    if (value.size > 2) {
        achar_buffer_put_text(line, lead);
        put_readably(line, value, true);
    }
}

static void put_need(achar_buffer *line, achar_text item)
{
    put_readably(line, item, false);
}

static void put_code(achar_buffer *line, achar_text item)
{
    put_field(line, "", item, "kind");
    put_field(line, " ", item, "name");
    put_field(line, " from ", item, "module");
    put_field(line, ", with the globals ", item, "globals");
}

static void put_compiled(achar_buffer *line, achar_text item)
{
    size_t start = line->size;
    put_field(line, "", item, "name");
    achar_buffer_put_text(line, line->size == start ? "the whole object" : "");
    put_field(line, " with ", item, "arguments");
}

static void print_notes(const achar_notes *notes)
{
    cli_say("%-11s%" PRIu64, "step", notes->step);
    if (notes->has_metric)
        cli_say("%-11s%.7g", "metric", notes->metric);
    cli_say("%-11s%s", "finite", cli_finite_word(notes));
}

static void print_totals(const file_info *f)
{
    const achar_name_list *name_list = f->name_list;
    achar_buffer line = {0};
    achar_buffer_printf(&line, "%-11s%s, %s", "format", f->reader->format->name,
                        cli_size(f->file_bytes).text);
    if (f->shards)
        achar_buffer_printf(&line, " in %s", cli_count(f->shards, "shard").text);
    if (f->shared_bytes)
        achar_buffer_printf(&line, "; incremental, with %s of shared data",
                            cli_size(f->shared_bytes).text);
    cli_say_buffer(&line);
    achar_buffer_printf(
        &line, "%-11s%s, %s, %s", "tensors", cli_count(name_list->count, "tensor").text,
        cli_count(name_list->elements, "element").text, cli_size(name_list->nbytes).text);
    if (name_list->tied_count)
        achar_buffer_printf(&line, "; %zu tied", name_list->tied_count);
    if (f->absent)
        achar_buffer_printf(&line, "; %zu absent", f->absent);
    cli_say_buffer(&line);
    for (achar_type type = 0; type <= ACHAR_NAMED_TYPES; type++)
        if (f->type_counts[type])
            cli_say("%-11s%s: %s, %s", "", type_name(type),
                    cli_count(f->type_counts[type], "tensor").text,
                    cli_size(f->type_bytes[type]).text);
}

static bool is_private(const char *name)
{
    return name[0] == '_' || strstr(name, "._");
}

static void print_values(const achar_object_info *object_info, bool all)
{
    size_t shown = 0;
    for (size_t i = 0; i < object_info->value_count && (all || shown < VALUES_SHOWN); i++) {
        const achar_plain_value *value = &object_info->values[i];
        if (all || !is_private(value->name))
            cli_say("%-11s%s = %s", shown++ ? "" : "values", value->name, value->json);
    }
    if (shown < object_info->value_count)
        cli_say("%-11s%s%zu more, which --all shows", shown ? "" : "values", shown ? "and " : "",
                object_info->value_count - shown);
}

static void print_text(const file_info *f, bool all)
{
    const achar_object_info *object_info = &f->object_info;
    if (f->notes->has_step)
        print_notes(f->notes);
    print_totals(f);
    for (size_t i = 0; i < ACHAR_COUNT(origin_keys); i++) {
        achar_text value = origin(f, origin_keys[i]);
        if (value.data && value.data[0] == '{')
            print_object(origin_keys[i], value, false);
        else if (value.data)
            cli_say("%-11s%.*s", origin_keys[i], (int)value.size, value.data);
    }
    if (f->reader->metadata.data)
        print_object("metadata", f->reader->metadata, f->reader->format->is_delegated && !all);
    if (origin(f, "variables").data) {
        achar_buffer line = {0};
        achar_buffer_printf(&line, "%-11s", "variables");
        put_readably(&line, origin(f, "variables"), true);
        cli_say_buffer(&line);
    }
    print_values(object_info, all);
    print_array("imports", object_info->needs, put_need);
    print_array("code", object_info->code, put_code);
    print_array("compiled", object_info->compiled, put_compiled);
    if (count_kernels(f))
        cli_say("%-11s%s, used only by a load with trust=True", "cache",
                cli_count(count_kernels(f), "compiled kernel").text);
}

static int run(const cli_call *call)
{
    cli_source source;
    int status = cli_open_source(&source, call->operands[0]);
    file_info f = {.reader = source.input.reader,
                   .name_list = &source.input.name_list,
                   .notes = &source.notes};
    achar_error err;
    if (status == CLI_FINE && (achar_object_info_read(&f.object_info, f.reader, &err) != ACHAR_OK ||
                               measure_files(&f, &err) != ACHAR_OK))
        status = cli_fail(source.input.path, &err);
    if (status == CLI_FINE) {
        compute_totals(&f);
        if (call->json)
            print_json(&f);
        else
            print_text(&f, cli_value(call, ALL));
    }
    achar_object_info_free(&f.object_info);
    cli_close_source(&source);
    return status;
}

const cli_command cli_info_command = {
    .name = "info",
    .operands = "FILE",
    .summary = "show totals, metadata, plain values, imports and code",
    .details =
        "Shows what a file holds besides tensors: metadata, plain values such as the epoch, the\n"
        "imports that a load needs, and the code and captured globals that it carries.\n"
        "For a run's checkpoint or folder, it also shows the step and the metric.",
    .options = {[ALL] = {"all", NULL, "show every plain value, the inner and the private too"}},
    .run = run,
};
