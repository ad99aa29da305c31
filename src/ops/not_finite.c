#include "ops/not_finite.h"

#include "base/memory.h"
#include "ops/notes.h"
#include "read/element_iter.h"
#include "read/name_list.h"
#include "tensor/finite.h"
#include "tensor/numbers.h"

static bool needs_scan(const achar_row *row)
{
    const achar_dtype *dtype = row->entry->view.dtype;
    return !row->tied_to && achar_numbers_per_element(dtype) && !achar_dtype_is_integral(dtype);
}

static achar_status scan(achar_element_iter *elements, achar_finiteness *worst,
                         achar_progress *progress, achar_error *err)
{
    const achar_dtype *dtype = elements->view.dtype;
    for (*worst = ACHAR_ALL_FINITE;;) {
        size_t count;
        achar_status status = achar_element_iter_next(
            elements, achar_element_iter_batch_count(elements), &count, progress, err);
        if (status != ACHAR_OK || !count)
            return status;
        achar_view batch = {.dtype = dtype,
                            .ndim = 1,
                            .shape = &(uint64_t){count},
                            .strides = &(int64_t){(int64_t)dtype->size}};
        achar_finiteness found =
            achar_scan_finite(&batch, (uintptr_t)elements->batch.data, 0, elements->batch.size);
        *worst = found > *worst ? found : *worst;
    }
}

achar_status achar_find_not_finite(const achar_reader *reader, achar_finding **findings,
                                   size_t *count, achar_progress *progress, achar_error *err)
{
    achar_notes notes = {0};
    achar_notes_add(&notes, reader);
    achar_finiteness allowed =
        achar_notes_say_finite(&notes) ? ACHAR_HAS_INFINITY : ACHAR_ALL_FINITE;

    achar_name_list list = {0};
    achar_status status = achar_name_list_read(&list, reader, err);
    *count = 0;
    if (!(*findings = achar_alloc_array(list.count, sizeof **findings)))
        status = achar_fail_memory(err);
    uint64_t total = 0;
    for (size_t i = 0; status == ACHAR_OK && i < list.count; i++)
        if (needs_scan(&list.rows[i]))
            status = achar_name_list_spend(&list, list.rows[i].entry, &total, err);
    achar_progress_restart(progress, total);

    achar_element_iter elements = {0};
    for (size_t i = 0; status == ACHAR_OK && i < list.count; i++) {
        const achar_entry *entry = list.rows[i].entry;
        achar_finiteness found = ACHAR_ALL_FINITE;
        if (needs_scan(&list.rows[i]) &&
            (status = achar_element_iter_begin(&elements, reader, entry, err)) == ACHAR_OK)
            status = scan(&elements, &found, progress, err);
        if (found > allowed)
            (*findings)[(*count)++] = (achar_finding){
                entry->name, found == ACHAR_HAS_NAN ? "it has a NaN" : "it has an infinity"};
    }
    achar_element_iter_free(&elements);
    achar_name_list_free(&list);
    return status;
}
