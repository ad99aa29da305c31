#include "read/verify.h"

#include "formats/open.h"
#include "support/command.h"
#include "support/print.h"
#include "support/progress.h"
#include "syntax/json/write.h"

static void print_json(const char *format, const achar_verdict *verdict)
{
    achar_buffer json = {0};
    achar_json_begin(&json, NULL, '{');
    achar_json_add_bool(&json, "ok", !verdict->finding_count);
    achar_json_add_text(&json, "format", format);
    achar_json_add_bool(&json, "checksums", verdict->has_checksums);
    achar_json_add_unsigned(&json, "checked_bytes", verdict->checked_bytes);
    achar_json_add_unsigned(&json, "unchecked_bytes", verdict->unchecked_bytes);
    cli_put_findings(&json, "damaged", verdict->findings, verdict->finding_count);
    achar_json_end(&json, "}");
    cli_say_json(&json);
}

static void print_text(const char *path, const achar_reader *reader, const achar_verdict *verdict)
{
    for (size_t i = 0; i < verdict->finding_count; i++) {
        const achar_finding *finding = &verdict->findings[i];
        if (finding->tensor)
            cli_say("damaged: %s: %s", finding->tensor, finding->message);
        else
            cli_say("damaged: %s", finding->message);
    }
    cli_words tensors = cli_count(reader->entry_names.count, "tensor");
    if (verdict->finding_count)
        cli_say("%s: %s; `achar repair` can recover what is intact", path,
                cli_count(verdict->finding_count, "fault").text);
    else if (verdict->has_checksums)
        cli_say("%s: ok: %s; the structure is sound and the checksums of %s match", path,
                tensors.text, cli_size(verdict->checked_bytes).text);
    else
        cli_say("%s: %s; the structure is sound, but this %s file has no checksums, so there is "
                "nothing to check the values against",
                path, tensors.text, reader->format->name);
    if (verdict->has_checksums && verdict->unchecked_bytes)
        cli_say("%s: %s more have no checksums", path, cli_size(verdict->unchecked_bytes).text);
}

static int run(const cli_call *call)
{
    const char *path = call->operands[0];
    achar_reader *reader;
    achar_verdict verdict = {0};
    achar_error err;
    achar_status status = achar_reader_open_path(&reader, path, &err);
    if (status == ACHAR_OK) {
        status = achar_reader_verify(reader, &verdict, cli_progress_begin("verifying"), &err);
        cli_progress_end();
    }
    if (status == ACHAR_OK && call->json)
        print_json(reader->format->name, &verdict);
    else if (status == ACHAR_OK)
        print_text(path, reader, &verdict);
    else if (status == ACHAR_E_CORRUPT && call->json)
        print_json(NULL, &(achar_verdict){.findings = &(achar_finding){.message = err.message},
                                          .finding_count = 1});
    bool damaged = verdict.finding_count;
    achar_verdict_free(&verdict);
    achar_reader_close(reader);
    return status != ACHAR_OK ? cli_fail(path, &err) : damaged ? CLI_FAULTS : CLI_FINE;
}

const cli_command cli_verify_command = {
    .name = "verify",
    .operands = "FILE",
    .summary = "check every checksum and the structure",
    .details =
        "Checks the structure and every checksum, and names each damaged tensor. Says so if the\n"
        "format has no checksums. The exit status is 1 if anything is damaged.",
    .run = run,
};
