/* Maps the memory for a read or takes it from NumPy or torch, and fills it. */
#ifndef ACHAR_EXT_ARCHIVE_SLOTS_H
#define ACHAR_EXT_ARCHIVE_SLOTS_H

#include "reader_type.h"

#include "base/memory.h"

/* One piece of memory: a member's data as it is stored, or one tensor's values rearranged. */
typedef struct slot {
    size_t member;
    uint64_t size;
    uint64_t alignment; /* required of the data's offset, if it is to be mapped */

    /* If not NULL, this entry's values are gathered into the layout `strides`. */
    const achar_entry *gathered;
    const int64_t *strides;

    PyObject *owner;     /* an array, a tensor or a Mapped; None if the caller keeps it alive */
    unsigned char *data; /* if NULL, the member is only checked */
    bool mapped;
} slot;

/* Whether the entry's values in C order are exactly its member's data, and need no gathering. */
bool is_whole_member(const achar_table *table, const achar_entry *entry);

/* Gives ranges of a copy-on-write map of the file to the slots that can have one. */
int slots_map(Reader *reader, slot *slots, size_t count);

/* Takes over `array`, a new dense array or CPU tensor, as the slot's memory. It is NULL if making
 * it has raised. */
int slot_adopt(Reader *reader, slot *to, PyObject *array);

/* Reads all the slots that are not mapped. */
int slots_fill(Reader *reader, slot *slots, size_t count, PyObject *report);

/* Releases the owners, and the array. Accepts NULL. */
void slots_free(slot *slots, size_t count);

#endif
