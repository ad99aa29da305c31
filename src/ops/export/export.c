#include "ops/export/export.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "tensor/numbers.h"
#include "write/casting.h"

/* Collects a job's tensors, one for each name. */
typedef struct collection {
    achar_tensor *tensors;
    size_t count, capacity;
    achar_map names;
    achar_casting casting;
} collection;

static achar_status add_name(collection *c, const achar_tensor *tensor, const achar_target *target,
                             achar_error *err)
{
    achar_text name = achar_exported_name(tensor);
    achar_tensor *tensors = achar_grow(c->tensors, &c->capacity, c->count + 1, sizeof *tensors);
    if (tensors)
        c->tensors = tensors;
    size_t *earlier = tensors ? achar_map_place(&c->names, name.data, name.size) : NULL;
    if (!earlier)
        return achar_fail_memory(err);
    const char *reason = target->why_unsupported ? target->why_unsupported(tensor) : NULL;
    if (*earlier != ACHAR_NONE || tensor->absent)
        reason = *earlier != ACHAR_NONE ? "another has the same name" : "it has no data";
    if (reason)
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "cannot write the %s tensor '%.*s': %s", tensor->view.dtype->name,
                          (int)achar_min(name.size, 300), name.data, reason);
    *earlier = c->count;
    tensors[c->count++] = *tensor;
    return ACHAR_OK;
}

static achar_status add_tensor(collection *c, achar_tensor tensor,
                               const achar_export_options *options, bool *overflows,
                               achar_error *err)
{
    static const achar_bytes unnamed = {"arr_0", sizeof "arr_0" - 1};
    achar_view_make_plain(&tensor.view);
    tensor.traits = (achar_traits){.kind = tensor.traits.kind};
    const achar_bytes *names = tensor.name_count ? tensor.names : &unnamed;
    bool casts = options->dtype && !tensor.absent &&
                 !achar_names_optimizer_state((achar_text){names->data, names->size});
    achar_status status = casts ? achar_casting_overflows(&c->casting, &tensor, overflows,
                                                          options->write.progress, err)
                                : ACHAR_OK;
    if (status == ACHAR_OK && casts && !*overflows && !achar_casting_apply(&c->casting, &tensor))
        return achar_fail_memory(err);
    size_t count = achar_max(tensor.name_count, 1);
    tensor.name_count = 1;
    for (size_t i = 0; i < count && status == ACHAR_OK; i++) {
        tensor.names = &names[i];
        status = add_name(c, &tensor, options->target, err);
    }
    return status;
}

static achar_status collect(collection *c, const achar_tensor *tensors, size_t count,
                            const achar_export_options *options, achar_error *err)
{
    *c = (collection){.casting.to = options->dtype};
    achar_status status = ACHAR_OK;
    for (size_t i = 0; i < count && status == ACHAR_OK; i++)
        status = add_tensor(c, tensors[i], options,
                            options->overflows ? &options->overflows[i] : &(bool){false}, err);
    return status;
}

static void free_collection(collection *c)
{
    achar_free(c->tensors);
    achar_map_free(&c->names);
    achar_casting_free(&c->casting);
}

achar_status achar_export(const achar_tensor *tensors, size_t count, const char *path,
                          const achar_sink *sink, const achar_export_options *options,
                          achar_error *err)
{
    collection c;
    achar_status status = collect(&c, tensors, count, options, err);
    achar_export_job job = {.tensors = c.tensors, .count = c.count, .options = options};
    if (status == ACHAR_OK)
        status = path ? achar_export_files(&job, path, NULL, 0, err)
                      : options->target->write(&job, sink, err);
    free_collection(&c);
    return status;
}

achar_status achar_export_model(const achar_tensor *tensors, size_t count, const char *folder,
                                achar_model *model, const achar_export_options *options,
                                achar_error *err)
{
    collection c;
    achar_status status = collect(&c, tensors, count, options, err);
    achar_export_job job = {.tensors = c.tensors, .count = c.count, .options = options};
    if (status == ACHAR_OK)
        status = achar_model_folder_write(&job, folder, model, err);
    free_collection(&c);
    return status;
}

achar_status achar_export_target_of(const char *path, const achar_target **target, achar_error *err)
{
    achar_error cause;
    if (achar_target_of(achar_names_folder(path) ? ".safetensors" : path, target, &cause) ==
        ACHAR_OK)
        return ACHAR_OK;
    return achar_fail(err, cause.status, ACHAR_NO_OFFSET,
                      "%.420s; or name a model's folder, with a slash at the end", cause.message);
}
