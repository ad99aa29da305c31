#include <inttypes.h>
#include <stdio.h>

#include "support/command.h"
#include "support/print.h"
#include "support/steps.h"
#include "syntax/json/write.h"

typedef struct history {
    bool is_json;
    achar_buffer json;
    int step_width;
    size_t rows;
    int status;
} history;

/* Returns the step's first file that cannot be opened, or NULL. */
static const achar_checkpoint_file *faulty_file(const achar_checkpoint *checkpoint)
{
    return checkpoint->index.fault.status != ACHAR_OK ? &checkpoint->index
                                                      : achar_checkpoint_faulty_file(checkpoint);
}

/* Returns what is wrong with the step, or NULL. */
static const char *describe_problem(const achar_checkpoint *checkpoint, cli_words *words)
{
    const achar_checkpoint_file *file = faulty_file(checkpoint);
    if (file)
        (void)snprintf(words->text, sizeof words->text, "%s: %s: %s",
                       file->fault.status == ACHAR_E_CORRUPT ? "damaged" : "unreadable",
                       strrchr(file->path, '/') + 1, file->fault.message);
    else
        (void)snprintf(words->text, sizeof words->text, "incomplete: %s", checkpoint->lack);
    return file || checkpoint->lack[0] ? words->text : NULL;
}

/* Returns NULL for a time that is unknown, or that no calendar shows. */
static const char *describe_time(time_t time, bool json, cli_words *words)
{
    struct tm parts;
    if (!time || !(json ? gmtime_r : localtime_r)(&time, &parts))
        return NULL;
    (void)strftime(words->text, sizeof words->text, json ? "%FT%TZ" : "%F %T", &parts);
    return words->text;
}

static void add_json(achar_buffer *json, achar_checkpoint *checkpoint)
{
    cli_words words;
    achar_json_new_line(json, 1);
    achar_json_begin(json, NULL, '{');
    cli_put_notes(json, &checkpoint->notes);
    achar_json_add_text(json, "time", describe_time(checkpoint->time, true, &words));
    achar_json_add_text(json, "file", achar_checkpoint_main_file(checkpoint)->path);
    achar_json_add_unsigned(json, "file_bytes", checkpoint->bytes);
    achar_json_add_unsigned(json, "shared_bytes", checkpoint->shared_bytes);
    achar_json_add_unsigned(json, "ranks", checkpoint->step->ranks);
    achar_json_add_bool(json, "complete", !checkpoint->lack[0]);
    achar_json_add_text(json, "problem", describe_problem(checkpoint, &words));
    achar_json_end(json, "}");
}

static void print_row(const achar_checkpoint *checkpoint, int step_width)
{
    const achar_notes *notes = &checkpoint->notes;
    achar_buffer line = {0};
    cli_words words;
    const char *time = describe_time(checkpoint->time, false, &words);
    achar_buffer_printf(&line, "%*" PRIu64 "  %-19s  ", step_width, notes->step, time ? time : "?");
    if (notes->has_metric)
        achar_buffer_printf(&line, "%13.7g", notes->metric);
    else
        achar_buffer_printf(&line, "%13s", "-");
    achar_buffer_printf(&line, "  %8s  %8s  ", cli_size(checkpoint->bytes).text,
                        checkpoint->shared_bytes ? cli_size(checkpoint->shared_bytes).text : "-");
    const char *finite = cli_finite_word(notes), *problem = describe_problem(checkpoint, &words);
    if (problem)
        achar_buffer_printf(&line, "%-6s  %s", finite, problem);
    else if (notes->nan_count)
        achar_buffer_printf(&line, "%-6s  NaN in %s", finite,
                            cli_count(notes->nan_count, "tensor").text);
    else
        achar_buffer_put_text(&line, finite);
    cli_say_buffer(&line);
}

static void add_row(history *h, achar_checkpoint *checkpoint)
{
    if (h->is_json) {
        add_json(&h->json, checkpoint);
    } else {
        if (!h->rows)
            cli_say("%*s  %-19s  %13s  %8s  %8s  finite", h->step_width, "step", "time", "metric",
                    "size", "shared");
        print_row(checkpoint, h->step_width);
    }
    h->rows++;
    const achar_checkpoint_file *faulty = faulty_file(checkpoint);
    if (faulty && h->status != CLI_FAILED)
        h->status = cli_status_of(&faulty->fault);
}

static achar_status add_rows(history *h, const achar_catalog *catalog, achar_error *err)
{
    achar_status status = ACHAR_OK;
    if (catalog->count)
        h->step_width = snprintf(NULL, 0, "%4" PRIu64, catalog->steps[catalog->count - 1].number);
    for (size_t i = 0; status == ACHAR_OK && i < catalog->count; i++) {
        achar_checkpoint checkpoint;
        status = achar_checkpoint_open(&checkpoint, &catalog->steps[i], err);
        if (status == ACHAR_OK && !checkpoint.is_gone)
            add_row(h, &checkpoint);
        achar_checkpoint_close(&checkpoint);
    }
    return status;
}

static int run(const cli_call *call)
{
    const char *folder = call->operands[0];
    history h = {.is_json = call->json};
    achar_catalog catalog = {0};
    achar_error err;
    achar_status status;
    achar_json_begin(&h.json, NULL, '[');
    int listings = 0;
    do /* again if every step that was listed has gone */
        if ((status = achar_catalog_list(&catalog, folder, &err)) == ACHAR_OK)
            status = add_rows(&h, &catalog, &err);
    while (status == ACHAR_OK && catalog.count && !h.rows && ++listings < ACHAR_MOST_LISTINGS);
    achar_json_end(&h.json, "]");
    if (status == ACHAR_OK && call->json)
        cli_say_json(&h.json);
    else if (status == ACHAR_OK && !h.rows)
        cli_note("%s has no checkpoints, which have names such as step-000000100.npz", folder);
    achar_buffer_free(&h.json);
    achar_catalog_free(&catalog);
    return status == ACHAR_OK ? h.status : cli_fail(folder, &err);
}

const cli_command cli_log_command = {
    .name = "log",
    .operands = "FOLDER",
    .summary = "list the checkpoints of a run",
    .details =
        "Lists each checkpoint in a run's folder, oldest first: its step, time, metric and size,\n"
        "the size of the shared data that an incremental one uses, and whether its weights were\n"
        "finite when it was saved. Reads only headers.",
    .run = run,
};
