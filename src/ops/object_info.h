/* Lists a file's plain values, imports and code, without running anything. */
#ifndef ACHAR_OPS_OBJECT_INFO_H
#define ACHAR_OPS_OBJECT_INFO_H

#include "base/buffer.h"
#include "read/reader.h"

typedef struct achar_plain_value {
    const char *name;
    /* A long text or list, or a value that JSON lacks, is summarized in a string. */
    const char *json;
    size_t depth, order;
} achar_plain_value;

/* The three arrays are valid JSON, in the form that docs/internals/format.md gives for the
 * manifest's keys. Text may borrow from the reader. */
typedef struct achar_object_info {
    achar_plain_value *values; /* the outermost first */
    size_t value_count, value_capacity;
    achar_text needs, code, compiled;
    achar_arena arena;
} achar_object_info;

/* The caller frees the object_info, whatever the status. */
achar_status achar_object_info_read(achar_object_info *object_info, const achar_reader *reader,
                                    achar_error *err);

void achar_object_info_free(achar_object_info *object_info);

#endif
