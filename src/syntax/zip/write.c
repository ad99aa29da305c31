#include "syntax/zip/write.h"

#include <string.h>

#include "base/checked.h"
#include "syntax/npz.h"

enum {
    LOCAL_HEADER_SIZE = 30,
    FIELD_HEADER_SIZE = 4,
    ZIP64_FIELD = 0x0001,
    PADDING_FIELD = 0xD935, /* Android's: the alignment, then zeros */
    LEAST_PADDING = FIELD_HEADER_SIZE + 2,
    PLAIN_VERSION = 20,
    ZIP64_VERSION = 45,
    MADE_ON_UNIX = 3 << 8,
    FIRST_OF_1980 = 0x0021, /* no clock, so that equal contents make equal files */
};

#define REGULAR_FILE_MODE ((uint64_t)0100644 << 16)

/* Decided before compressing, so it allows for data that compression makes larger. */
static bool has_large_sizes(const achar_member *member)
{
    uint64_t growth = member->method == ACHAR_STORED ? 0 : member->size / 256;
    return member->size + growth >= UINT32_MAX;
}

/* The fields from "version needed" to the date, which both kinds of header have. */
static void put_common_fields(achar_buffer *out, const achar_member *member)
{
    bool zip64 = has_large_sizes(member) || member->header_offset >= UINT32_MAX;
    achar_buffer_put_le(out, zip64 ? ZIP64_VERSION : PLAIN_VERSION, 2);
    achar_buffer_put_le(out, member->flags | ACHAR_ZIP_UTF8_FLAG, 2);
    achar_buffer_put_le(out, member->method, 2);
    achar_buffer_put_le(out, (uint64_t)FIRST_OF_1980 << 16, 4);
}

void achar_zip_put_local_header(achar_buffer *out, const achar_member *member)
{
    bool large = has_large_sizes(member), deferred = member->flags & ACHAR_ZIP_DESCRIPTOR_FLAG;
    uint64_t size = deferred ? 0 : member->size, stored_size = deferred ? 0 : member->stored_size;
    size_t name_length = strlen(member->name), extra = large ? FIELD_HEADER_SIZE + 16 : 0;
    size_t padding = 0;
    if (member->method == ACHAR_STORED) {
        uint64_t end = member->header_offset + LOCAL_HEADER_SIZE + name_length + extra;
        padding = -end % ACHAR_DATA_ALIGNMENT;
        if (padding && padding < LEAST_PADDING)
            padding += ACHAR_DATA_ALIGNMENT;
    }

    achar_buffer_put_text(out, "PK\3\4");
    put_common_fields(out, member);
    achar_buffer_put_le(out, deferred ? 0 : member->crc, 4);
    achar_buffer_put_le(out, large ? UINT32_MAX : stored_size, 4);
    achar_buffer_put_le(out, large ? UINT32_MAX : size, 4);
    achar_buffer_put_le(out, name_length, 2);
    achar_buffer_put_le(out, extra + padding, 2);
    achar_buffer_put(out, member->name, name_length);
    if (large) {
        achar_buffer_put_le(out, ZIP64_FIELD, 2);
        achar_buffer_put_le(out, 16, 2);
        achar_buffer_put_le(out, size, 8);
        achar_buffer_put_le(out, stored_size, 8);
    }
    if (padding) {
        achar_buffer_put_le(out, PADDING_FIELD, 2);
        achar_buffer_put_le(out, padding - FIELD_HEADER_SIZE, 2);
        achar_buffer_put_le(out, ACHAR_DATA_ALIGNMENT, 2);
        achar_buffer_fill(out, 0, padding - LEAST_PADDING);
    }
}

void achar_zip_put_descriptor(achar_buffer *out, const achar_member *member)
{
    size_t width = has_large_sizes(member) ? 8 : 4;
    achar_buffer_put_text(out, "PK\7\10");
    achar_buffer_put_le(out, member->crc, 4);
    achar_buffer_put_le(out, member->stored_size, width);
    achar_buffer_put_le(out, member->size, width);
}

static void put_central_header(achar_buffer *out, const achar_member *member)
{
    bool large = has_large_sizes(member), far = member->header_offset >= UINT32_MAX;
    size_t name_length = strlen(member->name), field = (large ? 16 : 0) + (far ? 8 : 0);

    achar_buffer_put_text(out, "PK\1\2");
    achar_buffer_put_le(out, MADE_ON_UNIX | ZIP64_VERSION, 2);
    put_common_fields(out, member);
    achar_buffer_put_le(out, member->crc, 4);
    achar_buffer_put_le(out, large ? UINT32_MAX : member->stored_size, 4);
    achar_buffer_put_le(out, large ? UINT32_MAX : member->size, 4);
    achar_buffer_put_le(out, name_length, 2);
    achar_buffer_put_le(out, field ? FIELD_HEADER_SIZE + field : 0, 2);
    achar_buffer_fill(out, 0, 6); /* comment length, disk, internal attributes */
    achar_buffer_put_le(out, REGULAR_FILE_MODE, 4);
    achar_buffer_put_le(out, far ? UINT32_MAX : member->header_offset, 4);
    achar_buffer_put(out, member->name, name_length);
    if (field) {
        achar_buffer_put_le(out, ZIP64_FIELD, 2);
        achar_buffer_put_le(out, field, 2);
    }
    if (large) {
        achar_buffer_put_le(out, member->size, 8);
        achar_buffer_put_le(out, member->stored_size, 8);
    }
    if (far)
        achar_buffer_put_le(out, member->header_offset, 8);
}

static void put_zip64_end(achar_buffer *out, uint64_t count, uint64_t offset, uint64_t size)
{
    achar_buffer_put_text(out, "PK\6\6");
    achar_buffer_put_le(out, 44, 8); /* the length of the rest of this record */
    achar_buffer_put_le(out, MADE_ON_UNIX | ZIP64_VERSION, 2);
    achar_buffer_put_le(out, ZIP64_VERSION, 2);
    achar_buffer_fill(out, 0, 8); /* this disk, the directory's disk */
    achar_buffer_put_le(out, count, 8);
    achar_buffer_put_le(out, count, 8);
    achar_buffer_put_le(out, size, 8);
    achar_buffer_put_le(out, offset, 8);

    achar_buffer_put_text(out, "PK\6\7");
    achar_buffer_put_le(out, 0, 4); /* the record's disk */
    achar_buffer_put_le(out, offset + size, 8);
    achar_buffer_put_le(out, 1, 4); /* how many disks */
}

void achar_zip_put_directory(achar_buffer *out, const achar_member *members, size_t count,
                             uint64_t offset)
{
    size_t start = out->size;
    for (size_t i = 0; i < count; i++)
        put_central_header(out, &members[i]);
    uint64_t size = out->size - start;
    if (count >= UINT16_MAX || size >= UINT32_MAX || offset >= UINT32_MAX)
        put_zip64_end(out, count, offset, size);

    achar_buffer_put_text(out, "PK\5\6");
    achar_buffer_fill(out, 0, 4); /* this disk, the directory's disk */
    achar_buffer_put_le(out, achar_min(count, UINT16_MAX), 2);
    achar_buffer_put_le(out, achar_min(count, UINT16_MAX), 2);
    achar_buffer_put_le(out, achar_min(size, UINT32_MAX), 4);
    achar_buffer_put_le(out, achar_min(offset, UINT32_MAX), 4);
    achar_buffer_put_le(out, 0, 2); /* comment length */
}
