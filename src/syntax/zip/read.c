/* A ZIP is a sequence of members, each a local header, the data and perhaps a data descriptor. A
 * central directory then describes every member again, and an end record locates the directory. */
#include "syntax/zip/read.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/memory.h"
#include "syntax/limits.h"
#include "syntax/zip/write.h"

enum {
    END_SIZE = ACHAR_ZIP_END_SIZE,
    LOCATOR_SIZE = 20,
    ZIP64_END_SIZE = 56,
    LONGEST_COMMENT = 65535,
    ZIP64_FIELD = 0x0001,
    MOST_RATIO = 1032, /* deflate's, which the float codec stays under */
};

typedef struct end_record {
    uint64_t count, size, offset; /* of the directory */
    uint16_t disk;
    bool zip64;
    bool ends_file;
    uint64_t trailing;
} end_record;

static bool take_magic(achar_cursor *cursor, const char *magic)
{
    const unsigned char *found = achar_cursor_take(cursor, 4);
    return found && memcmp(found, magic, 4) == 0;
}

static achar_status find_end(const achar_input *input, uint64_t *position, achar_error *err)
{
    /* Few files have a comment, so try the last 22 bytes before reading 64 KiB. */
    static const size_t reaches[] = {END_SIZE, END_SIZE + LONGEST_COMMENT};
    for (size_t i = 0; i < ACHAR_COUNT(reaches) && input->size >= END_SIZE; i++) {
        size_t size = achar_min(reaches[i], input->size), at = size - END_SIZE + 1;
        unsigned char *tail = achar_alloc(size);
        if (!tail)
            return achar_fail_memory(err);
        achar_status status = achar_input_read(input, input->size - size, tail, size, err);
        while (status == ACHAR_OK && at && memcmp(tail + at - 1, ACHAR_ZIP_END_MAGIC, 4) != 0)
            at--;
        achar_free(tail);
        *position = input->size - size + at - 1;
        if (status != ACHAR_OK || at)
            return status;
    }
    return achar_fail(err, ACHAR_E_CORRUPT, input->size,
                      "the file is cut short or damaged: its ZIP end record is missing "
                      "(`achar repair` can recover the valid parts)");
}

static achar_status refuse_disks(uint64_t position, achar_error *err)
{
    return achar_fail(err, ACHAR_E_CORRUPT, position,
                      "the file is damaged, or is one part of a split ZIP: its records name "
                      "several disks (`achar repair` can recover the valid parts)");
}

/* If ZIP64 records precede the end record, reads their fields and moves `*position` to them. */
static achar_status read_zip64_end(const achar_input *input, uint64_t *position, end_record *end,
                                   achar_error *err)
{
    unsigned char bytes[ZIP64_END_SIZE];
    if (*position < LOCATOR_SIZE + ZIP64_END_SIZE)
        return ACHAR_OK;
    uint64_t locator = *position - LOCATOR_SIZE;
    achar_status status = achar_input_read(input, locator, bytes, LOCATOR_SIZE, err);
    if (status != ACHAR_OK || memcmp(bytes, "PK\6\7", 4) != 0)
        return status;
    if (achar_load_le(bytes + 4, 4) || achar_load_le(bytes + 16, 4) > 1)
        return refuse_disks(locator, err);
    *position = achar_load_le(bytes + 8, 8);
    bool fits = achar_within(*position, ZIP64_END_SIZE, locator);
    if (fits && (status = achar_input_read(input, *position, bytes, sizeof bytes, err)) != ACHAR_OK)
        return status;
    if (!fits || memcmp(bytes, "PK\6\6", 4) != 0 ||
        achar_load_le(bytes + 4, 8) != locator - *position - 12)
        return achar_fail(err, ACHAR_E_CORRUPT, locator,
                          "the file is cut short or damaged: its ZIP64 end record is not where "
                          "the locator says (`achar repair` can recover the valid parts)");
    if (achar_load_le(bytes + 16, 8) || memcmp(bytes + 24, bytes + 32, 8) != 0)
        return refuse_disks(*position, err);
    end->disk = 0;
    end->zip64 = true;
    end->count = achar_load_le(bytes + 32, 8);
    end->size = achar_load_le(bytes + 40, 8);
    end->offset = achar_load_le(bytes + 48, 8);
    return ACHAR_OK;
}

/* Counts the ZIPs that fill the file end to end, each with offsets from its own start, by stepping
 * back from one end record to the one before. Returns 0 if the file is anything else. */
static size_t count_joined(const achar_input *input)
{
    unsigned char bytes[LOCATOR_SIZE + END_SIZE], *record = bytes + LOCATOR_SIZE;
    size_t count = 0;
    for (uint64_t end = input->size, size; end; end -= size, count++) {
        if (end < sizeof bytes ||
            achar_input_read(input, end - sizeof bytes, bytes, sizeof bytes, NULL) != ACHAR_OK ||
            memcmp(record, ACHAR_ZIP_END_MAGIC, 4) != 0)
            return 0;
        size = memcmp(bytes, "PK\6\7", 4) == 0
                   ? achar_load_le(bytes + 8, 8) + ZIP64_END_SIZE + sizeof bytes
                   : achar_load_le(record + 12, 4) + achar_load_le(record + 16, 4) + END_SIZE;
        if (size < END_SIZE || size > end)
            return 0;
    }
    return count;
}

static achar_status read_end(const achar_input *input, end_record *end, achar_error *err)
{
    unsigned char bytes[END_SIZE];
    uint64_t position = 0;
    achar_status status = find_end(input, &position, err);
    if (status == ACHAR_OK)
        status = achar_input_read(input, position, bytes, sizeof bytes, err);
    if (status != ACHAR_OK)
        return status;
    *end = (end_record){
        .count = achar_load_le(bytes + 10, 2),
        .size = achar_load_le(bytes + 12, 4),
        .offset = achar_load_le(bytes + 16, 4),
        .disk = (uint16_t)achar_load_le(bytes + 4, 2),
        .trailing = input->size - position - END_SIZE,
        .ends_file = position + END_SIZE == input->size && achar_load_le(bytes + 20, 2) == 0,
    };
    if (end->disk != achar_load_le(bytes + 6, 2) || end->count != achar_load_le(bytes + 8, 2))
        return refuse_disks(position, err);
    if ((status = read_zip64_end(input, &position, end, err)) != ACHAR_OK)
        return status;
    /* Other readers shift the offsets to fit, and so mistake a ZIP inside a truncated file for the
     * file. */
    if (end->offset > position || end->size != position - end->offset)
        return achar_fail(err, ACHAR_E_CORRUPT, position,
                          "the file is cut short or damaged: its ZIP directory is not where the "
                          "end record says (`achar repair` can recover the valid parts)");
    if (end->size > ACHAR_LIMIT_ZIP_DIRECTORY)
        return achar_fail(err, ACHAR_E_LIMIT, end->offset,
                          "the ZIP directory has %" PRIu64 " bytes; the limit is %" PRIu64,
                          end->size, ACHAR_LIMIT_ZIP_DIRECTORY);
    return ACHAR_OK;
}

/* A cursor over the ZIP64 field among a header's extra fields; a failed one if there is none. */
static achar_cursor find_zip64_field(const unsigned char *extra, size_t size)
{
    achar_cursor fields = achar_cursor_over(extra, size);
    while (achar_cursor_left(&fields)) {
        uint16_t id = achar_cursor_u16(&fields), length = achar_cursor_u16(&fields);
        const unsigned char *field = achar_cursor_take(&fields, length);
        if (field && id == ZIP64_FIELD)
            return achar_cursor_over(field, length);
    }
    return (achar_cursor){.failed = true};
}

/* Replaces a value of 0xFFFFFFFF with the next 8 bytes of the ZIP64 field, if there are any. */
static bool widen(uint64_t *value, achar_cursor *field)
{
    if (*value != UINT32_MAX || achar_cursor_left(field) < 8)
        return false;
    *value = achar_cursor_u64(field);
    return true;
}

/* The fields from "version needed" to the sizes, which both kinds of header have. */
static void read_common_fields(achar_cursor *cursor, achar_member *member)
{
    (void)achar_cursor_u16(cursor);
    member->flags = achar_cursor_u16(cursor);
    member->method = achar_cursor_u16(cursor);
    (void)achar_cursor_u32(cursor); /* time and date */
    member->crc = achar_cursor_u32(cursor);
    member->stored_size = achar_cursor_u32(cursor);
    member->size = achar_cursor_u32(cursor);
    member->in_zip = member->has_crc = true;
}

static achar_status read_entry(achar_cursor *cursor, const end_record *end, achar_table *table,
                               achar_error *err)
{
    uint64_t position = end->offset + cursor->position;
    achar_member *member = achar_table_add_member(table);
    if (!member)
        return achar_fail_memory(err);
    bool has_magic = take_magic(cursor, "PK\1\2");
    (void)achar_cursor_u16(cursor); /* version made by */
    read_common_fields(cursor, member);
    size_t name_size = achar_cursor_u16(cursor), extra_size = achar_cursor_u16(cursor);
    size_t comment_size = achar_cursor_u16(cursor);
    uint16_t disk = achar_cursor_u16(cursor);
    (void)achar_cursor_take(cursor, 6); /* attributes */
    member->header_offset = achar_cursor_u32(cursor);
    member->offset = ACHAR_NO_OFFSET;
    const unsigned char *name = achar_cursor_take(cursor, name_size);
    const unsigned char *extra = achar_cursor_take(cursor, extra_size);
    (void)achar_cursor_take(cursor, comment_size);
    if (!has_magic || cursor->failed || (disk && disk != end->disk && disk != UINT16_MAX))
        return achar_fail(err, ACHAR_E_CORRUPT, position,
                          "entry %zu of the ZIP directory is damaged", table->member_count - 1);

    achar_cursor field = find_zip64_field(extra, extra_size);
    member->zip64 = widen(&member->size, &field);
    member->zip64 |= widen(&member->stored_size, &field);
    (void)widen(&member->header_offset, &field);
    member->name = achar_arena_text(&table->arena, (const char *)name, name_size);
    return member->name ? ACHAR_OK : achar_fail_memory(err);
}

bool achar_zip_sizes_are_possible(const achar_member *member)
{
    if (member->flags & ACHAR_ZIP_ENCRYPTED_FLAG)
        return true;
    if (member->method == ACHAR_STORED)
        return member->size == member->stored_size;
    return member->method == ACHAR_DEFLATED || member->method == ACHAR_FLOATS
               ? member->size / MOST_RATIO <= member->stored_size
               : member->size <= INT64_MAX;
}

static achar_status set_end(achar_member *member, uint64_t end, achar_error *err)
{
    member->end = end;
    uint64_t header_size = ACHAR_ZIP_LOCAL_SIZE + strlen(member->name);
    if (!achar_within(member->header_offset, header_size, end) ||
        !achar_within(member->header_offset + header_size, member->stored_size, end))
        return achar_fail(err, ACHAR_E_CORRUPT, member->header_offset,
                          "member '%s' claims %" PRIu64 " bytes at %" PRIu64
                          ", but the next ZIP record starts at %" PRIu64,
                          member->name, member->stored_size, member->header_offset, end);
    if (!achar_zip_sizes_are_possible(member))
        return achar_fail(err, ACHAR_E_CORRUPT, member->header_offset,
                          "member '%s' claims %" PRIu64 " bytes, but %" PRIu64 " are stored",
                          member->name, member->size, member->stored_size);
    return ACHAR_OK;
}

static int by_header_offset(const void *a, const void *b)
{
    achar_member *const *left = a, *const *right = b;
    return achar_compare((*left)->header_offset, (*right)->header_offset);
}

/* Bounds each member by the one that follows it in the file. */
static achar_status set_ends(achar_table *table, uint64_t directory_offset, achar_error *err)
{
    size_t count = table->member_count;
    achar_member **order = achar_alloc_array(count, sizeof(achar_member *));
    if (!order)
        return achar_fail_memory(err);
    bool sorted = true;
    for (size_t i = 0; i < count; i++) {
        order[i] = &table->members[i];
        sorted &= i == 0 || order[i - 1]->header_offset < order[i]->header_offset;
    }
    if (!sorted)
        qsort(order, count, sizeof(achar_member *), by_header_offset);
    achar_status status = ACHAR_OK;
    for (size_t i = 0; i < count && status == ACHAR_OK; i++)
        status =
            set_end(order[i], i + 1 < count ? order[i + 1]->header_offset : directory_offset, err);
    achar_free(order);
    return status;
}

static achar_status refuse_joined(size_t count, achar_error *err)
{
    return achar_fail(
        err, ACHAR_E_FORMAT, 0,
        "not one checkpoint: the file is at least %zu ZIP archives end to end (to take "
        "the saves of achar or torch in turn, call achar.load on the open file for "
        "each; for a .distcp file, name its folder)",
        count);
}

/* Python's zipfile counts offsets from the start of the file, whatever that already holds. */
static bool follows_a_zip(const achar_input *input, uint64_t start)
{
    char magic[4];
    return start >= END_SIZE &&
           achar_input_read(input, start - END_SIZE, magic, sizeof magic, NULL) == ACHAR_OK &&
           memcmp(magic, ACHAR_ZIP_END_MAGIC, sizeof magic) == 0;
}

achar_status achar_zip_read_directory(const achar_input *input, achar_table *table,
                                      achar_zip_directory *directory, achar_error *err)
{
    end_record end;
    achar_status status = read_end(input, &end, err);
    size_t joined = status == ACHAR_E_CORRUPT ? count_joined(input) : 0;
    if (joined > 1)
        return refuse_joined(joined, err);
    if (status != ACHAR_OK)
        return status;
    *directory = (achar_zip_directory){.offset = end.offset, .ends_file = end.ends_file};

    unsigned char *bytes = achar_alloc(end.size);
    if (!bytes)
        return achar_fail_memory(err);
    status = achar_input_read(input, end.offset, bytes, end.size, err);
    achar_cursor cursor = achar_cursor_over(bytes, end.size);
    while (status == ACHAR_OK && achar_cursor_left(&cursor))
        status = read_entry(&cursor, &end, table, err);
    achar_free(bytes);
    if (status != ACHAR_OK)
        return status;

    /* Writers without ZIP64 let the 16-bit count wrap. */
    if ((end.zip64 ? table->member_count : table->member_count & UINT16_MAX) != end.count)
        return achar_fail(err, ACHAR_E_CORRUPT, end.offset,
                          "the ZIP directory has %zu entries, but its end record says %" PRIu64,
                          table->member_count, end.count);
    uint64_t first = end.offset;
    for (size_t i = 0; i < table->member_count; i++)
        first = achar_min(first, table->members[i].header_offset);
    if (follows_a_zip(input, first))
        return refuse_joined(2, err);
    directory->outside = first + end.trailing;
    return set_ends(table, end.offset, err);
}

achar_status achar_zip_read_local(const achar_input *input, uint64_t offset, achar_zip_local *local,
                                  achar_error *err)
{
    unsigned char fixed[ACHAR_ZIP_LOCAL_SIZE];
    achar_member *member = &local->member;
    *member = (achar_member){.header_offset = offset};
    achar_status status = achar_input_read(input, offset, fixed, sizeof fixed, err);
    if (status != ACHAR_OK)
        return status;
    achar_cursor cursor = achar_cursor_over(fixed, sizeof fixed);
    if (!take_magic(&cursor, ACHAR_ZIP_LOCAL_MAGIC))
        return achar_fail(err, ACHAR_E_CORRUPT, offset,
                          "the ZIP header at byte %" PRIu64 " is damaged", offset);
    read_common_fields(&cursor, member);
    size_t name_size = achar_cursor_u16(&cursor), extra_size = achar_cursor_u16(&cursor);
    member->offset = offset + sizeof fixed + name_size + extra_size;

    local->room.size = 0;
    unsigned char *rest = achar_buffer_extend(&local->room, name_size + extra_size + 1);
    if (!rest)
        return achar_fail_memory(err);
    status = achar_input_read(input, offset + sizeof fixed, rest, name_size + extra_size, err);
    if (status != ACHAR_OK)
        return status;
    achar_cursor field = find_zip64_field(rest + name_size, extra_size);
    member->zip64 = !field.failed;
    (void)widen(&member->size, &field);
    (void)widen(&member->stored_size, &field);
    rest[name_size] = '\0';
    member->name = (const char *)rest;
    return ACHAR_OK;
}

static bool agrees_exactly(const achar_member *local, const achar_member *listed)
{
    if (local->flags != listed->flags || local->method != listed->method ||
        (listed->offset != ACHAR_NO_OFFSET && local->offset != listed->offset))
        return false;
    if (listed->flags & ACHAR_ZIP_DESCRIPTOR_FLAG)
        return true;
    return local->crc == listed->crc && local->size == listed->size &&
           local->stored_size == listed->stored_size;
}

achar_status achar_zip_locate(const achar_input *input, const achar_member *member,
                              achar_zip_local *local, achar_error *err)
{
    achar_status status = achar_zip_read_local(input, member->header_offset, local, err);
    if (status != ACHAR_OK)
        return status;
    const achar_member *found = &local->member;
    if (strcmp(found->name, member->name - member->folder_size) != 0 ||
        !achar_within(found->offset, member->stored_size, member->end) ||
        (member->exact && !agrees_exactly(found, member)))
        return achar_fail(err, ACHAR_E_CORRUPT, member->header_offset,
                          "the ZIP header of member '%s' disagrees with the directory",
                          member->name);
    return ACHAR_OK;
}

size_t achar_zip_descriptor_size(const achar_member *member)
{
    return !(member->flags & ACHAR_ZIP_DESCRIPTOR_FLAG) ? 0 : member->zip64 ? 24 : 16;
}

achar_status achar_zip_check_descriptor(const achar_input *input, const achar_member *member,
                                        achar_error *err)
{
    unsigned char bytes[24];
    size_t size = achar_zip_descriptor_size(member), width = member->zip64 ? 8 : 4;
    achar_status status = achar_input_read(input, member->end - size, bytes, size, err);
    if (status != ACHAR_OK || size == 0)
        return status;
    achar_cursor cursor = achar_cursor_over(bytes, size);
    if (take_magic(&cursor, ACHAR_ZIP_DESCRIPTOR_MAGIC) &&
        achar_cursor_u32(&cursor) == member->crc &&
        achar_cursor_le(&cursor, width) == member->stored_size &&
        achar_cursor_le(&cursor, width) == member->size)
        return ACHAR_OK;
    return achar_fail(err, ACHAR_E_CORRUPT, member->end - size,
                      "the ZIP descriptor of member '%s' disagrees with the directory",
                      member->name);
}
