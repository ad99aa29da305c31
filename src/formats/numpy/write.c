#include "formats/numpy/write.h"

#include "base/crc32.h"
#include "base/error.h"
#include "base/utf8.h"
#include "syntax/npy/write.h"
#include "syntax/npz.h"
#include "syntax/zip/write.h"
#include "write/buffered_sink.h"

typedef struct writer {
    achar_buffered_sink out;
    achar_table table;
    achar_buffer name, header;
} writer;

static achar_status put_array(writer *w, const achar_tensor *tensor, achar_error *err)
{
    const achar_view *view = &tensor->view;
    w->name.size = w->header.size = 0;
    achar_buffer_put(&w->name, tensor->names->data, tensor->names->size);
    achar_buffer_put_text(&w->name, ACHAR_MEMBER_SUFFIX);
    achar_npy_put_header(&w->header, view->dtype, view->shape, view->ndim, false);
    achar_member *member = achar_table_add_member(&w->table);
    if (!member || w->name.failed || w->header.failed ||
        !(member->name =
              achar_arena_text(&w->table.arena, (const char *)w->name.data, w->name.size)))
        return achar_fail_memory(err);
    member->header_offset = achar_buffered_sink_position(&w->out);
    member->size = member->stored_size = w->header.size + achar_view_nbytes(view);
    member->flags = ACHAR_ZIP_DESCRIPTOR_FLAG;
    member->crc = achar_crc32(0, w->header.data, w->header.size);
    achar_zip_put_local_header(&w->out.pending, member);
    achar_buffer_put(&w->out.pending, w->header.data, w->header.size);
    achar_status status = achar_buffered_sink_values(&w->out, tensor, &member->crc, err);
    achar_zip_put_descriptor(&w->out.pending, member);
    return status;
}

static achar_status write_sink(const achar_export_job *job, const achar_sink *sink,
                               achar_error *err)
{
    uint64_t total = 0;
    for (size_t i = 0; i < job->count; i++)
        total += achar_view_nbytes(&job->tensors[i].view);
    writer w = {.out = {.sink = sink, .progress = job->options->write.progress}};
    achar_progress_restart(w.out.progress, total);
    achar_status status = ACHAR_OK;
    for (size_t i = 0; i < job->count && status == ACHAR_OK; i++)
        status = put_array(&w, &job->tensors[i], err);
    if (status == ACHAR_OK)
        achar_zip_put_directory(&w.out.pending, w.table.members, w.table.member_count,
                                achar_buffered_sink_position(&w.out));
    achar_table_free(&w.table);
    achar_buffer_free(&w.name);
    achar_buffer_free(&w.header);
    return achar_buffered_sink_finish(&w.out, status, err);
}

const achar_target achar_npz_target = {
    .suffixes = (const char *const[]){".npz", NULL},
    .write = write_sink,
};

bool achar_npz_can_name(const char *key)
{
    size_t size = strlen(key);
    return size + strlen(ACHAR_MEMBER_SUFFIX) <= UINT16_MAX && achar_utf8_is_valid(key, size) &&
           !achar_ends_with(key, ACHAR_MEMBER_SUFFIX);
}
