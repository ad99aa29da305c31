/* Finds the byte ranges of a file's members that the selected tensors span. */
#ifndef ACHAR_OPS_CONVERT_USED_RANGES_H
#define ACHAR_OPS_CONVERT_USED_RANGES_H

#include "read/name_list.h"

typedef struct achar_used_range {
    size_t member;
    uint64_t begin, end;
} achar_used_range;

/* Sorted. The spans of tensors that overlap or touch are merged. */
typedef struct achar_used_ranges {
    achar_used_range *at;
    size_t count;
} achar_used_ranges;

/* For the rows that are `taken`. False when memory runs out. */
bool achar_find_used_ranges(achar_used_ranges *ranges, const achar_name_list *name_list,
                            const bool *taken, achar_arena *arena);

/* The range that holds all of the entry, or NULL. */
const achar_used_range *achar_used_range_around(const achar_used_ranges *ranges,
                                                const achar_entry *entry);

#endif
