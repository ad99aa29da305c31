#include "ops/repair/repair.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "base/error_context.h"
#include "formats/achar/writer.h"
#include "formats/numpy/write.h"
#include "io/file.h"
#include "ops/convert/destination.h"
#include "support/command.h"
#include "support/input.h"
#include "support/print.h"
#include "support/progress.h"
#include "support/steps.h"
#include "syntax/json/write.h"

enum {
    FORCE
};

/* An archive would escape a key such as "dense/kernel", and numpy.load would then not find it. */
static bool stays_plain(const achar_reader *reader)
{
    bool is_plain = reader->format->is_plain_npz && !reader->lost_manifest;
    for (size_t i = 0; is_plain && i < reader->table.entry_count; i++)
        is_plain = achar_npz_can_name(reader->table.entries[i].name);
    return is_plain;
}

/* IN keeps its format unless OUT's suffix clearly asks for another. Files of every format are
 * named .ckpt and .bin, and an archive may be named .pt. */
static const achar_target *target_for(const char *in, const char *out, const achar_reader *reader)
{
    const achar_target *target = reader->format->target;
    const char *suffix = achar_suffix_of(out);
    bool is_ambiguous = !strcasecmp(suffix, achar_suffix_of(in)) || !strcasecmp(suffix, ".ckpt") ||
                        !strcasecmp(suffix, ".bin");
    if (!target || !is_ambiguous)
        (void)achar_target_of(out, &target, NULL);
    if (target && target != &achar_own_target)
        return target;
    return stays_plain(reader) ? &achar_npz_target : &achar_own_target;
}

/* Records as lost what the output's format cannot hold, such as an array of Python objects. */
static achar_status note_left_out(achar_reader *reader, const achar_conversion *conversion,
                                  const achar_target *target, achar_error *err)
{
    achar_status status =
        achar_note_unwritten(reader, conversion->kept_object, target->stores_metadata, err);
    for (size_t i = 0; status == ACHAR_OK && i < conversion->left_out_count; i++) {
        const char *name = conversion->left_out[i];
        size_t entry = achar_reader_find(reader, name, strlen(name));
        if (entry != ACHAR_NONE && !achar_entry_is_absent(&reader->table.entries[entry]))
            status = achar_reader_note_loss(reader, name, err, "the output cannot hold it");
    }
    return status;
}

static size_t count_recovered(const achar_reader *reader)
{
    size_t count = 0;
    for (size_t i = 0; i < reader->table.entry_count; i++) {
        const achar_entry *entry = &reader->table.entries[i];
        if (achar_entry_check_readable(entry, NULL) == ACHAR_OK)
            count += 1 + entry->alias_count;
    }
    return count;
}

/* `path` is NULL if nothing was written. */
static void print_json(const char *path, size_t recovered, bool checked,
                       const achar_finding *losses, size_t count)
{
    achar_buffer json = {0};
    achar_json_begin(&json, NULL, '{');
    achar_json_add_text(&json, "output", path);
    achar_json_add_unsigned(&json, "tensors", recovered);
    achar_json_add_bool(&json, "checksums", checked);
    cli_put_findings(&json, "lost", losses, count);
    achar_json_end(&json, "}");
    cli_say_json(&json);
}

static void print_text(const char *path, const achar_reader *reader,
                       const achar_conversion *conversion)
{
    for (size_t i = 0; i < reader->loss_count; i++) {
        const achar_finding *loss = &reader->losses[i];
        cli_say("lost: %s%s%s", loss->tensor ? loss->tensor : "", loss->tensor ? ": " : "",
                loss->message);
    }
    cli_say("wrote %s: %s%s%s", path, cli_count(count_recovered(reader), "tensor").text,
            reader->pickle == ACHAR_NONE ? ""
            : conversion->kept_object    ? ", and the rest of the object"
                                         : " alone",
            reader->loss_count ? "" : "; nothing was lost");
    if (!achar_reader_has_checksums(reader))
        cli_say("note: this %s file has no checksums, so damaged values would pass unnoticed",
                reader->format->name);
}

static achar_status write_recovered(const cli_call *call, cli_input *input, achar_error *err)
{
    const char *path = call->operands[1];
    achar_reader *reader = input->reader;
    achar_conversion conversion = {0};
    achar_access access;
    achar_convert_settings options = {
        .output = {.target = target_for(input->path, path, reader),
                   .write = {.durable = true,
                             .replacing =
                                 cli_value(call, FORCE) ? ACHAR_REPLACE_ANY : ACHAR_REPLACE_NONE,
                             .access = achar_access_of(reader, cli_umask(), &access),
                             .progress = cli_progress_begin("writing")}},
        .skips_absent = true,
        .keeps_gaps = true};
    achar_status status = achar_name_list_read(&input->name_list, reader, err);
    if (status == ACHAR_OK)
        status = achar_convert_rows(&input->name_list, path, &options, &conversion, err);
    cli_progress_end();
    if (status == ACHAR_OK)
        status = note_left_out(reader, &conversion, options.output.target, err);
    if (status == ACHAR_OK && call->json)
        print_json(path, count_recovered(reader), achar_reader_has_checksums(reader),
                   reader->losses, reader->loss_count);
    else if (status == ACHAR_OK)
        print_text(path, reader, &conversion);
    achar_conversion_free(&conversion);
    return status;
}

static int run(const cli_call *call)
{
    cli_input input = {.path = call->operands[0]};
    if (achar_is_same_file(input.path, call->operands[1]))
        return cli_refuse("repair never touches IN: name another file as OUT");
    achar_catalog catalog = {0};
    bool is_run = cli_is_run(&catalog, input.path);
    achar_catalog_free(&catalog);
    if (is_run)
        return cli_refuse("'%s' holds the steps of a run: name the file of one, such as one that "
                          "`achar verify` finds damaged",
                          input.path);
    char index[PATH_MAX];
    (void)snprintf(index, sizeof index, "%s" ACHAR_INDEX_SUFFIX, call->operands[1]);
    if (access(index, F_OK) == 0) /* --force would remove its shards, and IN may be one */
        return cli_refuse("'%s' would hide the output: name another file as OUT", index);
    achar_input file = {.fd = -1};
    achar_error err;
    cli_path room;
    const char *path = input.path;
    achar_status status = cli_spool(&path, &room, &err);
    if (status == ACHAR_OK)
        status = achar_input_open_path(&file, path, &err);
    if (status == ACHAR_E_IO && err.system_errno == EISDIR)
        return cli_refuse("'%s' is a folder, and repair takes one file: name each one in it that "
                          "`achar verify` finds damaged",
                          input.path);
    if (status == ACHAR_OK) {
        status =
            achar_reader_salvage(&input.reader, &file, path, cli_progress_begin("checking"), &err);
        cli_progress_end();
    }
    if (status == ACHAR_OK)
        status = write_recovered(call, &input, &err);
    if (status == ACHAR_E_CORRUPT && call->json)
        print_json(NULL, 0, false, &(achar_finding){.message = err.message}, 1);
    int result = status != ACHAR_OK
                     ? cli_fail(achar_is_file_fault(status) ? input.path : NULL, &err)
                 : input.reader->loss_count ? CLI_FAULTS
                                            : CLI_FINE;
    cli_close(&input);
    achar_input_close(&file);
    return result;
}

const cli_command cli_repair_command = {
    .name = "repair",
    .operands = "IN OUT",
    .summary = "recover the valid parts of a cut-off or damaged file",
    .details =
        "Writes every valid tensor of IN to OUT, and lists what is lost. OUT has the format that\n"
        "its suffix clearly names, or else IN's. An achar archive or a torch file keeps the rest\n"
        "of its object. IN is never touched. The exit status is 1 if anything is lost.",
    .options = {[FORCE] = {"force", NULL, "replace OUT if it exists"}},
    .run = run,
};
