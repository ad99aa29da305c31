/* Exports tensors as an achar archive whose pickle is one dict of them. */
#include "base/error.h"
#include "formats/achar/writer.h"
#include "syntax/json/write.h"
#include "syntax/pickle/write.h"

static achar_status pickle_indexes(const achar_export_job *job, achar_buffer *out, achar_error *err)
{
    achar_pickle pickle = {.protocol = 5};
    bool ok = (pickle.root = achar_value_new(&pickle, ACHAR_VALUE_DICT));
    for (size_t i = 0; ok && i < job->count; i++) {
        achar_value *id = achar_value_new(&pickle, ACHAR_VALUE_PERSISTENT);
        ok = id && (id->persistent_id = achar_value_new_int(&pickle, (int64_t)i)) &&
             achar_pickle_add_item(&pickle, achar_exported_name(&job->tensors[i]), id);
    }
    achar_status status =
        ok ? achar_pickle_write(&pickle, pickle.root, out, err) : achar_fail_memory(err);
    achar_pickle_free(&pickle);
    return status;
}

/* Writes to the sink if there is one, and otherwise to the path. */
static achar_status export_to(const achar_export_job *job, const achar_sink *sink, const char *path,
                              achar_error *err)
{
    const achar_export_options *options = job->options;
    achar_buffer pickle = {0}, extra = {0};
    achar_json_begin(&extra, NULL, '{');
    achar_json_begin(&extra, "versions", '{');
    achar_json_add_text(&extra, "achar", achar_version());
    achar_json_end(&extra, "}");
    achar_json_add_text_array(&extra, "needs", NULL, 0);
    if (options->metadata.data)
        achar_json_add_raw(&extra, "metadata", options->metadata);
    achar_json_end(&extra, "}");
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

static achar_status write_sink(const achar_export_job *job, const achar_sink *sink,
                               achar_error *err)
{
    return export_to(job, sink, NULL, err);
}

static achar_status write_path(const achar_export_job *job, const char *path, achar_error *err)
{
    return export_to(job, NULL, path, err);
}

const achar_target achar_own_target = {
    .suffixes = (const char *const[]){".npz", NULL},
    .compresses = true,
    .stores_metadata = true,
    .stores_ties = true,
    .write = write_sink,
    .write_path = write_path,
};
