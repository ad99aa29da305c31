/* Implements achar_convert of achar.h. */
#include "api/progress.h"
#include "base/budget.h"
#include "base/checked.h"
#include "base/error.h"
#include "formats/open.h"
#include "ops/convert/destination.h"
#include "ops/convert/left_behind.h"
#include "ops/export/config.h"
#include "ops/export/options.h"
#include "ops/newest.h"

enum {
    KNOWN_FLAGS = (ACHAR_CONVERT_DRY_RUN << 1) - 1,
    /* Stands in for the umask, which a library cannot read without changing it for all threads. */
    OWNER_ONLY = 0077,
};

/* A caller with a later header may pass more fields, as long as it leaves them unset. */
static achar_status copy_options(achar_convert_options *copy, const achar_convert_options *given,
                                 achar_error *err)
{
    *copy = (achar_convert_options){0};
    if (!given)
        return ACHAR_OK;
    if (given->struct_size < offsetof(achar_convert_options, context) + sizeof given->context)
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET, "`struct_size` is not set");
    memcpy(copy, given, achar_min(given->struct_size, sizeof *copy));
    bool is_known = !(copy->flags & ~(uint32_t)KNOWN_FLAGS);
    for (size_t at = sizeof *copy; is_known && at < given->struct_size; at++)
        is_known = !((const unsigned char *)given)[at];
    return is_known ? ACHAR_OK
                    : achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                                 "an option or a flag is unknown to achar %s", achar_version());
}

static achar_status make_settings(achar_convert_settings *settings,
                                  const achar_convert_options *options, achar_error *err)
{
    uint32_t flags = options->flags;
    *settings = (achar_convert_settings){
        .output = {.shard_size = options->shard_size,
                   .dry_run = flags & ACHAR_CONVERT_DRY_RUN,
                   .write.method = flags & ACHAR_CONVERT_COMPRESS_FLOATS ? ACHAR_FLOATS
                                   : flags & ACHAR_CONVERT_COMPRESS      ? ACHAR_DEFLATED
                                                                         : ACHAR_STORED},
        .select = {options->select, options->select_count},
        .exclude = {options->exclude, options->exclude_count},
        .unwrap = flags & ACHAR_CONVERT_UNWRAP,
        .strip_prefix = options->strip_prefix,
        .weights_only = flags & ACHAR_CONVERT_WEIGHTS_ONLY};
    if (options->dtype && !(settings->output.dtype = achar_parse_cast_type(options->dtype)))
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "\"%.100s\" is not a floating-point type to convert to", options->dtype);
    if (!options->metadata)
        return ACHAR_OK;
    settings->output.metadata = achar_text_over(options->metadata);
    return achar_check_json_object(settings->output.metadata, "the metadata", err);
}

/* Opens the newest valid step if `path` is a run's folder and `takes_runs`. */
static achar_status open_input(achar_reader **reader, const char *path, bool takes_runs,
                               achar_progress *progress, achar_error *err)
{
    achar_catalog catalog = {0};
    achar_newest newest = {0};
    achar_status status;
    if (!takes_runs || achar_catalog_list(&catalog, path, NULL) != ACHAR_OK || !catalog.count ||
        catalog.model) {
        if ((status = achar_catalog_check_model(&catalog, err)) == ACHAR_OK)
            status = achar_reader_open_path(reader, path, err);
    } else if ((status = achar_newest_open(&newest, &catalog, path, progress, err)) == ACHAR_OK) {
        achar_checkpoint_file *file = achar_checkpoint_main_file(&newest.checkpoint);
        *reader = file->reader;
        file->reader = NULL;
    }
    achar_checkpoint_close(&newest.checkpoint);
    achar_catalog_free(&catalog);
    return status;
}

static void report_each(const achar_convert_options *options, achar_convert_event event,
                        const char *const *texts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        options->report(options->context, event, texts[i], NULL);
}

static void report(const achar_convert_options *options, const achar_conversion *conversion,
                   const achar_reader *reader)
{
    static const achar_convert_event events[ACHAR_LEFT_KINDS] = {
        [ACHAR_LEFT_TENSORS] = ACHAR_EVENT_LEFT_TENSOR,
        [ACHAR_LEFT_VALUES] = ACHAR_EVENT_LEFT_VALUE,
        [ACHAR_LEFT_CODE] = ACHAR_EVENT_LEFT_CODE,
        [ACHAR_LEFT_METADATA] = ACHAR_EVENT_LEFT_METADATA,
    };
    for (size_t i = 0; i < conversion->renamed_count; i++)
        options->report(options->context, ACHAR_EVENT_RENAMED, conversion->renamed[i].from,
                        conversion->renamed[i].to);
    achar_left_behind left;
    achar_left_behind_list(&left, conversion, reader);
    for (size_t i = 0; i < ACHAR_LEFT_KINDS; i++)
        report_each(options, events[i], left.kinds[i].names, left.kinds[i].count);
    achar_arena_free(&left.arena);
    report_each(options, ACHAR_EVENT_OVERFLOW, conversion->overflows, conversion->overflow_count);
    report_each(options, ACHAR_EVENT_REMOVED, conversion->removed, conversion->removed_count);
    report_each(options, ACHAR_EVENT_NOTE, conversion->notes, conversion->note_count);
}

achar_status achar_convert(const char *input, const char *output,
                           const achar_convert_options *given, achar_error *err)
{
    achar_convert_options options;
    achar_convert_settings settings;
    achar_status status = copy_options(&options, given, err);
    if (status == ACHAR_OK)
        status = make_settings(&settings, &options, err);
    if (status != ACHAR_OK)
        return status;
    settings.reads_lost = options.report != NULL;
    achar_listener listener = {.callback = options.progress, .context = options.context};
    settings.output.write.progress = achar_listener_start(&listener);
    achar_destination to = {.path = output ? output : input,
                            .in_place = !output,
                            .force = options.flags & ACHAR_CONVERT_FORCE,
                            .umask = OWNER_ONLY};
    achar_reader *reader = NULL;
    achar_name_list name_list = {0};
    achar_conversion conversion = {0};
    achar_budget_begin();
    status = open_input(&reader, input, output != NULL, settings.output.write.progress, err);
    if (status == ACHAR_OK)
        status = achar_name_list_read(&name_list, reader, err);
    if (status == ACHAR_OK)
        status = achar_convert_to(&name_list, &to, settings, &conversion, err);
    if (status == ACHAR_OK && options.report)
        report(&options, &conversion, reader);
    achar_conversion_free(&conversion);
    achar_name_list_free(&name_list);
    achar_reader_close(reader);
    return achar_budget_end(status, err);
}
