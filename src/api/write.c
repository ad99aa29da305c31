/* Implements the writing functions of achar.h. */
#include "api/progress.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/utf8.h"
#include "formats/achar/constants.h"
#include "formats/achar/writer.h"
#include "ops/export/config.h"
#include "ops/export/export.h"
#include "syntax/json/read.h"
#include "tensor/names.h"

struct achar_writer {
    achar_tensor *tensors;
    size_t count, capacity;
    achar_map names;
    achar_buffer metadata;
    achar_listener listener;
    achar_arena arena;
};

achar_status achar_writer_new(achar_writer **writer, achar_error *err)
{
    *writer = achar_alloc_array(1, sizeof **writer);
    return *writer ? ACHAR_OK : achar_fail_memory(err);
}

void achar_writer_free(achar_writer *writer)
{
    if (!writer)
        return;
    achar_free(writer->tensors);
    achar_map_free(&writer->names);
    achar_buffer_free(&writer->metadata);
    achar_arena_free(&writer->arena);
    achar_free(writer);
}

static achar_status parse_dtype(const achar_dtype **dtype, const char *text, achar_arena *arena,
                                achar_error *err)
{
    if (!text)
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET, "the tensor's type is NULL");
    if ((*dtype = achar_dtype_named(text, strlen(text))))
        return ACHAR_OK;
    achar_status status = achar_dtype_from_descr(dtype, arena, text, strlen(text), NULL, err);
    if (status == ACHAR_E_MEMORY || (status == ACHAR_OK && (*dtype)->type != ACHAR_OBJECT))
        return status;
    return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET, "\"%s\" is not a tensor's type",
                      text);
}

achar_status achar_writer_add_strided(achar_writer *writer, const char *name, const char *dtype,
                                      const uint64_t *shape, const int64_t *strides, size_t ndim,
                                      const void *data, achar_error *err)
{
    if (achar_map_get(&writer->names, name, strlen(name)) != ACHAR_NONE)
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "a tensor named '%s' was added before", name);
    achar_arena *arena = &writer->arena;
    int64_t dense[ACHAR_MAX_DIMS];
    achar_view view = {.ndim = ndim, .shape = shape, .strides = strides ? strides : dense};
    achar_status status = parse_dtype(&view.dtype, dtype, arena, err);
    if (status != ACHAR_OK)
        return status;
    achar_extent extent;
    if (ndim > ACHAR_MAX_DIMS || !achar_dense_strides(&view, NULL, false, dense) ||
        !achar_view_measure(&view, &extent))
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "tensor '%s' has more than %d dimensions or 2^63 bytes", name,
                          ACHAR_MAX_DIMS);
    if (!data && extent.nbytes)
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET, "tensor '%s' has no data", name);
    view.shape = achar_arena_copy(arena, shape, ndim * sizeof *shape);
    view.strides = achar_arena_copy(arena, view.strides, ndim * sizeof *strides);
    achar_bytes text = {achar_arena_text(arena, name, strlen(name)), strlen(name)};
    const achar_bytes *names = achar_arena_copy(arena, &text, sizeof text);
    achar_tensor *tensors =
        achar_grow(writer->tensors, &writer->capacity, writer->count + 1, sizeof *tensors);
    if (tensors)
        writer->tensors = tensors;
    bool copied = view.shape && view.strides && text.data && names && tensors;
    size_t *index = copied ? achar_map_place(&writer->names, text.data, text.size) : NULL;
    if (!index)
        return achar_fail_memory(err);
    *index = writer->count++;
    tensors[*index] =
        (achar_tensor){.names = names, .name_count = 1, .view = view, .address = (uintptr_t)data};
    return ACHAR_OK;
}

achar_status achar_writer_add(achar_writer *writer, const char *name, const char *dtype,
                              const uint64_t *shape, size_t ndim, const void *data,
                              achar_error *err)
{
    return achar_writer_add_strided(writer, name, dtype, shape, NULL, ndim, data, err);
}

void achar_writer_set_progress(achar_writer *writer, achar_progress_callback progress,
                               void *context)
{
    writer->listener = (achar_listener){.callback = progress, .context = context};
}

achar_status achar_writer_set_metadata(achar_writer *writer, const char *json, achar_error *err)
{
    achar_status status = achar_check_json_object(achar_text_over(json), "the metadata", err);
    if (status != ACHAR_OK)
        return status;
    achar_buffer copy = {0};
    achar_buffer_put_text(&copy, json);
    if (!achar_buffer_text(&copy)) {
        achar_buffer_free(&copy);
        return achar_fail_memory(err);
    }
    achar_buffer_free(&writer->metadata);
    writer->metadata = copy;
    return ACHAR_OK;
}

/* Refuses a name that the plan has shortened or given a suffix, since it could not be found. */
static achar_status check_planned_names(const achar_writer *writer, const achar_plan *plan,
                                        achar_error *err)
{
    achar_buffer escaped = {0};
    achar_status status = ACHAR_OK;
    for (size_t i = 0; i < writer->count && status == ACHAR_OK; i++) {
        achar_text name = achar_exported_name(&writer->tensors[i]);
        escaped.size = 0;
        achar_put_escaped(&escaped, name, true);
        const char *wanted = achar_buffer_text(&escaped);
        if (!wanted)
            status = achar_fail_memory(err);
        else if (escaped.size > ACHAR_MAX_NAME)
            status = achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                                "the name '%.100s...' has %zu bytes once escaped; the limit is %d",
                                name.data, escaped.size, ACHAR_MAX_NAME);
        else if (strcmp(wanted, achar_plan_table(plan)->entries[i].name) != 0)
            status = achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                                "the name '%.300s' differs from another only by \".npy\", so NumPy "
                                "would confuse them",
                                name.data);
    }
    achar_buffer_free(&escaped);
    return status;
}

static achar_status save_archive(const achar_writer *writer, const char *path,
                                 const achar_export_options *options, achar_error *err)
{
    achar_buffer extra = {0};
    if (options->metadata.data)
        achar_buffer_printf(&extra, "{\"metadata\":%s}", options->metadata.data);
    achar_contents contents = {.tensors = writer->tensors,
                               .tensor_count = writer->count,
                               .extra_json = {extra.data, extra.size}};
    achar_plan *plan = NULL;
    achar_status status =
        extra.failed ? achar_fail_memory(err) : achar_plan_new(&plan, &contents, err);
    if (status == ACHAR_OK)
        status = check_planned_names(writer, plan, err);
    if (status == ACHAR_OK)
        status = achar_plan_write_path(plan, path, &options->write, err);
    achar_plan_free(plan);
    achar_buffer_free(&extra);
    return status;
}

static bool has_keys(achar_text object)
{
    achar_json json = achar_json_over(object, NULL);
    achar_json_object(&json);
    return achar_json_key(&json, NULL);
}

static achar_status save_other(const achar_writer *writer, const char *path,
                               const achar_export_options *options, achar_error *err)
{
    const char *lack = NULL;
    if (options->write.method != ACHAR_STORED && !options->target->compresses)
        lack = "compression";
    else if (has_keys(options->metadata) && !options->target->stores_metadata)
        lack = "metadata";
    if (lack)
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET, "a %s file has no %s; .npz has",
                          achar_suffix_of(path), lack);
    for (size_t i = 0; i < writer->count; i++)
        if (!achar_utf8_is_valid(writer->tensors[i].names->data, writer->tensors[i].names->size))
            return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                              "the name of tensor %zu is not UTF-8, as a %s file needs", i,
                              achar_suffix_of(path));
    return achar_export(writer->tensors, writer->count, path, NULL, options, err);
}

achar_status achar_writer_save(const achar_writer *writer, const char *path, uint32_t flags,
                               achar_error *err)
{
    if (flags & ~(uint32_t)(ACHAR_SAVE_COMPRESS | ACHAR_SAVE_NO_SYNC | ACHAR_SAVE_COMPRESS_FLOATS))
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "achar %s does not know the flags %#x", achar_version(), (unsigned)flags);
    achar_listener listener = writer->listener;
    achar_export_options options = {
        .metadata = {(const char *)writer->metadata.data, writer->metadata.size},
        .write = {.durable = !(flags & ACHAR_SAVE_NO_SYNC),
                  .progress = achar_listener_start(&listener)},
    };
    if (flags & ACHAR_SAVE_COMPRESS_FLOATS)
        options.write.method = ACHAR_FLOATS;
    else if (flags & ACHAR_SAVE_COMPRESS)
        options.write.method = ACHAR_DEFLATED;
    if (achar_target_of(path, &options.target, NULL) != ACHAR_OK ||
        options.target == &achar_own_target)
        return save_archive(writer, path, &options, err);
    return save_other(writer, path, &options, err);
}
