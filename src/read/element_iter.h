/* Iterates over a tensor's elements in C order, a batch at a time. */
#ifndef ACHAR_READ_ELEMENT_ITER_H
#define ACHAR_READ_ELEMENT_ITER_H

#include "base/buffer.h"
#include "read/reader.h"

/* Start from {0}. An iterator may be reused for another tensor. */
typedef struct achar_element_iter {
    achar_view view; /* little-endian, and of plain integers for a quantized tensor */
    const achar_source *source;
    uint64_t address, position, end; /* the last two in bytes of values */
    achar_buffer batch;
} achar_element_iter;

/* Fails for an entry that cannot be read, or is past the limit on expansion. */
achar_status achar_element_iter_begin(achar_element_iter *iter, const achar_reader *reader,
                                      const achar_entry *entry, achar_error *err);

/* How many elements make a batch that is efficient to read. */
size_t achar_element_iter_batch_count(const achar_element_iter *iter);

/* Replaces `batch` with up to `most` elements, and adds their bytes to `progress`. */
achar_status achar_element_iter_next(achar_element_iter *iter, size_t most, size_t *count,
                                     achar_progress *progress, achar_error *err);

static inline const unsigned char *achar_element_iter_at(const achar_element_iter *iter,
                                                         size_t index)
{
    return iter->batch.data + index * iter->view.dtype->size;
}

void achar_element_iter_free(achar_element_iter *iter);

#endif
