#include <limits.h>
#include <stdlib.h>

#include "base/error_context.h"
#include "ops/convert/destination.h"
#include "ops/convert/left_behind.h"
#include "ops/export/options.h"
#include "support/command.h"
#include "support/print.h"
#include "support/progress.h"
#include "support/steps.h"
#include "syntax/json/merge.h"
#include "syntax/json/write.h"

enum {
    UNWRAP,
    SELECT,
    EXCLUDE,
    STRIP_PREFIX,
    DTYPE,
    SHARD_SIZE,
    WEIGHTS_ONLY,
    COMPRESS,
    FORCE,
    ADD_METADATA,
    IN_PLACE,
    DRY_RUN,
};

enum {
    NAMES_SHOWN = 8
};

/* Makes a JSON object of each KEY=VALUE. The last value of a key counts. */
static int parse_metadata(const cli_values *pairs, achar_buffer *json)
{
    for (size_t i = 0; i < pairs->count; i++) {
        const char *pair = pairs->at[i], *equals = strchr(pair, '=');
        if (!equals || equals == pair)
            return cli_refuse("--metadata takes KEY=VALUE, and not '%s'", cli_redact(pair).text);
        achar_buffer earlier = *json, item = {0};
        achar_json_begin(&item, NULL, '{');
        achar_json_add_key(&item, (achar_text){pair, (size_t)(equals - pair)});
        achar_json_add_text(&item, NULL, equals + 1);
        achar_json_end(&item, "}");
        *json = (achar_buffer){.failed = item.failed};
        (void)achar_json_merge(json, (achar_text){(const char *)earlier.data, earlier.size},
                               (achar_text){(const char *)item.data, item.size});
        achar_buffer_free(&earlier);
        achar_buffer_free(&item);
        if (json->failed)
            return cli_refuse("out of memory");
    }
    return CLI_FINE;
}

static int parse_options(const cli_call *call, achar_convert_settings *options)
{
    const char *dtype = cli_value(call, DTYPE), *shard_size = cli_value(call, SHARD_SIZE);
    *options = (achar_convert_settings){
        .output.dry_run = cli_value(call, DRY_RUN),
        .select = {call->options[SELECT].at, call->options[SELECT].count},
        .exclude = {call->options[EXCLUDE].at, call->options[EXCLUDE].count},
        .unwrap = cli_value(call, UNWRAP),
        .strip_prefix = cli_value(call, STRIP_PREFIX),
        .weights_only = cli_value(call, WEIGHTS_ONLY),
        .reads_lost = true,
    };
    achar_export_options *output = &options->output;
    if (dtype && !(output->dtype = achar_parse_cast_type(dtype)))
        return cli_refuse("--dtype takes a floating-point type, such as float32, float16, bfloat16 "
                          "or float8_e4m3fn, and not '%s'",
                          cli_redact(dtype).text);
    if (shard_size && !(output->shard_size = achar_parse_size(shard_size)))
        return cli_refuse("--shard-size takes a size, such as 500MB or 2GiB, and not '%s'",
                          cli_redact(shard_size).text);
    const char *codec = cli_value(call, COMPRESS);
    if (codec && *codec && strcmp(codec, "floats") != 0)
        return cli_refuse("--compress takes no value or =floats, and not '%s'",
                          cli_redact(codec).text);
    if (codec)
        output->write.method = *codec ? ACHAR_FLOATS : ACHAR_DEFLATED;
    if (call->options[STRIP_PREFIX].count > 1)
        return cli_refuse("--strip-prefix can be given only once");
    return CLI_FINE;
}

static const struct {
    const char *key, *noun;
} left_words[ACHAR_LEFT_KINDS] = {
    [ACHAR_LEFT_TENSORS] = {"tensors", "tensor"},
    [ACHAR_LEFT_VALUES] = {"values", "plain value"},
    [ACHAR_LEFT_CODE] = {"code", "stored definition"},
    [ACHAR_LEFT_METADATA] = {"metadata", "metadata key"},
};

typedef struct report {
    const char *input;
    bool is_dry;
    const achar_conversion *conversion;
    achar_left_behind left;
} report;

static void put_json(achar_buffer *json, const report *r)
{
    achar_json_begin(json, NULL, '{');
    achar_json_add_text(json, "input", r->input);
    achar_json_add_text(json, "output", r->conversion->output);
    achar_json_add_bool(json, "dry_run", r->is_dry);
    achar_json_add_unsigned(json, "tensors", r->conversion->tensor_count);
    achar_json_add_bool(json, "weights_only", !r->conversion->kept_object);
    achar_json_new_line(json, 1);
    achar_json_add_text_array(json, "notes", r->conversion->notes, r->conversion->note_count);
    achar_json_new_line(json, 1);
    achar_json_add_text_array(json, "overflow", r->conversion->overflows,
                              r->conversion->overflow_count);
    achar_json_new_line(json, 1);
    achar_json_add_text_array(json, "removed", r->conversion->removed,
                              r->conversion->removed_count);
    achar_json_new_line(json, 1);
    achar_json_add_text_array(json, "files", r->conversion->files, r->conversion->file_count);
    achar_json_new_line(json, 1);
    achar_json_begin(json, "renamed", '{');
    for (size_t i = 0; i < r->conversion->renamed_count; i++) {
        achar_json_add_key(json, achar_text_over(r->conversion->renamed[i].from));
        achar_json_add_text(json, NULL, r->conversion->renamed[i].to);
    }
    achar_json_end(json, "}");
    achar_json_new_line(json, 1);
    achar_json_begin(json, "left_behind", '{');
    for (size_t i = 0; i < ACHAR_LEFT_KINDS; i++) {
        if (i)
            achar_json_new_line(json, 2);
        achar_json_add_text_array(json, left_words[i].key, r->left.kinds[i].names,
                                  r->left.kinds[i].count);
    }
    achar_json_end(json, "}}");
}

/* Ends `line` with at most `most` of the names, and prints it. */
static void say_names(achar_buffer *line, const char *const *names, size_t count, size_t most)
{
    for (size_t i = 0; i < count && i < most; i++)
        achar_buffer_printf(line, "%s%s", i ? ", " : "", names[i]);
    achar_buffer_put_text(line, count > most ? ", ..." : "");
    cli_say_buffer(line);
}

static void print_text(const report *r, bool had_object)
{
    const achar_conversion *conversion = r->conversion;
    cli_say("%s %s: %s%s", r->is_dry ? "would write" : "wrote", conversion->output,
            cli_count(conversion->tensor_count, "tensor").text,
            conversion->kept_object ? ", and the rest of the object"
            : had_object            ? " alone, with no nesting, objects or code"
                                    : "");
    achar_buffer line = {0};
    if (conversion->file_count) {
        achar_buffer_put_text(&line, "beside it: ");
        say_names(&line, conversion->files, conversion->file_count, SIZE_MAX);
    }
    for (size_t i = 0; r->is_dry && i < conversion->renamed_count; i++)
        cli_say("  %s -> %s", conversion->renamed[i].from, conversion->renamed[i].to);
    for (size_t i = 0; i < ACHAR_LEFT_KINDS; i++) {
        const achar_left_names *left = &r->left.kinds[i];
        if (!left->count)
            continue;
        line = (achar_buffer){0};
        achar_buffer_printf(&line, "%s behind %s: ", r->is_dry ? "would leave" : "left",
                            cli_count(left->count, left_words[i].noun).text);
        say_names(&line, left->names, left->count, r->is_dry ? SIZE_MAX : NAMES_SHOWN);
    }
    for (size_t i = 0; i < conversion->removed_count; i++)
        cli_say("%s %s", r->is_dry ? "would remove" : "removed", conversion->removed[i]);
    for (size_t i = 0; i < conversion->overflow_count; i++)
        cli_say("not rounded: %s would overflow, so it keeps its type", conversion->overflows[i]);
    for (size_t i = 0; i < conversion->note_count; i++)
        cli_say("note: %s", conversion->notes[i]);
}

/* Prints the report, or appends it to `json` if that was asked for. */
static void make_report(const cli_call *call, const cli_input *input,
                        const achar_conversion *conversion, achar_buffer *json)
{
    const achar_reader *reader = input->reader;
    report r = {
        .input = input->path,
        .is_dry = cli_value(call, DRY_RUN),
        .conversion = conversion,
    };
    achar_left_behind_list(&r.left, conversion, reader);
    if (call->json)
        put_json(json, &r);
    else
        print_text(&r, reader->pickle != ACHAR_NONE);
    achar_arena_free(&r.left.arena);
}

/* Converts in place if `output` is NULL, and then takes no step for a run's folder. */
static int convert(const cli_call *call, achar_convert_settings settings, const char *path,
                   const char *output, achar_buffer *json, bool *is_cancelled)
{
    cli_source source = {0};
    int status = output ? cli_open_source(&source, path) : cli_open(&source.input, path);
    achar_error err;
    if (status == CLI_FINE && achar_catalog_check_model(&source.catalog, &err) != ACHAR_OK)
        status = cli_fail(path, &err);
    if (status == CLI_FINE) {
        achar_destination to = {.path = output ? output : path,
                                .in_place = !output,
                                .force = cli_value(call, FORCE),
                                .umask = cli_umask()};
        achar_conversion conversion;
        settings.output.write.progress = cli_progress_begin("converting");
        achar_status result =
            achar_convert_to(&source.input.name_list, &to, settings, &conversion, &err);
        cli_progress_end();
        *is_cancelled = result == ACHAR_E_CANCELLED;
        if (result == ACHAR_OK)
            make_report(call, &source.input, &conversion, json);
        else
            status =
                cli_fail(!output || achar_is_file_fault(result) ? source.input.path : NULL, &err);
        achar_conversion_free(&conversion);
    }
    cli_close_source(&source);
    return status;
}

/* A pattern such as *.pt may name a file twice, through a link such as last.pt. Converting it
 * again could strip a second prefix. */
static bool is_repeat(achar_map *seen, achar_arena *arena, const char *path)
{
    char real[PATH_MAX];
    const char *key = realpath(path, real) ? achar_arena_text(arena, real, strlen(real)) : NULL;
    size_t *mark = key ? achar_map_place(seen, key, strlen(key)) : NULL;
    bool is_marked = mark && *mark != ACHAR_NONE;
    if (mark)
        *mark = 0;
    return is_marked;
}

static int convert_each(const cli_call *call, const achar_convert_settings *settings,
                        achar_buffer *json)
{
    achar_map seen = {0};
    achar_arena arena = {0};
    achar_buffer failed = {0};
    int worst = CLI_FINE;
    bool is_cancelled = false;
    achar_json_begin(json, NULL, '{');
    achar_json_begin(json, "files", '[');
    achar_json_begin(&failed, NULL, '[');
    for (size_t i = 0; i < call->operand_count && !is_cancelled; i++) {
        const char *path = call->operands[i];
        if (is_repeat(&seen, &arena, path))
            continue;
        int status = convert(call, *settings, path, NULL, json, &is_cancelled);
        if (status != CLI_FINE)
            achar_json_add_text(&failed, NULL, path);
        worst = status > worst ? status : worst;
    }
    achar_json_end(&failed, "]");
    achar_json_end(json, "]");
    achar_json_add_raw(json, "failed", (achar_text){(const char *)failed.data, failed.size});
    achar_json_end(json, "}");
    json->failed |= failed.failed;
    achar_buffer_free(&failed);
    achar_map_free(&seen);
    achar_arena_free(&arena);
    return worst;
}

static int run(const cli_call *call)
{
    achar_convert_settings settings;
    achar_buffer metadata = {0}, json = {0};
    int status = parse_options(call, &settings);
    if (status == CLI_FINE)
        status = parse_metadata(&call->options[ADD_METADATA], &metadata);
    settings.output.metadata = (achar_text){(const char *)metadata.data, metadata.size};
    if (status == CLI_FINE)
        status = cli_value(call, IN_PLACE) ? convert_each(call, &settings, &json)
                                           : convert(call, settings, call->operands[0],
                                                     call->operands[1], &json, &(bool){false});
    if (call->json && (json.size || json.failed))
        cli_say_json(&json);
    else
        achar_buffer_free(&json);
    achar_buffer_free(&metadata);
    return status;
}

const cli_command cli_convert_command = {
    .name = "convert",
    .operands = "IN OUT",
    .other_form = "--in-place FILE...",
    .summary = "write a file as .npz, .safetensors, .pt or a model's folder",
    .details =
        "Writes IN in the format that OUT's suffix names: .npz, .safetensors, or torch's .pt, "
        ".pth,\n"
        ".bin or .ckpt. From a torch file to a torch file, and from an achar archive to an .npz,\n"
        "everything besides the tensors is kept. Otherwise it writes tensors alone, and says what\n"
        "it leaves behind. OUT may be IN. Any other file is replaced only with --force. The "
        "folder\n"
        "of a run stands for its newest step.\n"
        "\n"
        "An OUT that is a folder, or ends in a slash, gets IN's model and its configuration, for\n"
        "from_pretrained. If IN holds several models, --strip-prefix chooses one.",
    .options =
        {
            [UNWRAP] = {"unwrap", NULL, "remove `_orig_mod.` and DDP's `module.` from names"},
            [SELECT] = {"select", "GLOB", "write only tensors whose names match; may be repeated"},
            [EXCLUDE] = {"exclude", "GLOB", "leave out tensors whose names match; may be repeated"},
            [STRIP_PREFIX] = {"strip-prefix", "P", "remove P from the start of names"},
            [DTYPE] = {"dtype", "T", "round floating-point tensors to T, as torch does"},
            [SHARD_SIZE] = {"shard-size", "N",
                            "write shards of at most N bytes (500MB, 2GiB) and an index"},
            [WEIGHTS_ONLY] = {"weights-only", NULL, "write tensors alone, with no code"},
            [COMPRESS] = {"compress", "[=floats]",
                          "deflate an .npz, or use the faster float codec"},
            [FORCE] = {"force", NULL, "replace OUT if it exists, and remove its stale shards"},
            [ADD_METADATA] = {"metadata", "KEY=VALUE", "add to the metadata; may be repeated"},
            [IN_PLACE] = {"in-place", NULL, "convert each FILE onto itself"},
            [DRY_RUN] = {"dry-run", NULL, "show the new names and what would be left behind"},
        },
    .run = run,
};
