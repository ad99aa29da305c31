#include "ops/convert/convert.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/checked.h"
#include "base/error_context.h"
#include "io/file.h"
#include "ops/object_info.h"
#include "support/command.h"
#include "support/input.h"
#include "support/print.h"
#include "support/progress.h"
#include "syntax/json/write.h"
#include "tensor/numbers.h"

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
};

enum {
    NAMES_SHOWN = 8
};

static const achar_dtype *parse_dtype(const char *name)
{
    static const char *const nicknames[][2] = {
        {"half", "float16"},  {"fp16", "float16"}, {"f16", "float16"}, {"bf16", "bfloat16"},
        {"float", "float32"}, {"fp32", "float32"}, {"f32", "float32"}, {"double", "float64"},
        {"fp64", "float64"},  {"f64", "float64"},
    };
    if (strncmp(name, "torch.", strlen("torch.")) == 0)
        name += strlen("torch.");
    for (size_t i = 0; i < ACHAR_COUNT(nicknames); i++)
        if (strcasecmp(name, nicknames[i][0]) == 0)
            name = nicknames[i][1];
    const achar_dtype *dtype = achar_dtype_named(name, strlen(name));
    return dtype && achar_can_cast(dtype) ? dtype : NULL;
}

/* Parses a size such as 500MB, 1.5G or 2GiB. Returns 0 for any other text. */
static uint64_t parse_size(const char *text)
{
    static const char prefixes[] = "kKmMgGtT";
    char *unit;
    double size = strtod(text, &unit);
    unit += *unit == ' ';
    const char *prefix = *unit ? strchr(prefixes, *unit) : NULL;
    if (prefix) {
        bool binary = unit[1] == 'i' || unit[1] == 'I';
        unit += 1 + binary;
        for (ptrdiff_t power = (prefix - prefixes) / 2; power >= 0; power--)
            size *= binary ? 1024 : 1000;
    }
    return (!*unit || strcasecmp(unit, "B") == 0) && size >= 1 && size < 0x1p63 ? (uint64_t)size
                                                                                : 0;
}

static int parse_options(const cli_call *call, achar_convert_settings *options)
{
    const char *dtype = cli_value(call, DTYPE), *shard_size = cli_value(call, SHARD_SIZE);
    *options = (achar_convert_settings){
        .output.write.durable = true,
        .select = {call->options[SELECT].at, call->options[SELECT].count},
        .exclude = {call->options[EXCLUDE].at, call->options[EXCLUDE].count},
        .unwrap = cli_value(call, UNWRAP),
        .strip_prefix = cli_value(call, STRIP_PREFIX),
        .weights_only = cli_value(call, WEIGHTS_ONLY),
    };
    achar_export_options *output = &options->output;
    if (dtype && !(output->dtype = parse_dtype(dtype)))
        return cli_refuse("--dtype takes a floating-point type, such as float32, float16, bfloat16 "
                          "or float8_e4m3fn, and not '%s'",
                          cli_redact(dtype).text);
    if (shard_size && !(output->shard_size = parse_size(shard_size)))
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

/* A writer follows a symbolic link, but gives a hard link a new file. */
static bool overwrites(const char *path, const char *input)
{
    char target[PATH_MAX], source[PATH_MAX];
    return realpath(path, target) && realpath(input, source) && achar_is_same_name(target, source);
}

/* A file that is converted onto itself keeps its format whatever its suffix. Otherwise an archive
 * named model.pt would lose everything but its tensors. */
static int choose_target(const cli_input *input, const char *path, achar_convert_settings *options)
{
    achar_export_options *output = &options->output;
    achar_error err;
    options->replaces_input = !output->shard_size && overwrites(path, input->reader->path);
    output->target = options->replaces_input ? input->reader->format->target : NULL;
    if (!output->target && achar_target_of(path, &output->target, &err) != ACHAR_OK)
        return cli_fail(NULL, &err);
    if (output->write.method != ACHAR_STORED && !output->target->compresses)
        return cli_refuse("only an .npz can be compressed");
    return CLI_FINE;
}

/* `written` is the output's file, or its index. */
static achar_replacing choose_replacing(const cli_call *call, const cli_input *input,
                                        const char *written)
{
    if (cli_value(call, FORCE))
        return ACHAR_REPLACE_ANY;
    return achar_is_same_name(input->reader->path, written) ? ACHAR_REPLACE_INPUTS
                                                            : ACHAR_REPLACE_NONE;
}

/* The names of one kind of thing that is in the input but not in the output. */
typedef struct dropped_list {
    const char *key, *noun;
    const char *const *names;
    size_t count;
} dropped_list;

enum {
    TENSORS,
    VALUES,
    CODE,
    METADATA,
    KINDS_OF_DROPPED
};

typedef struct report {
    const char *path;
    const achar_conversion *conversion;
    dropped_list left[KINDS_OF_DROPPED];
} report;

/* Lists the keys of a JSON object, or the "name" of each item of a JSON array. */
static void list_names(dropped_list *list, achar_text text, achar_arena *arena)
{
    achar_buffer names = {0};
    achar_json json = achar_json_over(text, arena);
    bool is_object = achar_json_peek(&json) == ACHAR_JSON_OBJECT;
    (is_object ? achar_json_object : achar_json_array)(&json);
    for (achar_text name; is_object ? achar_json_key(&json, &name) : achar_json_item(&json);) {
        achar_text item = achar_json_skip(&json);
        achar_json inner = achar_json_over(achar_json_find(item, "name"), arena);
        name = is_object ? name : achar_json_string(&inner);
        const char *kept = achar_arena_text(arena, name.size ? name.data : "", name.size);
        if (kept)
            achar_buffer_put(&names, (const void *)&kept, sizeof kept);
    }
    list->names = names.failed ? NULL : achar_arena_copy(arena, names.data, names.size);
    list->count = list->names ? names.size / sizeof *list->names : 0;
    achar_buffer_free(&names);
}

static void list_contents(report *r, achar_object_info *object_info)
{
    const char **names =
        achar_arena_array(&object_info->arena, object_info->value_count, sizeof *names);
    for (size_t i = 0; names && i < object_info->value_count; i++)
        names[r->left[VALUES].count++] = object_info->values[i].name;
    r->left[VALUES].names = names;
    list_names(&r->left[CODE], object_info->code, &object_info->arena);
}

static void print_json(const report *r)
{
    achar_buffer json = {0};
    achar_json_begin(&json, NULL, '{');
    achar_json_add_text(&json, "output", r->path);
    achar_json_add_unsigned(&json, "tensors", r->conversion->tensor_count);
    achar_json_add_bool(&json, "weights_only", !r->conversion->kept_object);
    achar_json_new_line(&json, 1);
    achar_json_add_text_array(&json, "notes", r->conversion->notes, r->conversion->note_count);
    achar_json_new_line(&json, 1);
    achar_json_add_text_array(&json, "overflow", r->conversion->overflows,
                              r->conversion->overflow_count);
    achar_json_new_line(&json, 1);
    achar_json_add_text_array(&json, "removed", r->conversion->removed,
                              r->conversion->removed_count);
    achar_json_new_line(&json, 1);
    achar_json_begin(&json, "left_behind", '{');
    for (size_t i = 0; i < KINDS_OF_DROPPED; i++) {
        if (i)
            achar_json_new_line(&json, 2);
        achar_json_add_text_array(&json, r->left[i].key, r->left[i].names, r->left[i].count);
    }
    achar_json_end(&json, "}}");
    cli_say_json(&json);
}

static void print_text(const report *r, bool had_object)
{
    const achar_conversion *conversion = r->conversion;
    cli_say("wrote %s: %s%s", r->path, cli_count(conversion->tensor_count, "tensor").text,
            conversion->kept_object ? ", and the rest of the object"
            : had_object            ? " alone, with no nesting, objects or code"
                                    : "");
    for (const dropped_list *left = r->left; left < r->left + KINDS_OF_DROPPED; left++) {
        if (!left->count)
            continue;
        achar_buffer line = {0};
        achar_buffer_printf(&line, "left behind %s: ", cli_count(left->count, left->noun).text);
        for (size_t i = 0; i < left->count && i < NAMES_SHOWN; i++)
            achar_buffer_printf(&line, "%s%s", i ? ", " : "", left->names[i]);
        achar_buffer_put_text(&line, left->count > NAMES_SHOWN ? ", ..." : "");
        cli_say_buffer(&line);
    }
    for (size_t i = 0; i < conversion->removed_count; i++)
        cli_say("removed %s", conversion->removed[i]);
    for (size_t i = 0; i < conversion->overflow_count; i++)
        cli_say("not rounded: %s would overflow, so it keeps its type", conversion->overflows[i]);
    for (size_t i = 0; i < conversion->note_count; i++)
        cli_say("note: %s", conversion->notes[i]);
}

static void print_report(const cli_call *call, const achar_reader *reader, const char *written,
                         const achar_export_options *output, const achar_conversion *conversion)
{
    report r = {
        .path = written,
        .conversion = conversion,
        .left = {[TENSORS] = {"tensors", "tensor", conversion->left_out,
                              conversion->left_out_count},
                 [VALUES] = {"values", "plain value"},
                 [CODE] = {"code", "stored definition"},
                 [METADATA] = {"metadata", "metadata key"}},
    };
    /* The output is already written, so an unreadable pickle only shortens the report. */
    achar_object_info object_info = {0};
    if (!conversion->kept_object && achar_object_info_read(&object_info, reader, NULL) == ACHAR_OK)
        list_contents(&r, &object_info);
    if (!output->target->stores_metadata && reader->metadata.data &&
        !reader->format->metadata_in_shards)
        list_names(&r.left[METADATA], reader->metadata, &object_info.arena);
    if (call->json)
        print_json(&r);
    else
        print_text(&r, reader->pickle != ACHAR_NONE);
    achar_object_info_free(&object_info);
}

static int run(const cli_call *call)
{
    achar_convert_settings options;
    cli_input input = {0};
    achar_conversion conversion = {0};
    int status = parse_options(call, &options);
    if (status == CLI_FINE)
        status = cli_open(&input, call->operands[0]);
    if (status == CLI_FINE)
        status = choose_target(&input, call->operands[1], &options);
    if (status == CLI_FINE) {
        char written[PATH_MAX];
        (void)snprintf(written, sizeof written, "%s%s", call->operands[1],
                       options.output.shard_size ? ACHAR_INDEX_SUFFIX : "");
        achar_error err;
        achar_access access;
        options.output.write.access = cli_access_of(input.reader, &access);
        options.output.write.replacing = choose_replacing(call, &input, written);
        options.output.write.progress = cli_progress_begin("converting");
        achar_status result =
            achar_convert_rows(&input.name_list, call->operands[1], &options, &conversion, &err);
        cli_progress_end();
        if (result == ACHAR_OK)
            print_report(call, input.reader, written, &options.output, &conversion);
        else
            status = cli_fail(achar_is_file_fault(result) ? input.path : NULL, &err);
    }
    achar_conversion_free(&conversion);
    cli_close(&input);
    return status;
}

const cli_command cli_convert_command = {
    .name = "convert",
    .operands = "IN OUT",
    .summary = "write a file as .npz, .safetensors or .pt",
    .details =
        "Writes IN in the format that OUT's suffix names: .npz, .safetensors, or torch's .pt, "
        ".pth,\n"
        ".bin or .ckpt. From a torch file to a torch file, and from an achar archive to an .npz,\n"
        "everything besides the tensors is kept. Otherwise it writes tensors alone, and says what\n"
        "it leaves behind. OUT may be IN. Any other file is replaced only with --force.",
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
        },
    .run = run,
};
