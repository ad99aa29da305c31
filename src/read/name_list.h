/* A file's tensors as people count them: one row for each name. */
#ifndef ACHAR_READ_NAME_LIST_H
#define ACHAR_READ_NAME_LIST_H

#include "read/reader.h"

typedef struct achar_row {
    const char *name;
    /* The name as it was before one of our archives escaped it, which is how others spell it. */
    const char *key;
    const achar_entry *entry;
    const struct achar_row *tied_to; /* the first row with the very same view, or NULL */
} achar_row;

/* Borrows from the reader. The rows of one entry are adjacent. Sums stop at UINT64_MAX. */
typedef struct achar_name_list {
    const achar_reader *reader;
    achar_row *rows;
    size_t count, tied_count;
    uint64_t elements, nbytes; /* of the rows that are tied to no other */
    uint64_t held;             /* the bytes of all members, once inflated */
    achar_arena arena;
} achar_name_list;

/* The caller frees the name_list, whatever the status. */
achar_status achar_name_list_read(achar_name_list *name_list, const achar_reader *reader,
                                  achar_error *err);

void achar_name_list_free(achar_name_list *name_list);

/* For reading out many tensors: adds this one to `*total`, which starts from 0. Fails with
 * ACHAR_E_LIMIT if it, or the total, is far more than the file holds. */
achar_status achar_name_list_spend(const achar_name_list *name_list, const achar_entry *entry,
                                   uint64_t *total, achar_error *err);
achar_status achar_name_list_spend_bytes(const achar_name_list *name_list, uint64_t size,
                                         uint64_t *total, achar_error *err);

uint64_t achar_view_elements(const achar_view *view);

/* The key that a name in one of our archives stands for, or NULL when memory runs out. A name stays
 * escaped if nothing else could spell it. */
const char *achar_unescape_name(const char *name, achar_arena *arena);

#endif
