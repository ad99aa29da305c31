#include "ops/not_finite.h"

#include <math.h>

#include "base/checked.h"
#include "base/memory.h"
#include "ops/saved_object.h"
#include "read/element_iter.h"
#include "read/name_list.h"
#include "tensor/finite.h"
#include "tensor/numbers.h"

enum {
    RUN = 1024
};

/* Like NumPy, this takes a file's long double for the machine's own. */
static size_t long_doubles_in(const achar_dtype *dtype)
{
    achar_text name = achar_text_over(dtype->name);
    size_t parts = achar_text_starts(name, "float")     ? 1
                   : achar_text_starts(name, "complex") ? 2
                                                        : 0;
    bool is_native = dtype->type == ACHAR_OTHER && !dtype->big_endian &&
                     dtype->size == parts * sizeof(long double);
    return is_native ? parts : 0;
}

static bool is_readable(const achar_dtype *dtype)
{
    return long_doubles_in(dtype) ||
           (achar_numbers_per_element(dtype) && !achar_dtype_is_integral(dtype));
}

static bool may_hold_floats(const achar_dtype *dtype)
{
    achar_text name = achar_text_over(dtype->name);
    return dtype->type >= ACHAR_NAMED_TYPES &&
           (achar_text_starts(name, "void") || achar_text_starts(name, "object") ||
            achar_text_starts(name, "float") || achar_text_starts(name, "complex"));
}

/* Writes numbers that are finite, infinite or NaN just where the elements' are. */
static size_t read_run(const achar_element_iter *elements, size_t start, size_t count, double *out)
{
    const unsigned char *bytes = achar_element_iter_at(elements, start);
    size_t parts = long_doubles_in(elements->view.dtype);
    if (!parts) {
        achar_to_doubles(elements->view.dtype, bytes, count, out);
        return achar_numbers_per_element(elements->view.dtype);
    }
    for (size_t i = 0; i < count * parts; i++) {
        long double number;
        memcpy(&number, bytes + i * sizeof number, sizeof number);
        out[i] = isfinite(number) ? 0 : (double)number;
    }
    return parts;
}

static void count_batch(const achar_element_iter *elements, size_t count, achar_scanned *tensor)
{
    const achar_dtype *dtype = elements->view.dtype;
    achar_view batch = {.dtype = dtype,
                        .ndim = 1,
                        .shape = &(uint64_t){count},
                        .strides = &(int64_t){(int64_t)dtype->size}};
    if (!long_doubles_in(dtype) && achar_scan_finite(&batch, (uintptr_t)elements->batch.data, 0,
                                                     elements->batch.size) == ACHAR_ALL_FINITE)
        return;
    double numbers[2 * RUN];
    for (size_t done = 0; done < count; done += RUN) {
        size_t run = achar_min(RUN, count - done), parts = read_run(elements, done, run, numbers);
        for (const double *x = numbers; x < numbers + run * parts; x += parts) {
            bool is_nan = isnan(x[0]) || isnan(x[parts - 1]);
            tensor->nans += is_nan;
            tensor->infinities += !is_nan && (isinf(x[0]) || isinf(x[parts - 1]));
        }
    }
}

static achar_status scan(achar_element_iter *elements, const achar_reader *reader,
                         achar_scanned *tensor, achar_progress *progress, achar_error *err)
{
    achar_status status = achar_element_iter_begin(elements, reader, tensor->entry, err);
    for (size_t count = 1; status == ACHAR_OK && count;) {
        status = achar_element_iter_next(elements, achar_element_iter_batch_count(elements), &count,
                                         progress, err);
        if (status == ACHAR_OK)
            count_batch(elements, count, tensor);
    }
    return status;
}

achar_status achar_count_not_finite(const achar_reader *reader, achar_scanned **tensors,
                                    size_t *count, achar_progress *progress, achar_error *err)
{
    achar_name_list list = {0};
    achar_status status = achar_name_list_read(&list, reader, err);
    *count = 0;
    if (!(*tensors = achar_alloc_array(list.count, sizeof **tensors)))
        status = achar_fail_memory(err);
    uint64_t total = 0;
    for (size_t i = 0; status == ACHAR_OK && i < list.count; i++) {
        const achar_entry *entry = list.rows[i].entry;
        bool is_read = is_readable(entry->view.dtype);
        if (list.rows[i].tied_to || achar_entry_is_absent(entry) ||
            !(is_read || may_hold_floats(entry->view.dtype)))
            continue;
        (*tensors)[(*count)++] = (achar_scanned){.entry = entry, .is_opaque = !is_read};
        if (is_read)
            status = achar_name_list_spend(&list, entry, &total, err);
    }
    achar_progress_restart(progress, total);

    achar_element_iter elements = {0};
    for (size_t i = 0; status == ACHAR_OK && i < *count; i++)
        if (!(*tensors)[i].is_opaque)
            status = scan(&elements, reader, &(*tensors)[i], progress, err);
    achar_element_iter_free(&elements);
    achar_name_list_free(&list);
    return status;
}
