#include "read/name_list.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/error.h"
#include "syntax/limits.h"
#include "tensor/ties.h"

static void accumulate(uint64_t *sum, uint64_t amount)
{
    if (!achar_add(*sum, amount, sum))
        *sum = UINT64_MAX;
}

uint64_t achar_view_elements(const achar_view *view)
{
    uint64_t count = 1;
    for (size_t i = 0; i < view->ndim; i++)
        if (!achar_mul(count, view->shape[i], &count))
            count = UINT64_MAX;
    return count;
}

void achar_name_list_count(achar_name_list *list, const achar_view *view)
{
    accumulate(&list->elements, achar_view_elements(view));
    accumulate(&list->nbytes, achar_view_nbytes(view));
}

static bool add_rows(achar_name_list *list, const achar_entry *entry, achar_ties *ties)
{
    const achar_reader *reader = list->reader;
    size_t first = list->count;
    if (!achar_entry_is_absent(entry))
        first = achar_ties_first(ties, &entry->view, achar_member_source(reader, entry->member),
                                 entry->offset, first);
    if (first == ACHAR_NONE)
        return false;
    if (first == list->count)
        achar_name_list_count(list, &entry->view);
    for (size_t i = 0; i <= entry->alias_count; i++) {
        achar_row row = {.name = i ? entry->aliases[i - 1] : entry->name,
                         .entry = entry,
                         .tied_to = first < list->count ? &list->rows[first] : NULL};
        if (!(row.key = reader->format->escapes_names ? achar_unescape_name(row.name, &list->arena)
                                                      : row.name))
            return false;
        list->tied_count += row.tied_to != NULL;
        list->rows[list->count++] = row;
    }
    return true;
}

achar_status achar_name_list_read(achar_name_list *list, const achar_reader *reader,
                                  achar_error *err)
{
    *list = (achar_name_list){.reader = reader};
    list->rows = achar_arena_array(&list->arena, reader->entry_names.count, sizeof *list->rows);
    for (size_t i = 0; i < reader->table.member_count; i++)
        accumulate(&list->held, reader->table.members[i].size);
    achar_ties ties = {0};
    bool ok = list->rows != NULL;
    for (size_t i = 0; ok && i < reader->table.entry_count; i++)
        ok = add_rows(list, &reader->table.entries[i], &ties);
    achar_ties_free(&ties);
    return ok ? ACHAR_OK : achar_fail_memory(err);
}

void achar_name_list_free(achar_name_list *list)
{
    achar_arena_free(&list->arena);
    *list = (achar_name_list){0};
}

achar_status achar_name_list_spend(const achar_name_list *list, const achar_entry *entry,
                                   uint64_t *total, achar_error *err)
{
    achar_status status = achar_entry_check_expansion(entry, err);
    return status == ACHAR_OK
               ? achar_name_list_spend_bytes(list, achar_view_nbytes(&entry->view), total, err)
               : status;
}

achar_status achar_name_list_spend_bytes(const achar_name_list *list, uint64_t size,
                                         uint64_t *total, achar_error *err)
{
    accumulate(total, size);
    if (*total <= ACHAR_LIMIT_EXPANSION_FLOOR || *total / ACHAR_LIMIT_EXPANSION <= list->held)
        return ACHAR_OK;
    return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                      "the tensors repeat %" PRIu64 " stored bytes to make %" PRIu64
                      " or more; past %" PRIu64 " bytes, the limit on expansion is %u times",
                      list->held, *total, ACHAR_LIMIT_EXPANSION_FLOOR, ACHAR_LIMIT_EXPANSION);
}
