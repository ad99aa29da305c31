/* Finds the tensors of a file that have a NaN or an infinity. */
#ifndef ACHAR_OPS_NOT_FINITE_H
#define ACHAR_OPS_NOT_FINITE_H

#include "read/reader.h"

/* A complex element is a NaN if either part is, and otherwise infinite if either part is. */
typedef struct achar_scanned {
    const achar_entry *entry;
    bool is_opaque; /* its type may hold floats that cannot be read here, as a record's does */
    uint64_t nans, infinities;
} achar_scanned;

/* Gives an item for each tensor that is not known by its type to be finite, and reads each once
 * however many names it has. The items borrow from the reader, and the caller frees them with
 * achar_free, whatever the status. */
achar_status achar_count_not_finite(const achar_reader *reader, achar_scanned **tensors,
                                    size_t *count, achar_progress *progress, achar_error *err);

#endif
