#include "support/steps.h"

#include <inttypes.h>

#include "support/command.h"
#include "support/elements.h"
#include "support/print.h"
#include "support/progress.h"
#include "syntax/json/write.h"

enum {
    SKIPS_SHOWN = 10
};

bool cli_is_run(achar_catalog *catalog, const char *path)
{
    return achar_catalog_list(catalog, path, NULL) == ACHAR_OK && catalog->count;
}

static void tell_skipped(const cli_source *source, const char *folder)
{
    const achar_newest *newest = &source->newest;
    size_t count = 0;
    for (size_t i = newest->skipped ? source->catalog.count : 0; i && newest->skipped[i - 1]; i--)
        if (count++ < SKIPS_SHOWN)
            cli_note("%s: skipping step %" PRIu64 ", which is %s", folder,
                     source->catalog.steps[i - 1].number, newest->skipped[i - 1]);
    if (count > SKIPS_SHOWN)
        cli_note("%s: skipping %s", folder, cli_count(count - SKIPS_SHOWN, "more step").text);
}

static int open_newest(cli_source *source, const char *folder)
{
    achar_error err;
    achar_status status = achar_newest_open(&source->newest, &source->catalog, folder,
                                            cli_progress_begin("verifying"), &err);
    cli_progress_end();
    tell_skipped(source, folder);
    if (status != ACHAR_OK)
        return cli_fail(folder, &err);
    achar_checkpoint *checkpoint = &source->newest.checkpoint;
    if (checkpoint->index.fault.status != ACHAR_OK)
        (void)cli_fail(checkpoint->index.path, &checkpoint->index.fault);
    achar_checkpoint_file *file = achar_checkpoint_main_file(checkpoint);
    source->notes = checkpoint->notes;
    cli_note("taking step %" PRIu64 "%s: %s", source->notes.step,
             source->notes.has_diverged ? ", since no valid step is finite" : "", file->path);
    cli_input *input = &source->input;
    *input = (cli_input){.path = file->path, .reader = file->reader};
    file->reader = NULL;
    status = achar_name_list_read(&input->name_list, input->reader, &err);
    return status == ACHAR_OK ? CLI_FINE : cli_fail(input->path, &err);
}

int cli_open_source(cli_source *source, const char *path)
{
    *source = (cli_source){0};
    if (cli_is_run(&source->catalog, path)) {
        if (!source->catalog.model)
            return open_newest(source, path);
        cli_note("taking the model %s; `achar log` lists the steps beside it",
                 source->catalog.model);
    }
    int status = cli_open(&source->input, path);
    if (status == CLI_FINE)
        achar_notes_add(&source->notes, source->input.reader);
    return status;
}

void cli_close_source(cli_source *source)
{
    cli_close(&source->input);
    achar_checkpoint_close(&source->newest.checkpoint);
    achar_catalog_free(&source->catalog);
}

const char *cli_finite_word(const achar_notes *notes)
{
    return notes->has_diverged ? "no" : notes->is_unscanned ? "?" : "yes";
}

void cli_put_notes(achar_buffer *json, const achar_notes *notes)
{
    achar_json_add_unsigned(json, "step", notes->step);
    if (notes->has_metric)
        cli_put_real(achar_json_add(json, "metric"), notes->metric, true);
    else
        achar_json_add_text(json, "metric", NULL);
    if (notes->has_diverged || !notes->is_unscanned)
        achar_json_add_bool(json, "finite", !notes->has_diverged);
    else
        achar_json_add_text(json, "finite", NULL);
}
