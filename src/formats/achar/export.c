/* The two formats that say in a pickle what they hold: here, one dict of tensors. */
#include "base/error.h"
#include "formats/torch/pickle.h"
#include "formats/torch/write.h"
#include "syntax/pickle/write.h"
#include "tensor/ties.h"
#include "write/export_job.h"

static bool add_pair(achar_pickle *pickle, const achar_tensor *tensor, achar_value *value)
{
    achar_value *pair[] = {achar_value_new_str(pickle, achar_exported_name(tensor)), value};
    return achar_values_add(pickle, &pickle->root->items, pair, 2);
}

static achar_status pickle_indexes(const achar_export_job *job, achar_buffer *out, achar_error *err)
{
    achar_pickle pickle = {.protocol = 5};
    bool ok = (pickle.root = achar_value_new(&pickle, ACHAR_VALUE_DICT));
    for (size_t i = 0; ok && i < job->count; i++) {
        achar_value *id = achar_value_new(&pickle, ACHAR_VALUE_PERSISTENT);
        ok = id && (id->persistent_id = achar_value_new_int(&pickle, (int64_t)i)) &&
             add_pair(&pickle, &job->tensors[i], id);
    }
    achar_status status =
        ok ? achar_pickle_write(&pickle, pickle.root, out, err) : achar_fail_memory(err);
    achar_pickle_free(&pickle);
    return status;
}

achar_status achar_export_archive(const achar_export_job *job, const achar_sink *sink,
                                  const char *path, achar_error *err)
{
    const achar_export_options *options = job->options;
    achar_buffer pickle = {0}, extra = {0};
    achar_buffer_printf(&extra, "{\"versions\":{\"achar\":\"%s\"},\"needs\":[]", achar_version());
    if (options->metadata.data) {
        achar_buffer_put_text(&extra, ",\"metadata\":");
        achar_buffer_put(&extra, options->metadata.data, options->metadata.size);
    }
    achar_buffer_put_byte(&extra, '}');
    achar_status status = extra.failed ? achar_fail_memory(err) : pickle_indexes(job, &pickle, err);

    achar_contents contents = {.tensors = job->tensors,
                               .tensor_count = job->count,
                               .pickle = {pickle.data, pickle.size},
                               .extra_json = {extra.data, extra.size}};
    achar_plan *plan = NULL;
    if (status == ACHAR_OK)
        status = achar_plan_new(&plan, &contents, err);
    if (status == ACHAR_OK)
        status = sink ? achar_plan_write_sink(plan, sink, &options->write, err)
                      : achar_plan_write_path(plan, path, &options->write, err);
    achar_plan_free(plan);
    achar_buffer_free(&pickle);
    achar_buffer_free(&extra);
    return status;
}

/* Gives each tensor a contiguous storage, which those that are tied share. */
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
        ok = key != ACHAR_NONE &&
             add_pair(pickle, tensor, achar_torch_make_tensor(&maker, id, view));
    }
    achar_ties_free(&ties);
    return ok;
}

achar_status achar_export_torch(const achar_export_job *job, const achar_sink *sink,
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
        status = achar_torch_write(&contents, sink, job->options->write.meter, err);
    achar_buffer_free(&bytes);
    achar_free(storages);
    return status;
}
