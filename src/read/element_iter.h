/* Going through a tensor's elements in C order, a batch at a time. */
#ifndef ACHAR_READ_ELEMENT_ITER_H
#define ACHAR_READ_ELEMENT_ITER_H

#include "base/buffer.h"
#include "read/reader.h"

/* Start from {0}. One scan serves any number of tensors in turn. */
typedef struct achar_scan {
    achar_view view; /* little-endian, and of plain integers for a quantized tensor */
    const achar_source *source;
    uint64_t address, position, end; /* the last two in bytes of values */
    achar_buffer batch;
} achar_scan;

/* Fails for an entry that cannot be read, or is past the limit on expansion. */
achar_status achar_scan_begin(achar_scan *scan, const achar_reader *reader,
                              const achar_entry *entry, achar_error *err);

/* How many elements make a batch that is efficient to read. */
size_t achar_scan_batch_count(const achar_scan *scan);

/* Replaces `batch` with up to `most` elements, and adds their size to the meter. */
achar_status achar_scan_next(achar_scan *scan, size_t most, size_t *count, achar_meter *meter,
                             achar_error *err);

static inline const unsigned char *achar_scan_element(const achar_scan *scan, size_t index)
{
    return scan->batch.data + index * scan->view.dtype->size;
}

void achar_scan_free(achar_scan *scan);

#endif
