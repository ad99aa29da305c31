/* Implements the writing functions of achar.h. */
#include "base/buffer.h"
#include "base/error.h"
#include "base/error_context.h"
#include "formats/achar/writer.h"
#include "syntax/json/read.h"

struct achar_writer {
    achar_tensor *tensors;
    size_t count, capacity;
    achar_buffer extra_json;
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
    achar_buffer_free(&writer->extra_json);
    achar_arena_free(&writer->arena);
    achar_free(writer);
}

static achar_status parse_dtype(const achar_dtype **dtype, const char *text, achar_arena *arena,
                                achar_error *err)
{
    if ((*dtype = achar_dtype_named(text, strlen(text))))
        return ACHAR_OK;
    achar_status status = achar_dtype_from_descr(dtype, arena, text, strlen(text), NULL, err);
    if (status == ACHAR_E_MEMORY || (status == ACHAR_OK && (*dtype)->type != ACHAR_OBJECT))
        return status;
    return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET, "\"%s\" is not a tensor's type",
                      text);
}

achar_status achar_writer_add(achar_writer *writer, const char *name, const char *dtype,
                              const uint64_t *shape, size_t ndim, const void *data,
                              achar_error *err)
{
    achar_arena *arena = &writer->arena;
    achar_view view = {.ndim = ndim, .shape = shape};
    achar_status status = parse_dtype(&view.dtype, dtype, arena, err);
    if (status != ACHAR_OK)
        return status;
    int64_t strides[ACHAR_MAX_DIMS];
    if (ndim > ACHAR_MAX_DIMS || !achar_dense_strides(&view, NULL, false, strides))
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "tensor '%s' has more than %d dimensions or 2^63 bytes", name,
                          ACHAR_MAX_DIMS);
    view.shape = achar_arena_copy(arena, shape, ndim * sizeof *shape);
    view.strides = achar_arena_copy(arena, strides, ndim * sizeof *strides);
    achar_bytes text = {achar_arena_text(arena, name, strlen(name)), strlen(name)};
    const achar_bytes *names = achar_arena_copy(arena, &text, sizeof text);
    achar_tensor *tensors =
        achar_grow(writer->tensors, &writer->capacity, writer->count + 1, sizeof *tensors);
    if (tensors)
        writer->tensors = tensors;
    if (!view.shape || !view.strides || !text.data || !names || !tensors)
        return achar_fail_memory(err);
    if (!data && achar_view_nbytes(&view))
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET, "tensor '%s' has no data", name);
    tensors[writer->count++] =
        (achar_tensor){.names = names, .name_count = 1, .view = view, .address = (uintptr_t)data};
    return ACHAR_OK;
}

achar_status achar_writer_set_metadata(achar_writer *writer, const char *json, achar_error *err)
{
    achar_json parser = achar_json_over((achar_text){json, strlen(json)}, NULL);
    if (achar_json_peek(&parser) != ACHAR_JSON_OBJECT)
        achar_json_reject(&parser, ACHAR_E_ARGUMENT, "an object is expected");
    (void)achar_json_skip(&parser);
    achar_status status = achar_json_finish(&parser, "the metadata", ACHAR_NO_OFFSET, err);
    if (status != ACHAR_OK)
        return achar_error_as_argument(status, err);
    achar_buffer extra = {0};
    achar_buffer_printf(&extra, "{\"metadata\":%s}", json);
    if (extra.failed) {
        achar_buffer_free(&extra);
        return achar_fail_memory(err);
    }
    achar_buffer_free(&writer->extra_json);
    writer->extra_json = extra;
    return ACHAR_OK;
}

achar_status achar_writer_save(const achar_writer *writer, const char *path, uint32_t flags,
                               achar_error *err)
{
    if (flags & ~(uint32_t)(ACHAR_SAVE_COMPRESS | ACHAR_SAVE_NO_SYNC | ACHAR_SAVE_COMPRESS_FLOATS))
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "achar %s does not know the flags %#x", achar_version(), (unsigned)flags);
    achar_contents contents = {.tensors = writer->tensors,
                               .tensor_count = writer->count,
                               .extra_json = {writer->extra_json.data, writer->extra_json.size}};
    achar_write_options options = {.durable = !(flags & ACHAR_SAVE_NO_SYNC)};
    if (flags & ACHAR_SAVE_COMPRESS_FLOATS)
        options.method = ACHAR_FLOATS;
    else if (flags & ACHAR_SAVE_COMPRESS)
        options.method = ACHAR_DEFLATED;
    achar_plan *plan = NULL;
    achar_status status = achar_plan_new(&plan, &contents, err);
    if (status == ACHAR_OK)
        status = achar_plan_write_path(plan, path, &options, err);
    achar_plan_free(plan);
    return status;
}
