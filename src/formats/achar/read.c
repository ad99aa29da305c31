/* Reads achar archives, as docs/internals/format.md describes them. Opening checks the directory
 * against the manifest; a tensor's local and NPY headers are checked when it is read. */
#include "formats/achar/read.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/error_context.h"
#include "base/memory.h"
#include "formats/achar/constants.h"
#include "formats/achar/manifest_read.h"
#include "formats/achar/packs.h"
#include "formats/achar/writer.h"
#include "syntax/limits.h"
#include "syntax/npy/read.h"
#include "syntax/zip/write.h"

#define MANIFEST_NAME_SIZE (sizeof ACHAR_MANIFEST_MEMBER - 1)

bool achar_own_starts(const achar_reader *reader)
{
    return memcmp(reader->head + ACHAR_ZIP_LOCAL_SIZE, ACHAR_MANIFEST_MEMBER, MANIFEST_NAME_SIZE) ==
           0;
}

static bool probe(const achar_reader *reader)
{
    return achar_own_starts(reader) || achar_reader_find_member(reader, ACHAR_MANIFEST_MEMBER,
                                                                MANIFEST_NAME_SIZE) != ACHAR_NONE;
}

static achar_status refuse(const achar_member *member, const char *fault, achar_error *err)
{
    return achar_fail(err, ACHAR_E_CORRUPT, member->header_offset,
                      "the archive is damaged: member '%s' %s", member->name, fault);
}

/* Whether the container is achar's own, and not that of a program which zipped the members again.
 */
static bool is_as_written(const achar_reader *reader)
{
    const achar_table *table = &reader->table;
    uint64_t start = 0;
    for (size_t i = 0; i < table->member_count; start = table->members[i++].end)
        if (table->members[i].header_offset != start)
            return false;
    return achar_own_starts(reader) && table->member_count &&
           table->members[0].method == ACHAR_STORED &&
           (table->members[0].flags | table->members[table->member_count - 1].flags) &
               ACHAR_ZIP_UTF8_FLAG;
}

static achar_status check_container(achar_reader *reader, achar_error *err)
{
    achar_table *table = &reader->table;
    bool as_written = is_as_written(reader);
    if (as_written && !reader->directory.ends_file)
        return achar_fail(err, ACHAR_E_CORRUPT, reader->input.size,
                          "the archive is damaged: its end record does not end the file");
    if (reader->member_names.count != table->member_count)
        return achar_fail(err, ACHAR_E_CORRUPT, reader->directory.offset,
                          "the archive is damaged: two members have one name");
    for (size_t i = 0; i < table->member_count; i++) {
        achar_member *member = &table->members[i];
        /* Members have no gaps between them, so count back from the next record. */
        if (as_written)
            member->offset = member->end - achar_zip_descriptor_size(member) - member->stored_size;
        /* Other programs' descriptors have several forms. */
        member->exact = as_written || !(member->flags & ACHAR_ZIP_DESCRIPTOR_FLAG);
    }
    return ACHAR_OK;
}

/* Reads the NPY header of a member that holds plain bytes, to find where they start. */
static achar_status open_wrapped(achar_reader *reader, size_t index, achar_error *err)
{
    if (index == ACHAR_NONE)
        return ACHAR_OK;
    achar_member *member = &reader->table.members[index];
    achar_stream stream = {0};
    achar_npy_header header;
    achar_status status = achar_stream_open(&stream, &reader->input, member, err);
    if (status == ACHAR_OK)
        status = achar_npy_read_header(&stream, &header, &reader->table.arena, err);
    if (status == ACHAR_OK)
        status = achar_member_expect_bytes(member, member->size - stream.position,
                                           &reader->table.arena, err);
    achar_stream_free(&stream);
    return achar_error_as_damage(status, err);
}

/* A repair goes on without a member that it cannot open. */
static achar_status open_optional(achar_reader *reader, size_t *index, achar_error *err)
{
    achar_status status = open_wrapped(reader, *index, err);
    if (status != ACHAR_E_CORRUPT || !reader->salvaging)
        return status;
    *index = ACHAR_NONE;
    return ACHAR_OK;
}

static achar_status read_manifest_text(achar_reader *reader, achar_error *err)
{
    size_t index = achar_reader_find_member(reader, ACHAR_MANIFEST_MEMBER, MANIFEST_NAME_SIZE);
    if (index == ACHAR_NONE)
        return achar_fail(err, ACHAR_E_CORRUPT, 0,
                          "the archive is damaged: its ZIP directory lacks the manifest");
    achar_status status = open_wrapped(reader, index, err);
    if (status != ACHAR_OK)
        return status;
    uint64_t size = achar_member_data_size(&reader->table.members[index]);
    if (size > ACHAR_LIMIT_MANIFEST)
        return achar_fail(err, ACHAR_E_LIMIT, 0,
                          "the manifest has %" PRIu64 " bytes; the limit is %" PRIu64, size,
                          ACHAR_LIMIT_MANIFEST);
    unsigned char *text = NULL;
    status = achar_read_member(reader, index, &text, &reader->manifest.size, err);
    reader->manifest.data = (const char *)text;
    reader->state = text;
    reader->free_state = achar_free;
    return status;
}

static achar_status open_blobs(achar_reader *reader, achar_manifest *manifest, achar_error *err)
{
    achar_status status = open_optional(reader, &manifest->pickle, err);
    if (status == ACHAR_OK)
        status = open_optional(reader, &manifest->modules, err);
    if (status == ACHAR_OK)
        status = open_optional(reader, &manifest->table, err);
    reader->pickle = manifest->pickle;
    reader->modules = manifest->modules;
    reader->attachments = manifest->attachments;
    for (size_t i = 0; status == ACHAR_OK && i < manifest->attachment_count; i++) {
        achar_named_member attachment = manifest->attachments[i];
        status = open_optional(reader, &attachment.member, err);
        if (attachment.member != ACHAR_NONE)
            manifest->attachments[reader->attachment_count++] = attachment;
    }
    return status;
}

/* Gives a member the next of the CRCs, unless it has some already. */
static void deal_crcs(achar_table *table, size_t index, const uint32_t **next)
{
    achar_member *member = index == ACHAR_NONE ? NULL : &table->members[index];
    if (member && !member->block_crcs && achar_block_crc_count(member->size)) {
        member->block_crcs = *next;
        *next += achar_block_crc_count(member->size);
    }
}

/* The CRCs are in the order in which the members were written, which zipping them again changes.
 * The manifest tells that order, unless a large member is one that this version does not know. */
static void deal_all_crcs(achar_reader *reader, const achar_manifest *manifest,
                          const uint32_t *crcs)
{
    achar_table *table = &reader->table;
    bool knows_order = true;
    for (size_t i = 0; i < table->member_count; i++)
        knows_order &= table->members[i].array || !achar_block_crc_count(table->members[i].size);
    if (knows_order) {
        deal_crcs(table,
                  achar_reader_find_member(reader, ACHAR_MANIFEST_MEMBER, MANIFEST_NAME_SIZE),
                  &crcs);
        deal_crcs(table, manifest->pickle, &crcs);
        deal_crcs(table, manifest->modules, &crcs);
        for (size_t i = 0; i < reader->attachment_count; i++)
            deal_crcs(table, reader->attachments[i].member, &crcs);
        for (size_t i = 0; i < table->entry_count; i++)
            deal_crcs(table, table->entries[i].member, &crcs);
    }
    for (size_t i = 0; i < table->member_count; i++)
        if (i != manifest->checksums)
            deal_crcs(table, i, &crcs);
}

static achar_status read_block_crcs(achar_reader *reader, const achar_manifest *manifest,
                                    achar_error *err)
{
    achar_table *table = &reader->table;
    size_t checksums = manifest->checksums;
    if (checksums == ACHAR_NONE || table->members[checksums].array)
        return achar_fail(err, ACHAR_E_CORRUPT, reader->directory.offset,
                          "the archive is damaged: it has no member for the checksums");
    uint64_t count = 0;
    for (size_t i = 0; i < table->member_count; i++)
        count += i == checksums ? 0 : achar_block_crc_count(table->members[i].size);
    achar_status status = achar_member_expect_bytes(&table->members[checksums],
                                                    count * sizeof(uint32_t), &table->arena, err);
    if (status != ACHAR_OK)
        return status;
    uint32_t *crcs = achar_arena_array(&table->arena, count, sizeof *crcs);
    if (!crcs)
        return achar_fail_memory(err);
    status = achar_read_members(reader, &(achar_request){checksums, crcs}, 1, NULL, err);
    for (size_t i = 0; i < count; i++)
        crcs[i] = (uint32_t)achar_load_le(&crcs[i], sizeof *crcs);
    if (status == ACHAR_OK && count)
        deal_all_crcs(reader, manifest, crcs);
    return status;
}

/* A later version may add members of its own, under keys that this one ignores. */
static achar_status check_members_are_known(const achar_table *table, achar_error *err)
{
    for (size_t i = 0; i < table->member_count; i++) {
        const achar_member *member = &table->members[i];
        if (!member->array &&
            strncmp(member->name, ACHAR_OWN_PREFIX, strlen(ACHAR_OWN_PREFIX)) != 0)
            return refuse(member, "is not in the manifest", err);
    }
    return ACHAR_OK;
}

static achar_status check_views_have_arrays(const achar_table *table, achar_error *err)
{
    for (size_t i = 0; i < table->entry_count; i++) {
        const achar_entry *entry = &table->entries[i];
        if (!achar_entry_is_absent(entry) && !table->members[entry->member].array)
            return refuse(&table->members[entry->member], "is neither a tensor's nor a span", err);
    }
    return ACHAR_OK;
}

static achar_status read_index(achar_reader *reader, achar_error *err)
{
    achar_manifest manifest;
    achar_status status = reader->salvaging ? ACHAR_OK : check_container(reader, err);
    if (status == ACHAR_OK)
        status = read_manifest_text(reader, err);
    if (status == ACHAR_OK)
        status = achar_manifest_read(&manifest, reader->manifest, &reader->table,
                                     &reader->member_names, reader->salvaging, err);
    if (status != ACHAR_OK)
        return status;
    reader->metadata = manifest.metadata;
    status = open_blobs(reader, &manifest, err);
    if (status == ACHAR_OK)
        status = check_views_have_arrays(&reader->table, err);
    if (status == ACHAR_OK && !reader->salvaging)
        status = check_members_are_known(&reader->table, err);
    if (status == ACHAR_OK && !reader->salvaging)
        status = read_block_crcs(reader, &manifest, err);
    return status == ACHAR_OK && manifest.packs.data ? achar_packs_read(reader, &manifest, err)
                                                     : status;
}

const achar_format achar_own_format = {
    .name = "achar",
    .pickle_kind = ACHAR_PICKLE_OF_ENTRIES,
    .escapes_names = true,
    .target = &achar_own_target,
    .probe = probe,
    .read_index = read_index,
};
