#include "tensor/table.h"

#include <string.h>

#include "base/error.h"
#include "base/memory.h"

achar_entry *achar_table_add_entry(achar_table *table)
{
    achar_entry *entries =
        achar_grow(table->entries, &table->entry_capacity, table->entry_count + 1, sizeof *entries);
    if (!entries)
        return NULL;
    table->entries = entries;
    return memset(&entries[table->entry_count++], 0, sizeof *entries);
}

achar_member *achar_table_add_member(achar_table *table)
{
    achar_member *members = achar_grow(table->members, &table->member_capacity,
                                       table->member_count + 1, sizeof *members);
    if (!members)
        return NULL;
    table->members = members;
    return memset(&members[table->member_count++], 0, sizeof *members);
}

void achar_table_free(achar_table *table)
{
    achar_free(table->entries);
    achar_free(table->members);
    achar_arena_free(&table->arena);
    *table = (achar_table){0};
}

achar_status achar_entry_make_dense(achar_entry *entry, achar_arena *arena, bool fortran,
                                    const uint8_t *order, achar_error *err)
{
    achar_view *view = &entry->view;
    const char *name = entry->name ? entry->name : "";
    if (view->ndim > ACHAR_MAX_DIMS)
        return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                          "tensor '%s' has %zu dimensions; the limit is %d", name, view->ndim,
                          ACHAR_MAX_DIMS);
    if (order && !achar_is_permutation(order, view->ndim))
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "the order of tensor '%s' does not name each dimension once", name);
    int64_t *strides = achar_arena_array(arena, view->ndim, sizeof *strides);
    if (!strides)
        return achar_fail_memory(err);
    view->strides = strides;
    entry->order = NULL;
    if (!achar_dense_strides(view, order, fortran, strides))
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "the shape of tensor '%s' describes more than 2^63 bytes", name);
    if (!order || achar_view_is_dense(view, fortran))
        return ACHAR_OK;
    (void)achar_dense_strides(view, NULL, fortran, strides);
    entry->order = achar_arena_copy(arena, order, view->ndim);
    return entry->order ? ACHAR_OK : achar_fail_memory(err);
}
