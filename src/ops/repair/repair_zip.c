#include "ops/repair/repair_zip.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/error_context.h"
#include "base/memory.h"
#include "base/text.h"
#include "formats/rezipped.h"
#include "read/read_members.h"
#include "read/torch/records.h"
#include "syntax/zip/scan.h"
#include "syntax/zip/write.h"

enum {
    SHORT_DESCRIPTOR = 16,
    LONG_DESCRIPTOR = 24
};

/* Finds a member's data by counting back from the next record, since its local header may be
 * damaged. If the writer left a gap there, the CRC fails and the scan of local headers is used. */
static achar_status count_back(const achar_input *input, achar_member *member, achar_error *err)
{
    char magic[4] = {0};
    member->offset = member->end - member->stored_size;
    if (!(member->flags & ACHAR_ZIP_DESCRIPTOR_FLAG))
        return ACHAR_OK;
    achar_status status =
        achar_input_read(input, member->end - LONG_DESCRIPTOR, magic, sizeof magic, err);
    bool is_long = member->zip64 || memcmp(magic, ACHAR_ZIP_DESCRIPTOR_MAGIC, sizeof magic) == 0;
    member->offset -= is_long ? LONG_DESCRIPTOR : SHORT_DESCRIPTOR;
    return status;
}

/* No checksum covers a name. `exact` marks the members whose two headers agree on it. */
static achar_status list_by_directory(achar_reader *reader, achar_error *err)
{
    achar_table *table = &reader->table;
    achar_zip_local local = {0};
    achar_status status = achar_zip_read_directory(&reader->input, table, &reader->directory, err);
    reader->trailing = reader->directory.outside;
    for (size_t i = 0; status == ACHAR_OK && i < table->member_count; i++) {
        achar_member *member = &table->members[i];
        status = achar_zip_read_local(&reader->input, member->header_offset, &local, err);
        member->exact = status == ACHAR_OK && strcmp(local.member.name, member->name) == 0;
        if (status == ACHAR_OK && !member->exact &&
            strlen(local.member.name) == strlen(member->name))
            status = achar_reader_note_loss(
                reader, NULL, err, "the name of member '%s' is in doubt: its own header says '%s'",
                member->name, local.member.name);
        if (status == ACHAR_OK || achar_is_file_fault(status))
            status = count_back(&reader->input, member, err);
    }
    achar_buffer_free(&local.room);
    return status;
}

static achar_status list_by_scan(achar_reader *reader, achar_progress *progress, achar_error *err)
{
    achar_table *table = &reader->table;
    achar_zip_directory directory;
    uint64_t covered = 0;
    achar_status status = achar_zip_scan(&reader->input, table, &directory, progress, err);
    reader->trailing = directory.outside;
    size_t count = table->member_count;
    table->member_count = 0;
    for (size_t i = 0; status == ACHAR_OK && i < count; i++) {
        const achar_member *member = &table->members[i];
        if (!member->end) {
            status =
                achar_reader_note_loss(reader, member->name, err, "its data is cut off or damaged");
            continue;
        }
        if (member->header_offset != covered)
            status = achar_reader_note_loss(reader, NULL, err,
                                            "whatever bytes %" PRIu64 " to %" PRIu64 " held",
                                            covered, member->header_offset);
        covered = member->end;
        table->members[table->member_count++] = *member;
    }
    if (status == ACHAR_OK && directory.offset == ACHAR_NO_OFFSET)
        status =
            achar_reader_note_loss(reader, NULL, err, "whatever followed byte %" PRIu64, covered);
    return status;
}

/* Among members with the same name, rejects those whose two headers disagree. */
static achar_status reject_duplicate_names(const achar_table *table, char **faults,
                                           achar_error *err)
{
    achar_map names = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < table->member_count; i++) {
        const char *name = table->members[i].name;
        size_t *first = achar_map_place(&names, name, strlen(name));
        if (!(ok = first != NULL))
            break;
        if (*first == ACHAR_NONE)
            *first = i;
        const size_t pair[] = {*first, i};
        for (size_t j = 0; ok && *first != i && j < 2; j++)
            if (!table->members[pair[j]].exact && !faults[pair[j]])
                ok = (faults[pair[j]] = achar_strdup("two members have this name")) != NULL;
    }
    achar_map_free(&names);
    return ok ? ACHAR_OK : achar_fail_memory(err);
}

static achar_status find_faults(achar_reader *reader, char **faults, achar_progress *progress,
                                achar_error *err)
{
    achar_table *table = &reader->table;
    achar_request *requests = achar_alloc_array(table->member_count, sizeof *requests);
    achar_status status =
        requests ? reject_duplicate_names(table, faults, err) : achar_fail_memory(err);
    uint64_t total = 0;
    achar_torch_forget_blank_checksums(table);
    for (size_t i = 0; requests && i < table->member_count; i++) {
        achar_member *member = &table->members[i];
        member->in_zip = member->exact = false;
        total += member->size;
        requests[i].member = i;
    }
    achar_progress_restart(progress, total);
    if (status == ACHAR_OK)
        status = achar_check_members(reader, requests, table->member_count, faults, progress, err);
    achar_free(requests);
    return status;
}

/* Restores a damaged byteorder record from its length: only "big" has 3 bytes. Without the record,
 * a torch file is read as little-endian. */
static bool restore_byte_order(achar_member *member)
{
    if (!achar_ends_with(member->name, "/byteorder") || member->size != strlen("big"))
        return false;
    *member = (achar_member){.name = member->name, .bytes = "big", .size = member->size};
    return true;
}

achar_status achar_salvage_members(achar_reader *reader, achar_member_record record,
                                   achar_progress *progress, achar_error *err)
{
    achar_table *table = &reader->table;
    achar_status status = record == ACHAR_BY_DIRECTORY ? list_by_directory(reader, err)
                                                       : list_by_scan(reader, progress, err);
    if (status != ACHAR_OK)
        return status;
    achar_tidy_members(table);
    size_t count = table->member_count;
    char **faults = achar_alloc_array(count, sizeof *faults);
    if (!faults)
        return achar_fail_memory(err);
    status = find_faults(reader, faults, progress, err);
    table->member_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (!faults[i] || restore_byte_order(&table->members[i]))
            table->members[table->member_count++] = table->members[i];
        else if (status == ACHAR_OK)
            status = achar_reader_note_loss(reader, table->members[i].name, err, "%s", faults[i]);
        achar_free(faults[i]);
    }
    achar_free(faults);
    return status;
}
