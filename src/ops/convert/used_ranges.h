/* Which bytes of a file's members some of its tensors lie in. */
#ifndef ACHAR_OPS_CONVERT_USED_RANGES_H
#define ACHAR_OPS_CONVERT_USED_RANGES_H

#include "read/name_list.h"

typedef struct achar_used_range {
    size_t member;
    uint64_t begin, end;
} achar_used_range;

/* Sorted. Tensors that overlap or touch have one range together. */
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
