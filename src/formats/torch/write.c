#include "formats/torch/write.h"

#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "syntax/zip/write.h"
#include "write/buffered_sink.h"

#define FOLDER "archive/"

typedef struct writer {
    achar_buffered_sink buffered;
    achar_table table;
} writer;

static achar_status put_record(writer *w, const char *name, const achar_tensor *data,
                               achar_error *err)
{
    achar_member *member = achar_table_add_member(&w->table);
    if (!member || !(member->name = achar_arena_text(&w->table.arena, name, strlen(name))))
        return achar_fail_memory(err);
    member->header_offset = achar_buffered_sink_position(&w->buffered);
    member->size = member->stored_size = achar_view_nbytes(&data->view);
    member->flags = member->size ? ACHAR_ZIP_DESCRIPTOR_FLAG : 0;
    achar_zip_put_local_header(&w->buffered.pending, member);
    achar_status status = achar_buffered_sink_values(&w->buffered, data, &member->crc, err);
    if (member->size)
        achar_zip_put_descriptor(&w->buffered.pending, member);
    return status;
}

static achar_status put_bytes(writer *w, const char *name, const void *bytes, uint64_t size,
                              achar_error *err)
{
    achar_tensor data = {.view = {.dtype = achar_dtype_of(ACHAR_UINT8),
                                  .ndim = 1,
                                  .shape = &size,
                                  .strides = &(int64_t){1}},
                         .address = (uintptr_t)bytes};
    return put_record(w, name, &data, err);
}

achar_status achar_torch_write(const achar_torch_contents *contents, const achar_sink *sink,
                               achar_progress *progress, achar_error *err)
{
    static const char version[] = "3\n";
    const char *order = contents->big_endian ? "big" : "little";
    uint64_t total = contents->pickle.size + strlen(order) + strlen(version);
    for (size_t i = 0; i < contents->storage_count; i++)
        total += contents->storages[i].absent ? 0 : achar_view_nbytes(&contents->storages[i].view);
    achar_progress_restart(progress, total);

    writer w = {.buffered = {.sink = sink, .progress = progress}};
    achar_status status =
        put_bytes(&w, FOLDER "data.pkl", contents->pickle.data, contents->pickle.size, err);
    if (status == ACHAR_OK)
        status = put_bytes(&w, FOLDER "byteorder", order, strlen(order), err);
    for (size_t i = 0; i < contents->storage_count && status == ACHAR_OK; i++) {
        char name[48];
        (void)snprintf(name, sizeof name, FOLDER "data/%zu", i);
        if (!contents->storages[i].absent)
            status = put_record(&w, name, &contents->storages[i], err);
    }
    if (status == ACHAR_OK)
        status = put_bytes(&w, FOLDER "version", version, strlen(version), err);
    if (status == ACHAR_OK)
        achar_zip_put_directory(&w.buffered.pending, w.table.members, w.table.member_count,
                                achar_buffered_sink_position(&w.buffered));
    achar_table_free(&w.table);
    return achar_buffered_sink_finish(&w.buffered, status, err);
}
