/* Reads safetensors files: an 8-byte little-endian length, a JSON header of that length, and the
 * data. The header maps each name to {dtype, shape, data_offsets}, and those ranges must cover the
 * data with no gap or overlap. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/error_context.h"
#include "base/memory.h"
#include "formats/safetensors/export.h"
#include "read/reader.h"
#include "syntax/limits.h"

#define WHAT "the safetensors header"

enum {
    LENGTH_SIZE = 8
};

typedef struct description {
    const char *name;
    achar_text dtype;
    uint64_t *shape, *range;
    size_t ndim, range_count;
} description;

static bool probe(const achar_reader *reader)
{
    size_t start = LENGTH_SIZE;
    while (start < ACHAR_HEAD_SIZE - 1 && reader->head[start] &&
           strchr(" \t\r\n", reader->head[start]))
        start++;
    /* Accept an absurd length as damage if `{"` follows it, unless the file itself starts as
     * JSON. */
    bool has_length = achar_load_le(reader->head + 5, 3) == 0 ||
                      (reader->head[LENGTH_SIZE + 1] == '"' &&
                       reader->head[achar_head_text_start(reader)] != '{');
    return !reader->is_zip && reader->head[start] == '{' && has_length;
}

static void read_description(achar_json *json, description *tensor)
{
    achar_text key;
    for (achar_json_object(json); achar_json_key(json, &key);) {
        if (achar_text_is(key, "dtype"))
            tensor->dtype = achar_json_string(json);
        else if (achar_text_is(key, "shape"))
            tensor->shape = achar_json_shape(json, &tensor->ndim);
        else if (achar_text_is(key, "data_offsets"))
            tensor->range = achar_json_shape(json, &tensor->range_count);
        else
            (void)achar_json_skip(json);
    }
}

static achar_status describe_entry(achar_entry *entry, const description *tensor,
                                   achar_arena *arena, achar_error *err)
{
    const achar_dtype *dtype = achar_dtype_from_safetensors(tensor->dtype.data, tensor->dtype.size);
    if (!dtype)
        return achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                          "tensor '%s' has the type '%.*s', which achar does not know",
                          tensor->name, (int)achar_min(tensor->dtype.size, 64), tensor->dtype.data);
    if (dtype->per_element > 1) {
        if (!tensor->ndim || tensor->shape[tensor->ndim - 1] % dtype->per_element)
            return achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                              "the rows of tensor '%s' do not fill whole bytes", tensor->name);
        tensor->shape[tensor->ndim - 1] /= dtype->per_element;
    }
    entry->name = tensor->name;
    entry->view = (achar_view){.dtype = dtype, .ndim = tensor->ndim, .shape = tensor->shape};
    return achar_entry_make_dense(entry, arena, false, NULL, err);
}

/* Gives the entry and its member the same index. As in the reference library, the last duplicate of
 * a name wins. */
static achar_status add_tensor(achar_table *table, achar_map *names, const description *tensor,
                               uint64_t data_start, achar_error *err)
{
    if (!tensor->dtype.data || !tensor->shape || tensor->range_count != 2)
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "in " WHAT ", tensor '%s' lacks its dtype, shape or two data_offsets",
                          tensor->name);
    achar_entry entry = {0};
    achar_status status = describe_entry(&entry, tensor, &table->arena, err);
    if (status != ACHAR_OK)
        return status;
    uint64_t begin = tensor->range[0], end = tensor->range[1],
             size = achar_view_nbytes(&entry.view);
    if (begin > end || end - begin != size || end > INT64_MAX)
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "tensor '%s' has %" PRIu64 " bytes, but its data_offsets are [%" PRIu64
                          ", %" PRIu64 "]",
                          tensor->name, size, begin, end);

    size_t *index = achar_map_place(names, tensor->name, strlen(tensor->name));
    if (!index ||
        (*index == ACHAR_NONE && (!achar_table_add_entry(table) || !achar_table_add_member(table))))
        return achar_fail_memory(err);
    if (*index == ACHAR_NONE)
        *index = table->entry_count - 1;
    entry.member = *index;
    table->entries[*index] = entry;
    table->members[*index] = (achar_member){
        .name = tensor->name, .offset = data_start + begin, .stored_size = size, .size = size};
    return ACHAR_OK;
}

static achar_status read_pairs(achar_reader *reader, achar_json *json, achar_map *names,
                               achar_error *err)
{
    achar_status status = ACHAR_OK;
    achar_text key;
    while (status == ACHAR_OK && achar_json_key(json, &key)) {
        if (achar_text_is(key, "__metadata__")) {
            bool is_object = achar_json_peek(json) == ACHAR_JSON_OBJECT;
            achar_text metadata = achar_json_skip(json);
            reader->metadata = is_object && metadata.size ? metadata : (achar_text){0};
            continue;
        }
        description tensor = {.name = achar_json_keep(json, key)};
        read_description(json, &tensor);
        if (json->status == ACHAR_OK)
            status = add_tensor(&reader->table, names, &tensor, LENGTH_SIZE + json->text.size, err);
    }
    return status == ACHAR_OK ? achar_json_finish(json, WHAT, LENGTH_SIZE, err) : status;
}

/* For repair: skips to what looks like the next tensor's name. Returns false if there is none. */
static bool resume(achar_json *json, size_t least)
{
    static const char boundary[] = "},\"";
    size_t from = achar_max(json->position, least + 1) - 1;
    const char *next =
        from < json->text.size
            ? memmem(json->text.data + from, json->text.size - from, boundary, strlen(boundary))
            : NULL;
    if (!next)
        return false;
    *json = achar_json_over(json->text, json->arena);
    json->position = (size_t)(next - json->text.data) + 1;
    return true;
}

static achar_status read_header(achar_reader *reader, achar_text text, achar_error *err)
{
    achar_json json = achar_json_over(text, &reader->table.arena);
    achar_map names = {0};
    achar_error cause;
    achar_status status;
    size_t start;
    achar_json_object(&json);
    do {
        start = json.position;
        status = read_pairs(reader, &json, &names, &cause);
        if (!reader->salvaging || !achar_is_file_fault(status))
            break;
        status =
            achar_reader_note_loss(reader, NULL, &cause, "a part of the header: %s", cause.message);
    } while (status == ACHAR_OK && resume(&json, start));
    achar_map_free(&names);
    if (status != ACHAR_OK && err)
        *err = cause;
    return status;
}

static int by_range(const void *a, const void *b)
{
    const achar_member *left = *(const achar_member *const *)a,
                       *right = *(const achar_member *const *)b;
    return left->offset != right->offset ? achar_compare(left->offset, right->offset)
                                         : achar_compare(left->size, right->size);
}

static achar_status check_gap(achar_reader *reader, uint64_t begin, uint64_t end, achar_error *err)
{
    if (begin >= end)
        return ACHAR_OK;
    if (reader->salvaging)
        return achar_reader_note_loss(reader, NULL, err,
                                      "whatever bytes %" PRIu64 " to %" PRIu64 " held", begin, end);
    return achar_fail(err, ACHAR_E_CORRUPT, begin,
                      "bytes %" PRIu64 " to %" PRIu64 " belong to no tensor", begin, end);
}

/* Checks for gaps and overlaps. open.c checks for truncation, and names the tensor. */
static achar_status check_coverage(achar_reader *reader, uint64_t position, achar_error *err)
{
    size_t count = reader->table.member_count;
    const achar_member **order = achar_alloc_array(count, sizeof(achar_member *));
    if (!order)
        return achar_fail_memory(err);
    for (size_t i = 0; i < count; i++)
        order[i] = &reader->table.members[i];
    qsort((void *)order, count, sizeof(achar_member *), by_range);
    achar_status status = ACHAR_OK;
    for (size_t i = 0; status == ACHAR_OK && i < count; i++) {
        if (order[i]->offset < position)
            status = achar_fail(err, ACHAR_E_CORRUPT, position,
                                "tensor '%s' starts at byte %" PRIu64
                                ", but what precedes it ends at %" PRIu64,
                                order[i]->name, order[i]->offset, position);
        else
            status = check_gap(reader, position, order[i]->offset, err);
        position = order[i]->offset + order[i]->size;
    }
    achar_free((void *)order);
    return status == ACHAR_OK ? check_gap(reader, position, reader->input.size, err) : status;
}

static achar_status read_index(achar_reader *reader, achar_error *err)
{
    achar_text text;
    achar_status status =
        achar_reader_keep_text(reader, LENGTH_SIZE, achar_load_le(reader->head, LENGTH_SIZE),
                               ACHAR_LIMIT_SAFETENSORS_HEADER, WHAT, &text, err);
    if (status == ACHAR_OK)
        status = read_header(reader, text, err);
    if (status != ACHAR_OK)
        return status;
    bool from_numpy = achar_text_is(achar_json_find(reader->metadata, "format"), "\"np\"");
    for (size_t i = 0; i < reader->table.entry_count; i++)
        reader->table.entries[i].traits.kind = from_numpy ? ACHAR_KIND_NUMPY : ACHAR_KIND_TORCH;
    return check_coverage(reader, LENGTH_SIZE + text.size, err);
}

const achar_format achar_safetensors_format = {
    .name = "safetensors",
    .target = &achar_safetensors_target,
    .probe = probe,
    .read_index = read_index,
};
