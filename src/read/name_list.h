/* Lists a file's tensors with one row for each name, aliases included. */
#ifndef ACHAR_READ_NAME_LIST_H
#define ACHAR_READ_NAME_LIST_H

#include "read/reader.h"
#include "tensor/names.h"

typedef struct achar_row {
    const char *name;
    const char *key; /* the unescaped name, which is comparable across formats */
    const achar_entry *entry;
    const struct achar_row *tied_to; /* the first row with an identical view, or NULL */
} achar_row;

static inline const achar_row *achar_first_row(const achar_row *row)
{
    return row->tied_to ? row->tied_to : row;
}

/* Borrows from the reader. The rows of one entry are adjacent. Sums saturate at UINT64_MAX. */
typedef struct achar_name_list {
    const achar_reader *reader;
    achar_row *rows;
    size_t count, tied_count;
    uint64_t elements, nbytes; /* totals, counting tied rows once */
    uint64_t held;             /* the uncompressed size of all members */
    achar_arena arena;
} achar_name_list;

/* The caller frees the list, whatever the status. */
achar_status achar_name_list_read(achar_name_list *list, const achar_reader *reader,
                                  achar_error *err);

void achar_name_list_free(achar_name_list *list);

/* Adds a tensor to the list's `elements` and `nbytes`. */
void achar_name_list_count(achar_name_list *list, const achar_view *view);

/* Adds a tensor's size to `*total`, the bytes read out so far. Fails with ACHAR_E_LIMIT if the
 * tensor, or the total, is far larger than the file's data, as broadcast views can be. */
achar_status achar_name_list_spend(const achar_name_list *list, const achar_entry *entry,
                                   uint64_t *total, achar_error *err);
achar_status achar_name_list_spend_bytes(const achar_name_list *list, uint64_t size,
                                         uint64_t *total, achar_error *err);

uint64_t achar_view_elements(const achar_view *view);

#endif
