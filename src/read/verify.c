#include "read/verify.h"

#include <inttypes.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/memory.h"
#include "read/read_members.h"

static void count_contents(const achar_table *table, achar_verdict *verdict)
{
    for (size_t i = 0; i < table->entry_count; i++)
        verdict->absent_tensors += achar_entry_is_absent(&table->entries[i]);
    for (size_t i = 0; i < table->member_count; i++) {
        const achar_member *member = &table->members[i];
        verdict->has_checksums |= achar_member_is_checked(member);
        if (achar_member_is_checked(member))
            verdict->checked_bytes += achar_member_data_size(member);
        else
            verdict->unchecked_bytes += achar_member_data_size(member);
    }
}

/* Identifies a member that other files may share. NULL for any other, or when memory runs out. */
static const char *key_of(achar_buffer *key, const achar_reader *reader, size_t index)
{
    const achar_member *member = &reader->table.members[index];
    if (!member->file || reader->format->is_index)
        return NULL;
    key->size = 0;
    achar_buffer_printf(key, "%" PRIu64 " %s", member->header_offset,
                        reader->shards[member->file - 1]->path);
    return achar_buffer_text(key);
}

/* Requests the members that are not known to be valid, and returns their number. */
static size_t list_requests(const achar_reader *reader, const achar_verified *verified,
                            achar_request *requests, achar_progress *progress)
{
    achar_buffer room = {0};
    size_t count = 0;
    for (size_t i = 0; i < reader->table.member_count; i++) {
        const char *key = verified ? key_of(&room, reader, i) : NULL;
        if (!key || achar_map_get(&verified->members, key, strlen(key)) == ACHAR_NONE)
            requests[count++].member = i;
        else if (progress)
            progress->total -= achar_member_data_size(&reader->table.members[i]);
    }
    achar_buffer_free(&room);
    return count;
}

/* Where memory runs out, the member is only read once more. */
static void remember(achar_verified *verified, const achar_reader *reader, size_t member)
{
    achar_buffer room = {0};
    const char *key = key_of(&room, reader, member);
    const char *kept = key ? achar_arena_text(&verified->arena, key, strlen(key)) : NULL;
    size_t *place = kept ? achar_map_place(&verified->members, kept, strlen(kept)) : NULL;
    if (place)
        *place = 0;
    achar_buffer_free(&room);
}

static achar_status keep_faults(achar_verdict *verdict, const achar_request *requests,
                                char *const *faults, size_t count, achar_error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (!faults[i])
            continue;
        verdict->damaged_members++;
        if (!(verdict->faults[requests[i].member] =
                  achar_arena_text(&verdict->arena, faults[i], strlen(faults[i]))))
            return achar_fail_memory(err);
    }
    return ACHAR_OK;
}

static achar_status list_findings(const achar_reader *reader, achar_verdict *verdict,
                                  achar_error *err)
{
    const achar_table *table = &reader->table;
    if (!verdict->damaged_members && !verdict->absent_tensors)
        return ACHAR_OK;
    bool *holds_tensor =
        achar_arena_array(&verdict->arena, table->member_count, sizeof *holds_tensor);
    achar_finding *next = verdict->findings = achar_arena_array(
        &verdict->arena, reader->entry_names.count + verdict->damaged_members, sizeof *next);
    if (!holds_tensor || !next)
        return achar_fail_memory(err);
    for (size_t i = 0; i < table->entry_count; i++) {
        const achar_entry *entry = &table->entries[i];
        bool absent = achar_entry_is_absent(entry);
        const char *fault =
            absent ? "the file has no data for the tensor" : verdict->faults[entry->member];
        if (!absent)
            holds_tensor[entry->member] = true;
        for (size_t j = 0; fault && j <= entry->alias_count; j++)
            *next++ = (achar_finding){j ? entry->aliases[j - 1] : entry->name, fault};
    }
    for (size_t i = 0; i < table->member_count; i++)
        if (verdict->faults[i] && !holds_tensor[i])
            *next++ = (achar_finding){.message = verdict->faults[i]};
    verdict->finding_count = (size_t)(next - verdict->findings);
    return ACHAR_OK;
}

achar_status achar_reader_verify_rest(const achar_reader *reader, achar_verified *verified,
                                      achar_verdict *verdict, achar_progress *progress,
                                      achar_error *err)
{
    size_t count = reader->table.member_count;
    *verdict = (achar_verdict){0};
    count_contents(&reader->table, verdict);
    if (progress)
        progress->total = verdict->checked_bytes + verdict->unchecked_bytes;

    achar_request *requests = achar_alloc_array(count, sizeof *requests);
    char **faults = achar_alloc_array(count, sizeof *faults);
    verdict->faults = achar_arena_array(&verdict->arena, count, sizeof *verdict->faults);
    achar_status status = requests && faults && verdict->faults ? ACHAR_OK : achar_fail_memory(err);
    if (status == ACHAR_OK) {
        count = list_requests(reader, verified, requests, progress);
        status = achar_check_members(reader, requests, count, faults, progress, err);
    }
    for (size_t i = 0; status == ACHAR_OK && verified && i < count; i++)
        if (!faults[i])
            remember(verified, reader, requests[i].member);
    if (status == ACHAR_OK)
        status = keep_faults(verdict, requests, faults, count, err);
    if (status == ACHAR_OK)
        status = list_findings(reader, verdict, err);
    for (size_t i = 0; faults && i < count; i++)
        achar_free(faults[i]);
    achar_free(faults);
    achar_free(requests);
    return status;
}

achar_status achar_reader_verify(const achar_reader *reader, achar_verdict *verdict,
                                 achar_progress *progress, achar_error *err)
{
    return achar_reader_verify_rest(reader, NULL, verdict, progress, err);
}

void achar_verified_free(achar_verified *verified)
{
    achar_map_free(&verified->members);
    achar_arena_free(&verified->arena);
}

void achar_verdict_free(achar_verdict *verdict)
{
    achar_arena_free(&verdict->arena);
    *verdict = (achar_verdict){0};
}
