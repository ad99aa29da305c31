/* Writes safetensors files. read.c describes the layout. */
#include <inttypes.h>

#include "base/cursor.h"
#include "base/error.h"
#include "formats/safetensors/export.h"
#include "syntax/json/read.h"
#include "syntax/json/write.h"
#include "syntax/limits.h"
#include "write/buffered_sink.h"

enum {
    LENGTH_SIZE = 8,
    WIDEST = 8,
};

/* The format has no padding, so only putting wider types first keeps every tensor aligned. */
static uint64_t alignment_of(const achar_tensor *tensor)
{
    uint64_t size = tensor->view.dtype->size;
    return size & -size;
}

/* safetensors allows only string values, so any other value is stored as its JSON text. */
static void put_metadata(achar_buffer *out, achar_text metadata)
{
    achar_arena arena = {0};
    achar_json_begin(out, "__metadata__", '{');
    /* transformers refuses a file without this key. */
    if (!metadata.data || !achar_json_find(metadata, "format").data)
        achar_json_add_text(out, "format", "pt");
    achar_json json = achar_json_over(metadata.data ? metadata : (achar_text){"{}", 2}, &arena);
    achar_text key;
    for (achar_json_object(&json); achar_json_key(&json, &key);) {
        achar_text value = achar_json_peek(&json) == ACHAR_JSON_STRING ? achar_json_string(&json)
                                                                       : achar_json_skip(&json);
        achar_json_add_key(out, key);
        achar_json_put_string(out, value.data, value.size);
    }
    achar_json_end(out, "}");
    out->failed |= json.status != ACHAR_OK;
    achar_arena_free(&arena);
}

static void put_entry(achar_buffer *out, const achar_tensor *tensor, uint64_t *offset)
{
    const achar_view *view = &tensor->view;
    uint64_t shape[ACHAR_MAX_DIMS], begin = *offset;
    for (size_t i = 0; i < view->ndim; i++)
        shape[i] = view->shape[i] * (i + 1 == view->ndim ? view->dtype->per_element : 1);
    *offset += achar_view_nbytes(view);
    achar_json_add_key(out, achar_exported_name(tensor));
    achar_json_begin(out, NULL, '{');
    achar_json_add_text(out, "dtype", view->dtype->safetensors);
    achar_json_add_unsigned_array(out, "shape", shape, view->ndim);
    achar_json_add_unsigned_array(out, "data_offsets", (uint64_t[]){begin, *offset}, 2);
    achar_json_end(out, "}");
}

static achar_status put_header(achar_buffer *out, const achar_export_job *job, achar_error *err)
{
    uint64_t offsets[WIDEST + 1] = {0}, total = 0; /* of the next tensor of each alignment */
    for (size_t i = 0; i < job->count; i++) {
        uint64_t size = achar_view_nbytes(&job->tensors[i].view);
        for (uint64_t later = alignment_of(&job->tensors[i]) / 2; later; later /= 2)
            offsets[later] += size;
        total += size;
    }
    achar_progress_restart(job->options->write.progress, total);

    achar_buffer_fill(out, 0, LENGTH_SIZE);
    achar_json_begin(out, NULL, '{');
    put_metadata(out, job->options->metadata);
    for (size_t i = 0; i < job->count; i++)
        put_entry(out, &job->tensors[i], &offsets[alignment_of(&job->tensors[i])]);
    achar_json_end(out, "}");
    achar_buffer_fill(out, ' ', -out->size % WIDEST);
    if (out->failed)
        return achar_fail_memory(err);
    if (out->size - LENGTH_SIZE > ACHAR_LIMIT_SAFETENSORS_HEADER)
        return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                          "the safetensors header would pass the limit of %" PRIu64 " bytes",
                          ACHAR_LIMIT_SAFETENSORS_HEADER);
    achar_store_le(out->data, out->size - LENGTH_SIZE, LENGTH_SIZE);
    return ACHAR_OK;
}

static achar_status write_sink(const achar_export_job *job, const achar_sink *sink,
                               achar_error *err)
{
    achar_buffered_sink buffered = {.sink = sink, .progress = job->options->write.progress};
    achar_status status = put_header(&buffered.pending, job, err);
    for (uint64_t alignment = WIDEST; alignment; alignment /= 2)
        for (size_t i = 0; i < job->count && status == ACHAR_OK; i++)
            if (alignment_of(&job->tensors[i]) == alignment)
                status = achar_buffered_sink_values(&buffered, &job->tensors[i], NULL, err);
    return achar_buffered_sink_finish(&buffered, status, err);
}

static const char *why_unsupported(const achar_tensor *tensor)
{
    const achar_view *view = &tensor->view;
    if (!view->dtype->safetensors || (view->dtype->per_element > 1 && !view->ndim))
        return "safetensors has no such type; .npz has";
    return achar_text_is(achar_exported_name(tensor), "__metadata__")
               ? "safetensors reserves that name"
               : NULL;
}

const achar_target achar_safetensors_target = {
    .suffixes = (const char *const[]){".safetensors", NULL},
    .stores_metadata = true,
    .why_unsupported = why_unsupported,
    .write = write_sink,
};
