#include "read/verify.h"

#include <inttypes.h>

#include "base/memory.h"
#include "formats/open.h"
#include "ops/not_finite.h"
#include "support/command.h"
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
    achar_finding *not_finite;
    size_t not_finite_count;
} result;

/* The report on all the files. That on one file is its entry alone, with no totals. */
typedef struct report {
    bool is_json, wants_finite, is_several;
    bool is_cancelled;
    size_t ok, damaged, not_finite, failed; /* counts of files */
    const char *format;                     /* NULL unless all files have the same */
    achar_verdict sum;                      /* with only the counts of bytes, and `has_checksums` */
    achar_buffer files, faults, incomplete; /* the items of JSON arrays */
    achar_verified verified;
} report;

static bool is_ok(const result *r)
{
    return r->fault.status == ACHAR_OK && !r->verdict.finding_count && !r->not_finite_count;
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
        cli_put_findings(json, "not_finite", r->not_finite, r->not_finite_count);
    if (has_failed(r))
        achar_json_add_text(json, "error", r->fault.message);
    achar_json_end(json, "}");
}

/* `path` may be NULL. */
static void print_findings(const char *path, const char *state, const achar_finding *findings,
                           size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const char *tensor = findings[i].tensor;
        cli_say("%s%s%s: %s%s%s", path ? path : "", path ? ": " : "", state, tensor ? tensor : "",
                tensor ? ": " : "", findings[i].message);
    }
}

static void print_result(const result *r, bool is_several)
{
    const achar_verdict *verdict = &r->verdict;
    const char *path = r->path, *lead = is_several ? path : NULL;
    print_findings(lead, "damaged", verdict->findings, verdict->finding_count);
    print_findings(lead, "not finite", r->not_finite, r->not_finite_count);
    cli_words tensors = cli_count(r->tensors, "tensor");
    if (verdict->finding_count)
        cli_say("%s: %s; `achar repair` can recover what is intact", path,
                cli_count(verdict->finding_count, "fault").text);
    else if (r->not_finite_count)
        cli_say("%s: no damage was found, but %s not finite", path,
                r->not_finite_count == 1 ? "a tensor is" : "some tensors are");
    else if (verdict->has_checksums)
        cli_say("%s: ok: %s; the structure is sound and the checksums of %s match", path,
                tensors.text, cli_size(verdict->checked_bytes).text);
    else
        cli_say("%s: %s; the structure is sound, but this %s file has no checksums, so there is "
                "nothing to check the values against",
                path, tensors.text, r->format);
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
    else if (r->not_finite_count)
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
        print_findings(r.path, "damaged", &whole, 1);
    else if (!all->is_json)
        print_result(&r, all->is_several);
}

/* `is_step` says that a run may delete the file meanwhile, and what it refers to. */
static void check(report *all, const achar_checkpoint_file *file, bool is_step)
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
            status =
                achar_find_not_finite(reader, &r.not_finite, &r.not_finite_count, progress, &err);
        cli_progress_end();
        r.fault = status == ACHAR_OK ? (achar_error){0} : err;
    }
    if (!is_step || is_ok(&r) || r.fault.status == ACHAR_E_CANCELLED || !achar_is_gone(r.path))
        add_result(all, r);
    achar_free(r.not_finite);
    achar_verdict_free(&r.verdict);
}

static void check_path(report *all, const char *path)
{
    achar_checkpoint_file file = {.path = path};
    (void)achar_reader_open_path(&file.reader, path, &file.fault);
    check(all, &file, false);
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

/* Counts the steps that have gone since the listing, and the complete ones among the rest. */
static achar_status check_steps(report *all, const char *folder, const achar_catalog *catalog,
                                size_t *gone, size_t *complete, achar_error *err)
{
    achar_status status = ACHAR_OK;
    *gone = *complete = 0;
    for (size_t i = 0; status == ACHAR_OK && i < catalog->count && !all->is_cancelled; i++) {
        achar_checkpoint checkpoint;
        status = achar_checkpoint_open(&checkpoint, &catalog->steps[i], err);
        if (status == ACHAR_OK && !checkpoint.is_gone) {
            for (size_t j = 0; j < checkpoint.step->file_count && !all->is_cancelled; j++)
                check(all, &checkpoint.files[j], true);
            /* An index has no data of its own, so to open it is to check it. */
            if (checkpoint.index.fault.status != ACHAR_OK)
                check(all, &checkpoint.index, true);
            if (checkpoint.lack[0])
                note_incomplete(all, folder, &checkpoint);
            *complete += !checkpoint.lack[0];
        }
        *gone += checkpoint.is_gone;
        achar_checkpoint_close(&checkpoint);
    }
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
    }
    if (all.is_several && !all.is_cancelled)
        print_totals(&all);
    else if (!all.is_several && (all.files.size || all.files.failed))
        cli_say_json(&all.files);
    achar_buffer_free(&all.files);
    achar_buffer_free(&all.faults);
    achar_buffer_free(&all.incomplete);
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
    .options = {[FINITE] = {"finite", NULL, "also take a NaN or an infinity for a fault"}},
    .run = run,
};
