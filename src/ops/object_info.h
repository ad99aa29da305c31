/* What a file carries besides tensors: plain values, imports and code. Nothing is run to find out.
 */
#ifndef ACHAR_OPS_OBJECT_INFO_H
#define ACHAR_OPS_OBJECT_INFO_H

#include "base/buffer.h"
#include "read/reader.h"

typedef struct achar_plain_value {
    const char *name;
    /* Long texts and lists, and what JSON cannot say, are described in a string. */
    const char *json;
    size_t depth, order;
} achar_plain_value;

/* The three arrays are valid JSON, in the form that docs/format.md gives for the manifest's keys.
 * Text may borrow from the reader. */
typedef struct achar_inventory {
    achar_plain_value *values; /* the outermost first */
    size_t value_count, value_capacity;
    achar_text needs, code, compiled;
    achar_arena arena;
} achar_inventory;

/* The caller frees the inventory, whatever the status. */
achar_status achar_inventory_read(achar_inventory *inventory, const achar_reader *reader,
                                  achar_error *err);

void achar_inventory_free(achar_inventory *inventory);

#endif
