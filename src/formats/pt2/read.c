/* Reads the state_dict of a program that torch.export.save wrote. In torch's ZIP, the JSON
 * data/weights/MODEL_weights_config.json maps each name to a record in that folder, which is a raw
 * storage, and to a view of it. A tensor of a subclass is a nested torch file instead, as the whole
 * state_dict was in older releases. */
#include <limits.h>
#include <stdio.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/error_context.h"
#include "read/nested.h"
#include "read/torch/records.h"
#include "tensor/names.h"

#define WEIGHTS "data/weights/"
#define CONFIG_ENDING "_weights_config.json"
#define NESTED_ENDING ".pt"

enum {
    STRIDED_LAYOUT = 7
};

/* By the numbers of ScalarType in torch's schema. */
static const char *const dtype_names[] = {
    [1] = "uint8",
    [2] = "int8",
    [3] = "int16",
    [4] = "int32",
    [5] = "int64",
    [6] = "float16",
    [7] = "float32",
    [8] = "float64",
    [9] = "complex32",
    [10] = "complex64",
    [11] = "complex128",
    [12] = "bool",
    [13] = "bfloat16",
    [28] = "uint16",
    [29] = "float8_e4m3fn",
    [30] = "float8_e5m2",
    [31] = "float8_e4m3fnuz",
    [32] = "float8_e5m2fnuz",
    [33] = "float8_e8m0fnu",
    [34] = "uint32",
    [35] = "uint64",
};

typedef struct package {
    achar_reader *reader;
    achar_map records; /* of WEIGHTS; a nested file's is ACHAR_NONE once it has been read */
    bool big_endian;
} package;

/* One item of the config. Its numbers count elements. */
typedef struct weight {
    achar_text record;
    bool is_nested;
    uint64_t dtype, layout, offset;
    uint64_t shape[ACHAR_MAX_DIMS], strides[ACHAR_MAX_DIMS];
    size_t ndim, stride_count;
    const char *device;
} weight;

/* The first releases saved a program as a ZIP without a folder. */
static size_t find_old_state(const achar_reader *reader)
{
    static const char *const names[] = {"serialized_state_dict.pt", "serialized_state_dict.json"};
    size_t member = ACHAR_NONE;
    for (size_t i = 0; member == ACHAR_NONE && i < ACHAR_COUNT(names); i++)
        member = achar_reader_find_member(reader, names[i], strlen(names[i]));
    return member;
}

/* Returns the size of the model's name if the member has or lists a state_dict, and otherwise 0. */
static size_t model_name_size(const achar_reader *reader, size_t member)
{
    const char *name = achar_torch_record_name(reader, member, WEIGHTS);
    if (name && achar_ends_with(name, CONFIG_ENDING))
        return strlen(name) - strlen(CONFIG_ENDING);
    return name && achar_ends_with(name, NESTED_ENDING) ? strlen(name) - strlen(NESTED_ENDING) : 0;
}

static size_t count_models(const achar_reader *reader)
{
    size_t count = 0;
    for (size_t i = 0; i < reader->table.member_count; i++)
        count += model_name_size(reader, i) != 0;
    return count;
}

static bool probe(const achar_reader *reader)
{
    /* archive_format comes after the weights, so a file that is cut off may lack it. */
    return achar_torch_find_record(reader, "archive_format") != ACHAR_NONE ||
           find_old_state(reader) != ACHAR_NONE || (reader->salvaging && count_models(reader));
}

/* Reads {"as_int": n}. */
static uint64_t read_number(achar_json *json)
{
    achar_text key;
    achar_json_object(json);
    if (!achar_json_key(json, &key) || !achar_text_is(key, "as_int"))
        achar_json_reject(json, ACHAR_E_UNSUPPORTED, "a weight's size is symbolic");
    uint64_t number = achar_json_unsigned(json);
    while (achar_json_key(json, NULL))
        (void)achar_json_skip(json);
    return number;
}

static size_t read_numbers(achar_json *json, uint64_t numbers[ACHAR_MAX_DIMS])
{
    size_t count = 0;
    for (achar_json_array(json); achar_json_item(json);) {
        if (count < ACHAR_MAX_DIMS)
            numbers[count++] = read_number(json);
        else
            achar_json_reject(json, ACHAR_E_LIMIT, "a weight is past the limit on dimensions");
    }
    return count;
}

/* Reads {"type": "cuda", "index": 0}. Returns NULL for the CPU. */
static const char *read_device(achar_json *json)
{
    achar_text key, type = achar_text_over("cpu");
    char index[24] = "";
    for (achar_json_object(json); achar_json_key(json, &key);) {
        if (achar_text_is(key, "type"))
            type = achar_json_string(json);
        else if (achar_text_is(key, "index") && achar_json_peek(json) == ACHAR_JSON_NUMBER)
            (void)snprintf(index, sizeof index, ":%ju", (uintmax_t)achar_json_unsigned(json));
        else
            (void)achar_json_skip(json);
    }
    if (json->status != ACHAR_OK || achar_text_is(type, "cpu"))
        return NULL;
    char device[64];
    (void)snprintf(device, sizeof device, "%.*s%s", (int)achar_min(type.size, 32), type.data,
                   index);
    return achar_json_keep(json, achar_text_over(device));
}

static void read_view(achar_json *json, weight *w)
{
    achar_text key;
    for (achar_json_object(json); achar_json_key(json, &key);) {
        if (achar_text_is(key, "dtype"))
            w->dtype = achar_json_unsigned(json);
        else if (achar_text_is(key, "layout"))
            w->layout = achar_json_unsigned(json);
        else if (achar_text_is(key, "sizes"))
            w->ndim = read_numbers(json, w->shape);
        else if (achar_text_is(key, "strides"))
            w->stride_count = read_numbers(json, w->strides);
        else if (achar_text_is(key, "storage_offset"))
            w->offset = read_number(json);
        else if (achar_text_is(key, "device"))
            w->device = read_device(json);
        else
            (void)achar_json_skip(json);
    }
}

static void read_weight(achar_json *json, weight *w)
{
    achar_text key;
    for (achar_json_object(json); achar_json_key(json, &key);) {
        if (achar_text_is(key, "path_name"))
            w->record = achar_json_string(json);
        else if (achar_text_is(key, "use_pickle"))
            w->is_nested = achar_json_boolean(json);
        else if (achar_text_is(key, "tensor_meta") && achar_json_peek(json) == ACHAR_JSON_OBJECT)
            read_view(json, w);
        else
            (void)achar_json_skip(json);
    }
    if (!w->record.size)
        achar_json_reject(json, ACHAR_E_CORRUPT, "a weight lacks its path_name");
}

static achar_status lay_out(const weight *w, achar_arena *arena, achar_entry *entry,
                            achar_error *err)
{
    achar_view *view = &entry->view;
    const char *dtype = w->dtype < ACHAR_COUNT(dtype_names) ? dtype_names[w->dtype] : NULL;
    if (!dtype || w->layout != STRIDED_LAYOUT)
        return achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                          dtype ? "its layout is not dense"
                                : "its dtype is one that achar does not know");
    int64_t *strides = achar_arena_array(arena, w->ndim, sizeof *strides);
    *view = (achar_view){.dtype = achar_dtype_named(dtype, strlen(dtype)),
                         .ndim = w->ndim,
                         .shape = achar_arena_copy(arena, w->shape, w->ndim * sizeof *w->shape),
                         .strides = strides};
    if (!view->shape || !strides)
        return achar_fail_memory(err);
    bool valid =
        w->stride_count == w->ndim && achar_mul(w->offset, view->dtype->size, &entry->offset);
    for (size_t i = 0; valid && i < w->ndim; i++)
        valid = achar_mul(w->strides[i], view->dtype->size, &strides[i]);
    achar_extent extent;
    if (!valid || !achar_view_measure(view, &extent))
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET, "its shape is malformed");
    if (!extent.nbytes)
        entry->offset = 0;
    return ACHAR_OK;
}

static achar_status add_weight(package *p, const char *name, const weight *w, achar_error *err)
{
    achar_table *table = &p->reader->table;
    size_t *record = achar_map_place(&p->records, w->record.data, w->record.size);
    if (!name || !record)
        return achar_fail_memory(err);
    size_t member = *record;
    if (member == ACHAR_NONE && !p->reader->salvaging)
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "its storage is missing from the file");
    if (member != ACHAR_NONE && w->is_nested) {
        *record = ACHAR_NONE;
        return achar_adopt_member(p->reader, member, name, err);
    }
    achar_entry *entry = achar_table_add_entry(table);
    if (!entry)
        return achar_fail_memory(err);
    *entry = (achar_entry){
        .name = name, .member = member, .traits = {.kind = ACHAR_KIND_TORCH, .device = w->device}};
    achar_status status = lay_out(w, &table->arena, entry, err);
    if (status != ACHAR_OK)
        return status;
    entry->view.swapped = p->big_endian && entry->view.dtype->size > 1;
    /* A fake or meta tensor has an empty record. */
    if (member != ACHAR_NONE && !table->members[member].size && achar_view_nbytes(&entry->view))
        entry->member = ACHAR_NONE;
    return ACHAR_OK;
}

static achar_status read_config(package *p, size_t member, const char *prefix, achar_error *err)
{
    achar_text text, key;
    achar_status status = achar_reader_keep_member(p->reader, member, &text, err);
    if (status != ACHAR_OK)
        return status;
    achar_json json = achar_json_over(text, &p->reader->table.arena);
    achar_json_object(&json);
    while (achar_json_key(&json, &key) && !achar_text_is(key, "config"))
        (void)achar_json_skip(&json);
    for (achar_json_object(&json); status == ACHAR_OK && achar_json_key(&json, &key);) {
        const char *name = achar_json_keep(&json, key);
        weight w = {0};
        read_weight(&json, &w);
        if (json.status == ACHAR_OK)
            status =
                achar_error_in(add_weight(p, achar_join_names(prefix, name, json.arena), &w, err),
                               "tensor", name, err);
    }
    return status == ACHAR_OK ? achar_json_check(&json, "the list of weights", 0, err) : status;
}

/* Where a package has several models, each one's name starts those of its tensors. */
static achar_status read_models(package *p, achar_error *err)
{
    achar_reader *reader = p->reader;
    size_t models = count_models(reader), count = reader->table.member_count;
    if (!models)
        return achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                          "the .pt2 package has no exported program's state_dict; achar does not "
                          "read the weights of a model that AOTInductor compiled");
    achar_status status = ACHAR_OK;
    for (size_t i = 0; status == ACHAR_OK && i < count; i++) {
        size_t size = model_name_size(reader, i);
        if (!size)
            continue;
        if (models > 1 && size > NAME_MAX)
            return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                              "a model's name is past the limit of %d bytes", NAME_MAX);
        const char *name = achar_torch_record_name(reader, i, WEIGHTS);
        const char *prefix = achar_arena_text(&reader->table.arena, name, models > 1 ? size : 0);
        if (!prefix)
            return achar_fail_memory(err);
        status = achar_ends_with(name, CONFIG_ENDING) ? read_config(p, i, prefix, err)
                                                      : achar_adopt_member(reader, i, prefix, err);
    }
    return status;
}

static achar_status read_index(achar_reader *reader, achar_error *err)
{
    size_t old_state = find_old_state(reader);
    if (old_state != ACHAR_NONE)
        return achar_adopt_member(reader, old_state, "", err);
    package p = {.reader = reader};
    achar_status status = achar_torch_map_records(reader, WEIGHTS, &p.records)
                              ? achar_torch_read_settings(reader, &p.big_endian, err)
                              : achar_fail_memory(err);
    if (status == ACHAR_OK)
        status = read_models(&p, err);
    achar_map_free(&p.records);
    return status;
}

const achar_format achar_pt2_format = {
    .name = "pt2",
    .also_holds = "the program's graph and its constants",
    .probe = probe,
    .read_index = read_index,
};
