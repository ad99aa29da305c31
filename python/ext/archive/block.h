/* The memory that loaded arrays lie in.
 *
 * A region is one mapping, of huge pages or of a file. Blocks are cut from it, and each gives its
 * own pages back when it dies, so that one surviving tensor does not hold on to all the others. */
#ifndef ACHAR_EXT_ARCHIVE_BLOCK_H
#define ACHAR_EXT_ARCHIVE_BLOCK_H

#include "module.h"

#include "base/memory.h"
#include "io/input.h"

#define BLOCK_ALIGNMENT 64

typedef struct Block {
    PyObject ob_base;
    unsigned char *data;
    size_t size;

    /* One of these holds the data. */
    struct Block *region;
    void *allocation;
    achar_pages pages;
    achar_mapping mapping;
} Block;

extern PyType_Spec block_spec;

/* Unfilled memory, in huge pages if it is large. */
Block *block_new(module_state *state, uint64_t size);

/* Takes over `mapping`, even if it fails. */
Block *block_of_mapping(module_state *state, achar_mapping mapping);

/* The range has to lie within `region`. */
Block *block_within(Block *region, uint64_t offset, uint64_t size);

#endif
