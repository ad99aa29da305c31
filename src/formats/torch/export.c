/* Writes tensors and scalars as a torch file, whose pickle is a state_dict. */
#include "base/error.h"
#include "base/memory.h"
#include "formats/torch/write.h"
#include "read/torch/pickle.h"
#include "syntax/decimal.h"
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

static achar_value *make_real(achar_pickle *pickle, achar_text text)
{
    const char *digits = achar_arena_text(&pickle->arena, text.data, text.size);
    achar_value *value = digits ? achar_value_new(pickle, ACHAR_VALUE_FLOAT) : NULL;
    if (value)
        value->real = achar_parse_double(digits, NULL);
    return value;
}

/* A seed may need all 64 bits. A pickle's integers are signed, so a zero byte follows those. */
static achar_value *make_unsigned(achar_pickle *pickle, uint64_t number)
{
    if (number <= INT64_MAX)
        return achar_value_new_int(pickle, (int64_t)number);
    char *bytes = achar_arena_array(&pickle->arena, sizeof number + 1, 1);
    achar_value *value = bytes ? achar_value_new(pickle, ACHAR_VALUE_BIG_INT) : NULL;
    for (size_t i = 0; value && i < sizeof number; i++)
        bytes[i] = (char)(number >> 8 * i);
    if (value)
        value->text = (achar_text){bytes, sizeof number + 1};
    return value;
}

/* Returns NULL only if memory runs out. The strings "inf", "-inf" and "nan" stand for floats. */
static achar_value *read_scalar(achar_json *json, achar_pickle *pickle)
{
    achar_json_kind kind = achar_json_peek(json);
    if (kind == ACHAR_JSON_STRING) {
        achar_text text = achar_json_string(json);
        bool is_real =
            achar_text_is(text, "inf") || achar_text_is(text, "-inf") || achar_text_is(text, "nan");
        return is_real ? make_real(pickle, text) : achar_value_new_str(pickle, text);
    }
    achar_json before = *json;
    achar_text text = achar_json_skip(json);
    if (kind != ACHAR_JSON_NUMBER || json->status != ACHAR_OK) {
        achar_value *value = achar_value_new(pickle, kind == ACHAR_JSON_BOOLEAN ? ACHAR_VALUE_BOOL
                                                                                : ACHAR_VALUE_NONE);
        if (value)
            value->integer = achar_text_is(text, "true");
        return value;
    }
    for (size_t i = 0; i < text.size; i++)
        if (strchr(".eE", text.data[i]))
            return make_real(pickle, text);
    *json = before;
    return text.data[0] == '-' ? achar_value_new_int(pickle, achar_json_signed(json))
                               : make_unsigned(pickle, achar_json_unsigned(json));
}

static achar_status add_scalars(achar_pickle *pickle, achar_text scalars, achar_error *err)
{
    achar_json json = achar_json_over(scalars, &pickle->arena);
    achar_text key;
    for (achar_json_object(&json); achar_json_key(&json, &key);)
        if (!achar_pickle_add_item(pickle, key, read_scalar(&json, pickle)))
            return achar_fail_memory(err);
    return achar_json_check(&json, "the scalars", ACHAR_NO_OFFSET, err);
}

static achar_status write_sink(const achar_export_job *job, const achar_sink *sink,
                               achar_error *err)
{
    achar_pickle pickle = {0};
    achar_buffer bytes = {0};
    achar_tensor *storages = achar_alloc_array(job->count, sizeof *storages);
    achar_status status =
        storages && make_state_dict(job, &pickle, storages) ? ACHAR_OK : achar_fail_memory(err);
    if (status == ACHAR_OK && job->options->scalars.data)
        status = add_scalars(&pickle, job->options->scalars, err);
    if (status == ACHAR_OK)
        status = achar_pickle_write(&pickle, pickle.root, &bytes, err);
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
    .stores_scalars = true,
    .stores_ties = true,
    .why_unsupported = why_unsupported,
    .write = write_sink,
};
