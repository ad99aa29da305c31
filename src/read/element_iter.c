#include "read/element_iter.h"

#include "base/checked.h"
#include "base/error.h"
#include "tensor/numbers.h"

achar_status achar_element_iter_begin(achar_element_iter *iter, const achar_reader *reader,
                                      const achar_entry *entry, achar_error *err)
{
    achar_status status = achar_entry_check_readable(entry, err);
    if (status != ACHAR_OK)
        return status;
    *iter = (achar_element_iter){.view = entry->view,
                                 .source = achar_member_source(reader, entry->member),
                                 .address = entry->offset,
                                 .end = achar_view_nbytes(&entry->view),
                                 .batch = iter->batch};
    achar_view_make_plain(&iter->view);
    return achar_entry_check_expansion(entry, err);
}

size_t achar_element_iter_batch_count(const achar_element_iter *iter)
{
    return achar_max(achar_view_piece_size(&iter->view) / achar_max(iter->view.dtype->size, 1), 1);
}

achar_status achar_element_iter_next(achar_element_iter *iter, size_t most, size_t *count,
                                     achar_progress *progress, achar_error *err)
{
    uint64_t width = iter->view.dtype->size;
    *count = width ? achar_min(most, (iter->end - iter->position) / width) : 0;
    iter->batch.size = 0;
    if (!*count)
        return ACHAR_OK;
    if (!achar_buffer_extend(&iter->batch, *count * width))
        return achar_fail_memory(err);
    achar_status status = achar_gather(&iter->view, iter->source, iter->address, iter->position,
                                       iter->batch.data, iter->batch.size, err);
    iter->position += iter->batch.size;
    achar_progress_add(progress, iter->batch.size);
    return status == ACHAR_OK ? achar_progress_poll(progress, err) : status;
}

void achar_element_iter_free(achar_element_iter *iter)
{
    achar_buffer_free(&iter->batch);
}
