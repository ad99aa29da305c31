/* The scan follows a chain of members, each starting where the last one ends. After damage it
 * searches for the next local header, which may belong to a ZIP that was saved as a tensor. */
#include "syntax/zip/scan.h"

#include <string.h>

#include "base/checked.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/error_context.h"
#include "base/memory.h"
#include "syntax/zip/stream.h"
#include "syntax/zip/write.h"

enum {
    MAGIC_SIZE = 4,
    LONGEST_RECORD = 34, /* bytes to peek at for a descriptor, a directory entry or an end record */
    ENTRY_SIZE = 46,
    LONGEST_EXTRA = 64, /* that a directory entry is believed to have if no record follows it */
    ZIP64_END_SIZE = 56,
    ZIP64_LOCATOR_SIZE = 20,
    FIRST_WINDOW = 512,
    WINDOW = 256 << 10,
    PASSES = 32, /* how often failed searches may go over the file, which keeps the time linear */
};

typedef struct scanner {
    const achar_input *input;
    achar_table *table;
    achar_map names; /* of the members of earlier chains */
    achar_stream stream;
    achar_zip_local local;
    unsigned char *window;
    size_t window_size;
    uint64_t wasted;
    achar_progress *progress;
    achar_error *err;
} scanner;

/* Zeros stand for what lies past the end. */
static achar_status peek(const scanner *s, uint64_t offset, unsigned char bytes[LONGEST_RECORD])
{
    memset(bytes, 0, LONGEST_RECORD);
    if (offset >= s->input->size)
        return ACHAR_OK;
    return achar_input_read(s->input, offset, bytes,
                            achar_min(LONGEST_RECORD, s->input->size - offset), s->err);
}

/* Moves `*offset` on to the next `magic`, or to the end of the file. */
static achar_status search(const scanner *s, const char *magic, uint64_t *offset)
{
    for (size_t most = FIRST_WINDOW; achar_within(*offset, MAGIC_SIZE, s->input->size);
         most = achar_min(2 * most, s->window_size)) {
        size_t size = achar_min(most, s->input->size - *offset);
        achar_status status = achar_input_read(s->input, *offset, s->window, size, s->err);
        if (status != ACHAR_OK || (status = achar_progress_poll(s->progress, s->err)) != ACHAR_OK)
            return status;
        const unsigned char *found = memmem(s->window, size, magic, MAGIC_SIZE);
        *offset += found ? (size_t)(found - s->window) : size - (MAGIC_SIZE - 1);
        if (found)
            return ACHAR_OK;
    }
    *offset = s->input->size;
    return ACHAR_OK;
}

/* Sets the member's CRC, sizes and end from the descriptor at `offset`, if its sizes match. The
 * float codec's data does not tell its `size`, so there any possible one matches. */
static achar_status take_descriptor(const scanner *s, achar_member *member, uint64_t offset,
                                    uint64_t size)
{
    unsigned char bytes[LONGEST_RECORD];
    uint64_t stored_size = offset - member->offset;
    achar_status status = peek(s, offset, bytes);
    for (size_t width = 8; status == ACHAR_OK && width >= 4 && !member->end; width /= 2) {
        achar_member described = *member;
        described.crc = (uint32_t)achar_load_le(bytes + MAGIC_SIZE, 4);
        described.stored_size = achar_load_le(bytes + 8, width);
        described.size = achar_load_le(bytes + 8 + width, width);
        described.end = achar_min(offset + 8 + 2 * width, s->input->size);
        if (memcmp(bytes, ACHAR_ZIP_DESCRIPTOR_MAGIC, MAGIC_SIZE) == 0 &&
            described.stored_size == stored_size &&
            (member->method == ACHAR_FLOATS ? achar_zip_sizes_are_possible(&described)
                                            : described.size == size))
            *member = described;
    }
    return status;
}

static achar_status measure_by_search(scanner *s, achar_member *member, uint64_t *reached)
{
    achar_status status = ACHAR_OK;
    for (; status == ACHAR_OK && !member->end && *reached < s->input->size; ++*reached)
        if ((status = search(s, ACHAR_ZIP_DESCRIPTOR_MAGIC, reached)) == ACHAR_OK)
            status = take_descriptor(s, member, *reached, *reached - member->offset);
    return status;
}

static achar_status measure_by_inflating(scanner *s, achar_member *member, uint64_t *reached)
{
    achar_stream *stream = &s->stream;
    member->stored_size = s->input->size - member->offset;
    member->size = 0;
    achar_status status = achar_stream_start(stream, s->input, member, member->offset, s->err);
    for (size_t made = 0; status == ACHAR_OK && !stream->inflated_all; member->size += made)
        if ((status = achar_stream_inflate(stream, s->window, s->window_size, &made, s->err)) ==
            ACHAR_OK)
            status = achar_progress_poll(s->progress, s->err);
    member->stored_size = stream->consumed - stream->inflater.avail_in;
    *reached = member->offset + member->stored_size;
    if (status != ACHAR_OK)
        return status;
    if (member->flags & ACHAR_ZIP_DESCRIPTOR_FLAG)
        return take_descriptor(s, member, *reached, member->size);
    member->end = *reached;
    return ACHAR_OK;
}

/* Sets the member's `end`, or leaves it 0. It lies past the file's if the member is cut off. */
static achar_status measure(scanner *s, achar_member *member)
{
    bool stored = member->method == ACHAR_STORED,
         deferred = member->flags & ACHAR_ZIP_DESCRIPTOR_FLAG;
    if (!deferred && achar_zip_sizes_are_possible(member)) {
        unsigned char next[LONGEST_RECORD];
        uint64_t end = member->offset + achar_min(member->stored_size, INT64_MAX);
        achar_status status = peek(s, end, next);
        /* Trust the size if the member is stored, since its two sizes agree, or if a record
         * or the file's end follows. */
        if (status != ACHAR_OK || stored || memcmp(next, "PK", 2) == 0 ||
            s->input->size - end < 2) {
            member->end = end;
            return status;
        }
    }
    achar_status status = ACHAR_OK;
    uint64_t reached = member->offset;
    if (member->method == ACHAR_DEFLATED && !(member->flags & ACHAR_ZIP_ENCRYPTED_FLAG))
        status = measure_by_inflating(s, member, &reached);
    else if ((stored || member->method == ACHAR_FLOATS) && deferred)
        status = measure_by_search(s, member, &reached);
    s->wasted += member->end ? 0 : reached - member->header_offset;
    return status;
}

/* Adds consecutive members, and moves `*offset` past them. Ignores a header that a search found if
 * its member has no end, since the magic may have matched by chance. */
static achar_status follow_chain(scanner *s, uint64_t *offset)
{
    achar_member *found = &s->local.member;
    for (bool expected = *offset == 0;; expected = true) {
        achar_status status = achar_zip_read_local(s->input, *offset, &s->local, s->err);
        if (status != ACHAR_OK)
            return achar_is_file_fault(status) ? ACHAR_OK : status;
        if ((status = measure(s, found)) != ACHAR_OK && !achar_is_file_fault(status))
            return status;
        *offset = found->end ? found->end : *offset;
        if (found->end > s->input->size)
            found->end = 0;
        if (!found->end && !expected)
            return ACHAR_OK;
        achar_member *member = achar_table_add_member(s->table);
        if (!member)
            return achar_fail_memory(s->err);
        *member = *found;
        if (!(member->name = achar_arena_text(&s->table->arena, found->name, strlen(found->name))))
            return achar_fail_memory(s->err);
        if (!member->end)
            return ACHAR_OK;
    }
}

/* Sets `*does` if the directory at `*offset` belongs to a ZIP that begins at `start`, and then
 * moves `*offset` to its end record. */
static achar_status counts_from(scanner *s, uint64_t start, uint64_t *offset, bool *does)
{
    unsigned char record[LONGEST_RECORD];
    uint64_t end = *offset;
    achar_status status = search(s, ACHAR_ZIP_END_MAGIC, &end);
    if (status == ACHAR_OK && (status = peek(s, end, record)) == ACHAR_OK)
        *does = achar_load_le(record + 16, 4) == *offset - start;
    if (*does)
        *offset = end;
    s->wasted += end - *offset;
    return status;
}

/* Detects an inner ZIP that has lost its end record: its first member repeats a name of the outer
 * one, or differs in its use of descriptors. */
static bool seems_foreign(const scanner *s, size_t first)
{
    const achar_member *members = s->table->members, *leader = &members[first];
    return first &&
           (achar_map_get(&s->names, leader->name, strlen(leader->name)) != ACHAR_NONE ||
            (leader->size && (leader->flags ^ members->flags) & ACHAR_ZIP_DESCRIPTOR_FLAG));
}

static achar_status scan_chain(scanner *s, uint64_t *offset, uint64_t *directory)
{
    size_t first = s->table->member_count;
    uint64_t start = *offset;
    unsigned char next[LONGEST_RECORD];
    achar_status status = follow_chain(s, offset);
    if (status != ACHAR_OK || first == s->table->member_count ||
        (status = peek(s, *offset, next)) != ACHAR_OK)
        return status;
    bool at_directory = memcmp(next, "PK\1\2", MAGIC_SIZE) == 0, inner = false;
    if (at_directory && start)
        status = counts_from(s, start, offset, &inner);
    if (inner || seems_foreign(s, first))
        s->table->member_count = first;
    else if (at_directory)
        *directory = *offset;
    for (size_t i = first; i < s->table->member_count; i++) {
        const char *name = s->table->members[i].name;
        size_t *place = achar_map_place(&s->names, name, strlen(name));
        if (!place)
            return achar_fail_memory(s->err);
        *place = i;
    }
    return status;
}

/* Returns the size of a directory entry or a ZIP64 record, and 0 for anything else. */
static uint64_t size_of_record(const unsigned char record[LONGEST_RECORD])
{
    if (memcmp(record, "PK\1\2", MAGIC_SIZE) == 0)
        return ENTRY_SIZE + achar_load_le(record + 28, 2) + achar_load_le(record + 30, 2) +
               achar_load_le(record + 32, 2);
    if (memcmp(record, "PK\6\6", MAGIC_SIZE) == 0)
        return ZIP64_END_SIZE;
    return memcmp(record, "PK\6\7", MAGIC_SIZE) == 0 ? ZIP64_LOCATOR_SIZE : 0;
}

/* Moves `*offset` from the start of the directory past its records. If the last one is cut, the
 * sizes in it may be another file's bytes, so the members' names limit them. */
static achar_status skip_directory(const scanner *s, uint64_t *offset)
{
    uint64_t size = 0, longest_name = 0;
    for (size_t i = 0; i < s->table->member_count; i++)
        longest_name = achar_max(longest_name, strlen(s->table->members[i].name));
    unsigned char record[LONGEST_RECORD];
    achar_status status;
    while ((status = peek(s, *offset + size, record)) == ACHAR_OK && size_of_record(record)) {
        *offset += size;
        size = size_of_record(record);
    }
    *offset += achar_min(size, ENTRY_SIZE + longest_name + LONGEST_EXTRA);
    return status;
}

/* Counts the bytes that follow the ZIP. If its end record is lost, it ends where that record would,
 * or at the next local header. */
static achar_status measure_outside(const scanner *s, achar_zip_directory *directory)
{
    uint64_t end = directory->offset, next = directory->offset;
    achar_status status = search(s, ACHAR_ZIP_END_MAGIC, &end);
    if (status == ACHAR_OK)
        status = search(s, ACHAR_ZIP_LOCAL_MAGIC, &next);
    if (status == ACHAR_OK && end >= next) {
        end = directory->offset;
        status = skip_directory(s, &end);
    }
    directory->outside = s->input->size - achar_min(end + ACHAR_ZIP_END_SIZE, next);
    return status;
}

achar_status achar_zip_scan(const achar_input *input, achar_table *table,
                            achar_zip_directory *directory, achar_progress *progress,
                            achar_error *err)
{
    scanner s = {.input = input,
                 .table = table,
                 .window_size = achar_min(input->size + FIRST_WINDOW, WINDOW),
                 .progress = progress,
                 .err = err};
    s.window = achar_alloc(s.window_size);
    achar_status status = s.window ? ACHAR_OK : achar_fail_memory(err);
    *directory = (achar_zip_directory){.offset = ACHAR_NO_OFFSET};
    for (uint64_t offset = 0; status == ACHAR_OK && offset < input->size; offset++) {
        if ((status = search(&s, ACHAR_ZIP_LOCAL_MAGIC, &offset)) == ACHAR_OK)
            status = scan_chain(&s, &offset, &directory->offset);
        if (directory->offset != ACHAR_NO_OFFSET || s.wasted / PASSES > input->size)
            break;
    }
    if (status == ACHAR_OK && directory->offset != ACHAR_NO_OFFSET)
        status = measure_outside(&s, directory);
    achar_free(s.window);
    achar_map_free(&s.names);
    achar_stream_free(&s.stream);
    achar_buffer_free(&s.local.room);
    return status;
}
