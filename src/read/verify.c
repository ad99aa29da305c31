#include "read/verify.h"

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

static achar_status keep_faults(achar_verdict *verdict, char *const *faults, size_t count,
                                achar_error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (!faults[i])
            continue;
        verdict->damaged_members++;
        if (!(verdict->faults[i] = achar_arena_text(&verdict->arena, faults[i], strlen(faults[i]))))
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

achar_status achar_reader_verify(const achar_reader *reader, achar_verdict *verdict,
                                 achar_progress *progress, achar_error *err)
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
    for (size_t i = 0; requests && i < count; i++)
        requests[i].member = i;
    if (status == ACHAR_OK)
        status = achar_check_members(reader, requests, count, faults, progress, err);
    if (status == ACHAR_OK)
        status = keep_faults(verdict, faults, count, err);
    if (status == ACHAR_OK)
        status = list_findings(reader, verdict, err);
    for (size_t i = 0; faults && i < count; i++)
        achar_free(faults[i]);
    achar_free(faults);
    achar_free(requests);
    return status;
}

void achar_verdict_free(achar_verdict *verdict)
{
    achar_arena_free(&verdict->arena);
    *verdict = (achar_verdict){0};
}
