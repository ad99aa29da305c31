#include "read/reader.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/error.h"

size_t achar_head_text_start(const achar_reader *reader)
{
    size_t start = memcmp(reader->head, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    while (start < ACHAR_HEAD_SIZE - 1 && reader->head[start] &&
           strchr(" \t\r\n", reader->head[start]))
        start++;
    return start;
}

achar_status achar_reader_keep_text(achar_reader *reader, uint64_t offset, uint64_t size,
                                    uint64_t limit, const char *what, achar_text *text,
                                    achar_error *err)
{
    if (!achar_within(offset, size, reader->input.size))
        return achar_fail(err, ACHAR_E_CORRUPT, reader->input.size,
                          "the file is cut short or damaged: it has %" PRIu64
                          " bytes, and %s claims %" PRIu64 "%s",
                          reader->input.size, what, size,
                          size > limit ? ", which is past the limit too" : "");
    if (size > limit)
        return achar_fail(err, ACHAR_E_LIMIT, offset,
                          "%s has %" PRIu64 " bytes; the limit is %" PRIu64, what, size, limit);
    char *room = achar_arena_array(&reader->table.arena, size, 1);
    *text = (achar_text){room, size};
    return room ? achar_input_read(&reader->input, offset, room, size, err)
                : achar_fail_memory(err);
}

achar_status achar_reader_keep_member(achar_reader *reader, size_t member, achar_text *text,
                                      achar_error *err)
{
    const achar_member *row = &reader->table.members[member];
    achar_request request = {member, achar_arena_array(&reader->table.arena, row->size, 1)};
    *text = (achar_text){request.dst, row->size};
    return request.dst ? achar_read_members(reader, &request, 1, NULL, err)
                       : achar_fail_memory(err);
}
