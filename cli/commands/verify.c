#include "read/verify.h"

#include <inttypes.h>

#include "formats/open.h"
#include "support/command.h"
#include "support/finite.h"
#include "support/print.h"
#include "support/progress.h"
#include "support/steps.h"
#include "syntax/json/write.h"

enum {
    FINITE
};

/* What was found in one file. */
typedef struct result {
    const char *path;
    const char *format; /* NULL if it cannot be opened */
    size_t tensors;
    achar_error fault; /* what stopped the check, if its status is not ACHAR_OK */
    achar_verdict verdict;
    cli_finiteness finiteness;
    const char *advice; /* if it is damaged */
} result;

/* The report on all the files. That on one file is its entry alone, with no totals. */
typedef struct report {
    bool is_json, wants_finite, is_several;
    bool is_cancelled;
    size_t ok, damaged, not_finite, failed; /* counts of files */
    const char *format;                     /* NULL unless all files have the same */
    achar_verdict sum;                      /* with only the counts of bytes, and `has_checksums` */
    achar_buffer files, faults, incomplete, diverged; /* the items of JSON arrays */
    cli_history history;                              /* of the operand that is being checked */
    achar_verified verified;
} report;

static bool is_ok(const result *r)
{
    return r->fault.status == ACHAR_OK && !r->verdict.finding_count && !r->finiteness.fault_count;
}

/* Whether it is unknown if the file is damaged. */
static bool has_failed(const result *r)
{
    return r->fault.status != ACHAR_OK && r->fault.status != ACHAR_E_CORRUPT;
}

static int exit_status(const report *all)
{
    return all->failed ? CLI_FAILED : all->damaged || all->not_finite ? CLI_FAULTS : CLI_FINE;
}

static void put_checksums(achar_buffer *json, const char *format, const achar_verdict *verdict)
{
    achar_json_add_text(json, "format", format);
    achar_json_add_bool(json, "checksums", verdict->has_checksums);
    achar_json_add_unsigned(json, "checked_bytes", verdict->checked_bytes);
    achar_json_add_unsigned(json, "unchecked_bytes", verdict->unchecked_bytes);
}

static void put_result(achar_buffer *json, const result *r, bool wants_finite)
{
    const achar_verdict *verdict = &r->verdict;
    achar_json_begin(json, NULL, '{');
    achar_json_add_bool(json, "ok", is_ok(r));
    achar_json_add_text(json, "file", r->path);
    put_checksums(json, r->format, verdict);
    cli_put_findings(json, "damaged", verdict->findings, verdict->finding_count);
    if (wants_finite)
        cli_put_finiteness(json, &r->finiteness);
    if (has_failed(r))
        achar_json_add_text(json, "error", r->fault.message);
    achar_json_end(json, "}");
}

/* `path` may be NULL. */
static void print_findings(const char *path, const achar_finding *findings, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const char *tensor = findings[i].tensor;
        cli_say("%s%sdamaged: %s%s%s", path ? path : "", path ? ": " : "", tensor ? tensor : "",
                tensor ? ": " : "", findings[i].message);
    }
}

static void print_result(const result *r, bool is_several)
{
    const achar_verdict *verdict = &r->verdict;
    const char *path = r->path, *lead = is_several ? path : NULL;
    print_findings(lead, verdict->findings, verdict->finding_count);
    cli_say_finiteness(&r->finiteness, lead);
    cli_words tensors = cli_count(r->tensors, "tensor");
    const char *finite = r->finiteness.is_all_finite ? "; every tensor is finite" : "";
    if (verdict->finding_count)
        cli_say("%s: %s; %s", path, cli_count(verdict->finding_count, "fault").text, r->advice);
    else if (r->finiteness.fault_count)
        cli_say("%s: no damage was found, but %s %s not finite", path,
                cli_count(r->finiteness.fault_count, "tensor").text,
                r->finiteness.fault_count == 1 ? "is" : "are");
    else if (verdict->has_checksums)
        cli_say("%s: ok: %s; the structure is sound and the checksums of %s match%s", path,
                tensors.text, cli_size(verdict->checked_bytes).text, finite);
    else
        cli_say("%s: %s; the structure is sound, but this %s file has no checksums, so there is "
                "nothing to check the values against%s",
                path, tensors.text, r->format, finite);
    if (verdict->has_checksums && verdict->unchecked_bytes)
        cli_say("%s: %s more have no checksums", path, cli_size(verdict->unchecked_bytes).text);
}

static void add_to_totals(report *all, const result *r)
{
    bool is_first = !(all->ok + all->damaged + all->not_finite + all->failed);
    all->format = is_first || all->format == r->format ? r->format : NULL;
    if (has_failed(r))
        all->failed++;
    else if (r->verdict.finding_count)
        all->damaged++;
    else if (r->finiteness.fault_count)
        all->not_finite++;
    else
        all->ok++;
    all->sum.has_checksums |= r->verdict.has_checksums;
    all->sum.checked_bytes += r->verdict.checked_bytes;
    all->sum.unchecked_bytes += r->verdict.unchecked_bytes;
    for (size_t i = 0; i < r->verdict.finding_count; i++) {
        achar_json_new_line(&all->faults, 1);
        achar_json_begin(&all->faults, NULL, '{');
        achar_json_add_text(&all->faults, "file", r->path);
        achar_json_add_text(&all->faults, "name", r->verdict.findings[i].tensor);
        achar_json_add_text(&all->faults, "message", r->verdict.findings[i].message);
        achar_json_end(&all->faults, "}");
    }
}

static void add_result(report *all, result r)
{
    achar_finding whole = {.message = r.fault.message};
    if (r.fault.status == ACHAR_E_CORRUPT)
        r.verdict = (achar_verdict){.findings = &whole, .finding_count = 1};
    all->is_cancelled |= r.fault.status == ACHAR_E_CANCELLED;
    add_to_totals(all, &r);
    if (all->is_json && all->is_several)
        achar_json_new_line(&all->files, 1);
    if (all->is_json && (all->is_several || !has_failed(&r)))
        put_result(&all->files, &r, all->wants_finite);
    if (has_failed(&r) || (!r.format && !all->is_several))
        (void)cli_fail(r.path, &r.fault);
    else if (!all->is_json && !r.format)
        print_findings(r.path, &whole, 1);
    else if (!all->is_json)
        print_result(&r, all->is_several);
}

static const char *advice_for(const achar_reader *reader, const achar_verdict *verdict)
{
    if (reader->format->lacks_repair)
        return "`achar convert --exclude` can leave out the damaged tensors";
    if (!reader->format->is_delegated)
        return "`achar repair` can recover the valid parts";
    return verdict->finding_count < reader->entry_names.count
               ? "`python -m achar repair` can recover the valid parts"
               : "no tensor is valid";
}

/* `place` is the file's index in a step, or ACHAR_NONE if it is in none. A run may delete a step's
 * file meanwhile, and what it refers to. */
static void check(report *all, const achar_checkpoint_file *file, size_t place)
{
    const achar_reader *reader = file->reader;
    result r = {.path = file->path, .fault = file->fault};
    if (reader) {
        r.format = reader->format->name;
        r.tensors = reader->entry_names.count;
        achar_error err;
        achar_progress *progress = cli_progress_begin("verifying");
        achar_status status =
            achar_reader_verify_rest(reader, &all->verified, &r.verdict, progress, &err);
        if (status == ACHAR_OK && all->wants_finite && !r.verdict.finding_count)
            status = cli_check_finite(&r.finiteness, reader, &all->history, place, progress, &err);
        cli_progress_end();
        r.advice = advice_for(reader, &r.verdict);
        r.fault = status == ACHAR_OK ? (achar_error){0} : err;
    }
    if (place == ACHAR_NONE || is_ok(&r) || r.fault.status == ACHAR_E_CANCELLED ||
        !achar_is_gone(r.path))
        add_result(all, r);
    cli_finiteness_free(&r.finiteness);
    achar_verdict_free(&r.verdict);
}

static void check_path(report *all, const char *path)
{
    achar_checkpoint_file file = {.path = path};
    (void)cli_open_reader(&file.reader, path, &file.fault);
    check(all, &file, ACHAR_NONE);
    achar_reader_close(file.reader);
}

static void note_incomplete(report *all, const char *folder, const achar_checkpoint *checkpoint)
{
    achar_buffer *json = &all->incomplete;
    achar_json_new_line(json, 1);
    achar_json_begin(json, NULL, '{');
    achar_json_add_text(json, "folder", folder);
    achar_json_add_unsigned(json, "step", checkpoint->step->number);
    achar_json_add_text(json, "message", checkpoint->lack);
    achar_json_end(json, "}");
    if (!all->is_json)
        cli_say("%s: step %" PRIu64 " is incomplete: %s", folder, checkpoint->step->number,
                checkpoint->lack);
}

/* `finite` is the last step before `first` that is complete, valid and finite, or NULL. */
static void note_divergence(report *all, const char *folder, const achar_step *first,
                            const achar_step *finite)
{
    achar_buffer *json = &all->diverged;
    achar_json_new_line(json, 1);
    achar_json_begin(json, NULL, '{');
    achar_json_add_text(json, "folder", folder);
    achar_json_add_unsigned(json, "step", first->number);
    if (finite)
        achar_json_add_unsigned(json, "last_finite_step", finite->number);
    else
        achar_json_add_text(json, "last_finite_step", NULL);
    achar_json_end(json, "}");
    if (!all->is_json && finite)
        cli_say("%s: step %" PRIu64 " is the first that is not finite, after step %" PRIu64, folder,
                first->number, finite->number);
    else if (!all->is_json)
        cli_say("%s: step %" PRIu64
                " is the first that is not finite, and no good one is before it",
                folder, first->number);
}

/* Counts the steps that have gone since the listing, and the complete ones among the rest. */
static achar_status check_steps(report *all, const char *folder, const achar_catalog *catalog,
                                size_t *gone, size_t *complete, achar_error *err)
{
    achar_status status = ACHAR_OK;
    const achar_step *first_bad = NULL, *last_good = NULL;
    *gone = *complete = 0;
    for (size_t i = 0; status == ACHAR_OK && i < catalog->count && !all->is_cancelled; i++) {
        achar_checkpoint checkpoint;
        status = achar_checkpoint_open(&checkpoint, &catalog->steps[i], err);
        if (status == ACHAR_OK && !checkpoint.is_gone) {
            size_t ok = all->ok, not_finite = all->not_finite, faulty = all->damaged + all->failed;
            for (size_t j = 0; j < checkpoint.step->file_count && !all->is_cancelled; j++)
                check(all, &checkpoint.files[j], j);
            /* An index has no data of its own, so to open it is to check it. */
            if (checkpoint.index.fault.status != ACHAR_OK)
                check(all, &checkpoint.index, checkpoint.step->file_count);
            if (checkpoint.lack[0])
                note_incomplete(all, folder, &checkpoint);
            *complete += !checkpoint.lack[0];
            if (!first_bad && all->not_finite > not_finite)
                first_bad = checkpoint.step;
            if (!first_bad && !checkpoint.lack[0] && all->ok > ok &&
                all->damaged + all->failed == faulty)
                last_good = checkpoint.step;
        }
        *gone += checkpoint.is_gone;
        achar_checkpoint_close(&checkpoint);
    }
    if (first_bad)
        note_divergence(all, folder, first_bad, last_good);
    return status;
}

/* An incomplete step is what a save leaves while it runs or if it is killed, so that is a fault
 * only if the folder has no other. */
static void check_run(report *all, const char *folder, achar_catalog *catalog)
{
    result r = {.path = folder};
    size_t gone, complete;
    achar_status status = check_steps(all, folder, catalog, &gone, &complete, &r.fault);
    for (int i = 0; status == ACHAR_OK && gone && !complete && i < ACHAR_MOST_LISTINGS; i++)
        if ((status = achar_catalog_list(catalog, folder, &r.fault)) == ACHAR_OK)
            status = check_steps(all, folder, catalog, &gone, &complete, &r.fault);
    if (all->is_cancelled)
        return;
    if (status == ACHAR_OK && !complete)
        status = achar_fail(&r.fault, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET, "no step is complete");
    if (status != ACHAR_OK)
        add_result(all, r);
    if (catalog->model)
        check_path(all, catalog->model);
}

static void put_items(achar_buffer *json, const char *key, const achar_buffer *items)
{
    achar_json_begin(json, key, '[');
    achar_buffer_put(json, items->data, items->size);
    json->failed |= items->failed;
    achar_json_end(json, "]");
}

static void print_totals(const report *all)
{
    achar_buffer out = {0};
    if (all->is_json) {
        achar_json_begin(&out, NULL, '{');
        achar_json_add_bool(&out, "ok", exit_status(all) == CLI_FINE);
        put_checksums(&out, all->format, &all->sum);
        put_items(&out, "damaged", &all->faults);
        put_items(&out, "files", &all->files);
        put_items(&out, "incomplete", &all->incomplete);
        if (all->wants_finite)
            put_items(&out, "first_not_finite", &all->diverged);
        achar_json_end(&out, "}");
        cli_say_json(&out);
        return;
    }
    achar_buffer_printf(&out, "%s ok", cli_count(all->ok, "file").text);
    if (all->damaged)
        achar_buffer_printf(&out, ", %zu damaged", all->damaged);
    if (all->not_finite)
        achar_buffer_printf(&out, ", %zu not finite", all->not_finite);
    if (all->failed)
        achar_buffer_printf(&out, ", %zu could not be checked", all->failed);
    cli_say_buffer(&out);
}

static int run(const cli_call *call)
{
    report all = {.is_json = call->json,
                  .wants_finite = cli_value(call, FINITE),
                  .is_several = call->operand_count > 1};
    for (size_t i = 0; i < call->operand_count && !all.is_cancelled; i++) {
        const char *path = call->operands[i];
        achar_catalog catalog = {0};
        if (cli_is_run(&catalog, path)) {
            all.is_several = true;
            check_run(&all, path, &catalog);
        } else {
            check_path(&all, path);
        }
        achar_catalog_free(&catalog);
        cli_history_free(&all.history);
    }
    if (all.is_several && !all.is_cancelled)
        print_totals(&all);
    else if (!all.is_several && (all.files.size || all.files.failed))
        cli_say_json(&all.files);
    achar_buffer_free(&all.files);
    achar_buffer_free(&all.faults);
    achar_buffer_free(&all.incomplete);
    achar_buffer_free(&all.diverged);
    achar_verified_free(&all.verified);
    return exit_status(&all);
}

const cli_command cli_verify_command = {
    .name = "verify",
    .operands = "FILE...",
    .summary = "check every checksum and the structure",
    .details =
        "Checks the structure and every checksum, and names each damaged tensor. Says so if the\n"
        "format has no checksums. A run's folder stands for all of its checkpoints. The exit\n"
        "status is 1 if anything is damaged, and 2 if a file could not be checked.",
    .options = {[FINITE] = {"finite", NULL,
                            "also find NaNs and infinities, and the first step with one"}},
    .run = run,
};
