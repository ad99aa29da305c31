/* Allocates or maps the memory for a read, and fills it. */
#ifndef ACHAR_EXT_ARCHIVE_SLOTS_H
#define ACHAR_EXT_ARCHIVE_SLOTS_H

#include "block.h"
#include "reader_type.h"

/* One piece of memory: a member's data as it is stored, or one tensor's values rearranged. */
typedef struct slot {
    size_t member;
    uint64_t size;
    uint64_t alignment; /* required of the data's offset, if it is to be mapped */

    /* If not NULL, this entry's values are gathered into the layout `strides`. */
    const achar_entry *gathered;
    const int64_t *strides;

    PyObject *owner;     /* a Block, unless the caller brought memory of its own */
    unsigned char *data; /* if NULL although `owner` is set, the member is only checked */
    bool mapped;
} slot;

/* Whether the entry's values in C order are exactly its member's data, and need no gathering. */
bool is_whole_member(const achar_table *table, const achar_entry *entry);

/* Gives blocks in a copy-on-write map of the file to the slots that can have one. */
int slots_map(Reader *reader, slot *slots, size_t count);

/* Gives blocks in huge pages to the large slots without an owner, if that is worth it. */
int slots_pool(Reader *reader, slot *slots, size_t count);

/* Gives a block to each slot that is still without an owner, and reads all that are not mapped. */
int slots_fill(Reader *reader, slot *slots, size_t count, PyObject *report);

/* Releases the owners, and the array. Accepts NULL. */
void slots_free(slot *slots, size_t count);

#endif
