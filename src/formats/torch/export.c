/* Writes tensors alone as a torch file, whose pickle is a state_dict. */
#include "base/error.h"
#include "base/memory.h"
#include "formats/torch/write.h"
#include "read/torch/pickle.h"
#include "syntax/pickle/write.h"
#include "tensor/ties.h"

/* Gives each tensor a contiguous storage. Tied tensors share one. */
static bool make_state_dict(const achar_export_job *job, achar_pickle *pickle,
                            achar_tensor *storages)
{
    achar_torch_maker maker = {.pickle = pickle};
    achar_ties ties = {0};
    bool ok = (pickle->root = achar_value_new(pickle, ACHAR_VALUE_DICT));
    for (size_t i = 0; ok && i < job->count; i++) {
        const achar_tensor *tensor = &job->tensors[i];
        size_t key = achar_ties_first(&ties, &tensor->view, tensor->source, tensor->address, i);
        storages[i] = *tensor;
        storages[i].absent = key != i;
        const achar_view *view = &tensor->view;
        achar_value *id = achar_torch_make_storage_id(
            &maker, key, view->dtype, achar_view_nbytes(view), achar_text_over("cpu"));
        ok = key != ACHAR_NONE && achar_pickle_add_item(pickle, achar_exported_name(tensor),
                                                        achar_torch_make_tensor(&maker, id, view));
    }
    achar_ties_free(&ties);
    return ok;
}

static achar_status write_sink(const achar_export_job *job, const achar_sink *sink,
                               achar_error *err)
{
    achar_pickle pickle = {0};
    achar_buffer bytes = {0};
    achar_tensor *storages = achar_alloc_array(job->count, sizeof *storages);
    achar_status status = storages && make_state_dict(job, &pickle, storages)
                              ? achar_pickle_write(&pickle, pickle.root, &bytes, err)
                              : achar_fail_memory(err);
    achar_pickle_free(&pickle);
    achar_torch_contents contents = {
        .pickle = {bytes.data, bytes.size}, .storages = storages, .storage_count = job->count};
    if (status == ACHAR_OK)
        status = achar_torch_write(&contents, sink, job->options->write.progress, err);
    achar_buffer_free(&bytes);
    achar_free(storages);
    return status;
}

static const char *why_unsupported(const achar_tensor *tensor)
{
    return achar_torch_has_dtype(tensor->view.dtype) ? NULL : "torch has no such type; .npz has";
}

const achar_target achar_torch_target = {
    .suffixes = (const char *const[]){".pt", ".pth", ".bin", ".ckpt", NULL},
    .stores_ties = true,
    .why_unsupported = why_unsupported,
    .write = write_sink,
};
