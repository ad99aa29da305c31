#include "read/element_iter.h"

#include "base/checked.h"
#include "base/error.h"
#include "tensor/numbers.h"

achar_status achar_scan_begin(achar_scan *scan, const achar_reader *reader,
                              const achar_entry *entry, achar_error *err)
{
    achar_status status = achar_entry_check_readable(entry, err);
    if (status != ACHAR_OK)
        return status;
    *scan = (achar_scan){.view = entry->view,
                         .source = achar_member_source(reader, entry->member),
                         .address = entry->offset,
                         .end = achar_view_nbytes(&entry->view),
                         .batch = scan->batch};
    achar_view_make_plain(&scan->view);
    return achar_entry_check_expansion(entry, err);
}

size_t achar_scan_batch_count(const achar_scan *scan)
{
    return achar_max(achar_view_piece_size(&scan->view) / achar_max(scan->view.dtype->size, 1), 1);
}

achar_status achar_scan_next(achar_scan *scan, size_t most, size_t *count, achar_meter *meter,
                             achar_error *err)
{
    uint64_t width = scan->view.dtype->size;
    *count = width ? achar_min(most, (scan->end - scan->position) / width) : 0;
    scan->batch.size = 0;
    if (!*count)
        return ACHAR_OK;
    if (!achar_buffer_extend(&scan->batch, *count * width))
        return achar_fail_memory(err);
    achar_status status = achar_gather(&scan->view, scan->source, scan->address, scan->position,
                                       scan->batch.data, scan->batch.size, err);
    scan->position += scan->batch.size;
    achar_meter_add(meter, scan->batch.size);
    return status == ACHAR_OK ? achar_meter_poll(meter, err) : status;
}

void achar_scan_free(achar_scan *scan)
{
    achar_buffer_free(&scan->batch);
}
