#include "ops/convert/used_ranges.h"

#include <stdlib.h>

#include "base/checked.h"

static achar_used_range range_of(const achar_entry *entry)
{
    achar_extent extent = {0};
    (void)achar_view_measure(&entry->view, &extent);
    uint64_t begin = entry->offset - extent.before;
    return (achar_used_range){entry->member, begin, begin + extent.size};
}

static int by_start(const void *left, const void *right)
{
    const achar_used_range *a = left, *b = right;
    return a->member != b->member ? achar_compare(a->member, b->member)
                                  : achar_compare(a->begin, b->begin);
}

static bool reaches(const achar_used_range *range, const achar_used_range *later)
{
    return range->member == later->member && range->begin <= later->begin &&
           later->begin <= range->end;
}

bool achar_find_used_ranges(achar_used_ranges *ranges, const achar_name_list *name_list,
                            const bool *taken, achar_arena *arena)
{
    achar_used_range *at = achar_arena_array(arena, name_list->count, sizeof *at);
    if (!at)
        return false;
    size_t count = 0, merged = 0;
    for (size_t i = 0; i < name_list->count; i++)
        if (taken[i])
            at[count++] = range_of(name_list->rows[i].entry);
    qsort(at, count, sizeof *at, by_start);
    for (size_t i = 0; i < count; i++) {
        if (merged && reaches(&at[merged - 1], &at[i]))
            at[merged - 1].end = achar_max(at[merged - 1].end, at[i].end);
        else
            at[merged++] = at[i];
    }
    *ranges = (achar_used_ranges){at, merged};
    return true;
}

static int by_reach(const void *wanted, const void *range)
{
    return reaches(range, wanted) ? 0 : by_start(wanted, range);
}

const achar_used_range *achar_used_range_around(const achar_used_ranges *ranges,
                                                const achar_entry *entry)
{
    achar_used_range wanted = range_of(entry);
    const achar_used_range *found =
        ranges->count ? bsearch(&wanted, ranges->at, ranges->count, sizeof wanted, by_reach) : NULL;
    return found && wanted.end <= found->end ? found : NULL;
}
