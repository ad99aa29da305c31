#include "read/reader.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/error.h"
#include "base/error_context.h"
#include "base/memory.h"
#include "read/read_range.h"
#include "syntax/limits.h"

achar_status achar_reader_add_shard(achar_reader *reader, const char *name, achar_named_role role,
                                    achar_error *err)
{
    achar_status status =
        reader->open_named(reader, name, role, &reader->shards[reader->shard_count], err);
    if (status == ACHAR_OK)
        reader->shard_count++;
    return achar_error_in(status, "shard", name, err);
}

void achar_reader_close(achar_reader *reader)
{
    if (!reader)
        return;
    if (reader->free_state)
        reader->free_state(reader->state);
    for (size_t i = 0; i < reader->shard_count; i++)
        achar_reader_close(reader->shards[i]);
    achar_cache_free(reader->cache);
    achar_free(reader->losses);
    achar_map_free(&reader->entry_names);
    achar_map_free(&reader->member_names);
    achar_table_free(&reader->table);
    achar_input_close(&reader->input);
    achar_free(reader);
}

bool achar_reader_has_checksums(const achar_reader *reader)
{
    for (size_t i = 0; i < reader->table.member_count; i++)
        if (achar_member_is_checked(&reader->table.members[i]))
            return true;
    return false;
}

achar_status achar_reader_note_loss(achar_reader *reader, const char *tensor, achar_error *err,
                                    const char *format, ...)
{
    char text[sizeof err->message];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    const char *message = achar_arena_text(&reader->table.arena, text, strlen(text));
    achar_finding *losses = message ? achar_grow(reader->losses, &reader->loss_capacity,
                                                 reader->loss_count + 1, sizeof *losses)
                                    : NULL;
    if (!losses)
        return achar_fail_memory(err);
    reader->losses = losses;
    losses[reader->loss_count++] = (achar_finding){tensor, message};
    return ACHAR_OK;
}

size_t achar_reader_find(const achar_reader *reader, const char *name, size_t length)
{
    return achar_map_get(&reader->entry_names, name, length);
}

size_t achar_reader_find_member(const achar_reader *reader, const char *name, size_t length)
{
    return achar_map_get(&reader->member_names, name, length);
}

size_t achar_reader_find_attachment(const achar_reader *reader, const char *name)
{
    for (size_t i = 0; i < reader->attachment_count; i++)
        if (strcmp(reader->attachments[i].name, name) == 0)
            return reader->attachments[i].member;
    return ACHAR_NONE;
}

achar_status achar_entry_check_readable(const achar_entry *entry, achar_error *err)
{
    if (achar_entry_is_absent(entry))
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "tensor '%s' is absent: the file has no data for it", entry->name);
    if (entry->view.dtype->type == ACHAR_OBJECT)
        return achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                          "array '%s' holds Python objects, which only unpickling could read",
                          entry->name);
    return ACHAR_OK;
}

achar_status achar_entry_check_expansion(const achar_entry *entry, achar_error *err)
{
    achar_extent extent = {0};
    if (achar_view_measure(&entry->view, &extent) &&
        (extent.nbytes <= ACHAR_LIMIT_EXPANSION_FLOOR ||
         extent.nbytes / ACHAR_LIMIT_EXPANSION <= extent.size))
        return ACHAR_OK;
    return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                      "tensor '%s' repeats %" PRIu64 " stored bytes to make %" PRIu64
                      "; past %" PRIu64 " bytes, the limit on expansion is %u times",
                      entry->name, extent.size, extent.nbytes, ACHAR_LIMIT_EXPANSION_FLOOR,
                      ACHAR_LIMIT_EXPANSION);
}
