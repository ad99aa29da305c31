/* Reads a distributed checkpoint: one archive from each rank, and a JSON index that gives the
 * offsets of each tensor's parts within the full tensor. docs/internals/format.md describes the
 * index. */
#include "base/error.h"
#include "base/error_context.h"
#include "read/nested.h"
#include "read/tiled_tensor.h"
#include "syntax/json/merge.h"
#include "syntax/json/write.h"
#include "syntax/limits.h"

#define FORMAT_NAME "achar-distributed"
#define FORMAT_VERSION 1

static bool probe(const achar_reader *reader)
{
    achar_json json = achar_json_over((achar_text){(const char *)reader->head, ACHAR_HEAD_SIZE},
                                      &(achar_arena){0});
    achar_text key;
    achar_json_object(&json);
    bool matches = achar_json_key(&json, &key) && achar_text_is(key, "format") &&
                   achar_text_is(achar_json_string(&json), FORMAT_NAME);
    achar_arena_free(json.arena);
    return matches;
}

/* Lists the members that hold no tensor, such as the pickle, so that they too are verified. */
static achar_status adopt_other_members(achar_reader *reader, size_t file, achar_error *err)
{
    const achar_table *own = &reader->shards[file]->table;
    bool *holds_tensor = achar_arena_array(&reader->table.arena, own->member_count, sizeof(bool));
    if (!holds_tensor)
        return achar_fail_memory(err);
    for (size_t i = 0; i < own->entry_count; i++)
        if (!achar_entry_is_absent(&own->entries[i]))
            holds_tensor[own->entries[i].member] = true;
    for (size_t i = 0; i < own->member_count; i++) {
        if (holds_tensor[i])
            continue;
        achar_member *member = achar_table_add_member(&reader->table);
        if (!member)
            return achar_fail_memory(err);
        *member = own->members[i];
        member->file = file + 1;
    }
    return ACHAR_OK;
}

static achar_status open_file(achar_reader *reader, const char *name, achar_error *err)
{
    if (!*name || strchr(name, '/'))
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "the index names '%.200s', which is not a file in its folder", name);
    size_t file = reader->shard_count;
    achar_status status = achar_reader_add_shard(reader, name, ACHAR_NAMED_SHARD, err);
    if (status == ACHAR_OK && reader->shards[file]->format->pickle_kind != ACHAR_PICKLE_OF_ENTRIES)
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "shard '%s' is not an achar archive", name);
    return status == ACHAR_OK ? adopt_other_members(reader, file, err) : status;
}

static achar_status open_files(achar_reader *reader, achar_json *json, achar_error *err)
{
    size_t count = achar_json_count_items(*json);
    if (count > ACHAR_LIMIT_SHARDS)
        return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                          "the index names %zu shards; the limit is %u", count, ACHAR_LIMIT_SHARDS);
    if (!(reader->shards = achar_arena_array(json->arena, count, sizeof(achar_reader *))))
        return achar_fail_memory(err);
    achar_status status = ACHAR_OK;
    for (achar_json_array(json); status == ACHAR_OK && achar_json_item(json);) {
        const char *name = achar_json_name(json);
        if (json->status == ACHAR_OK)
            status = open_file(reader, name, err);
    }
    return status;
}

static void read_tile(const achar_reader *reader, achar_json *json, achar_tile *tile)
{
    uint64_t file = UINT64_MAX;
    achar_text key, name = {0};
    for (achar_json_object(json); achar_json_key(json, &key);) {
        if (achar_text_is(key, "file"))
            file = achar_json_unsigned(json);
        else if (achar_text_is(key, "name"))
            name = achar_json_string(json);
        else if (achar_text_is(key, "offsets"))
            tile->corner = achar_json_shape(json, &tile->corner_ndim);
        else
            (void)achar_json_skip(json);
    }
    size_t entry = file < reader->shard_count && name.data
                       ? achar_reader_find(reader->shards[file], name.data, name.size)
                       : ACHAR_NONE;
    if (entry == ACHAR_NONE) {
        achar_json_reject(json, ACHAR_E_CORRUPT, "a part is in none of the files");
        return;
    }
    tile->file = reader->shards[file];
    tile->entry = &tile->file->table.entries[entry];
}

static void read_tiles(const achar_reader *reader, achar_json *json, achar_tiled_tensor *tiled)
{
    tiled->tile_count = 0;
    tiled->tiles =
        achar_arena_array(json->arena, achar_json_count_items(*json), sizeof *tiled->tiles);
    if (!tiled->tiles)
        achar_json_reject(json, ACHAR_E_MEMORY, "out of memory");
    for (achar_json_array(json); tiled->tiles && achar_json_item(json);)
        read_tile(reader, json, &tiled->tiles[tiled->tile_count++]);
}

static void read_tiled_tensor(const achar_reader *reader, achar_json *json,
                              achar_tiled_tensor *tiled)
{
    achar_text key;
    for (achar_json_object(json); achar_json_key(json, &key);) {
        if (achar_text_is(key, "shape"))
            tiled->view.shape = achar_json_shape(json, &tiled->view.ndim);
        else if (achar_text_is(key, "parts"))
            read_tiles(reader, json, tiled);
        else
            (void)achar_json_skip(json);
    }
    if (!tiled->view.shape || !tiled->tile_count)
        achar_json_reject(json, ACHAR_E_CORRUPT, "a tensor lacks its shape or its parts");
}

static achar_status read_tensors(achar_reader *reader, achar_json *json, achar_error *err)
{
    achar_status status = ACHAR_OK;
    achar_text key;
    for (achar_json_object(json); status == ACHAR_OK && achar_json_key(json, &key);) {
        const char *name = achar_json_keep(json, key);
        achar_tiled_tensor *tiled = achar_arena_array(json->arena, 1, sizeof *tiled);
        if (!tiled)
            return achar_fail_memory(err);
        read_tiled_tensor(reader, json, tiled);
        if (json->status != ACHAR_OK)
            break;
        tiled->view.dtype = tiled->tiles[0].entry->view.dtype;
        status =
            achar_error_in(achar_tiled_tensor_add(reader, name, tiled, err), "tensor", name, err);
    }
    return status;
}

static achar_status add_metadata(achar_reader *reader, const achar_buffer *object, achar_error *err)
{
    if (object->failed)
        return achar_fail_memory(err);
    achar_buffer merged = {0};
    achar_text all = achar_json_merge(&merged, reader->metadata,
                                      (achar_text){(const char *)object->data, object->size});
    const char *kept = all.data ? achar_arena_copy(&reader->table.arena, all.data, all.size) : NULL;
    achar_buffer_free(&merged);
    reader->metadata = (achar_text){kept, all.size};
    return kept ? ACHAR_OK : achar_fail_memory(err);
}

/* Only Python reads the values that are archives of their own, so they are merely listed. One that
 * is a number joins the metadata. */
static achar_status read_values(achar_reader *reader, achar_text values, achar_error *err)
{
    achar_buffer numbers = {0};
    achar_json json = achar_json_over(values, &reader->table.arena);
    achar_status status = ACHAR_OK;
    achar_text key;
    achar_json_begin(&numbers, NULL, '{');
    for (achar_json_object(&json); status == ACHAR_OK && achar_json_key(&json, &key);) {
        const char *name = achar_json_keep(&json, key);
        achar_text number = achar_json_find(achar_json_skip(&json), "number");
        if (number.data) {
            achar_json_add_key(&numbers, key);
            achar_json_add_raw(&numbers, NULL, number);
        } else if (json.status == ACHAR_OK) {
            status = achar_reader_attach(reader, name, ACHAR_NONE, err);
        }
    }
    achar_json_end(&numbers, "}");
    if (status == ACHAR_OK)
        status = achar_json_check(&json, "the index's values", ACHAR_NO_OFFSET, err);
    if (status == ACHAR_OK)
        status = add_metadata(reader, &numbers, err);
    achar_buffer_free(&numbers);
    return status;
}

/* Skips ahead to a required key. Required keys come in a fixed order, so one pass is enough. */
static bool finds_key(achar_json *json, const char *wanted, const char *fault)
{
    achar_text key;
    while (achar_json_key(json, &key)) {
        if (achar_text_is(key, wanted))
            return true;
        (void)achar_json_skip(json);
    }
    achar_json_reject(json, ACHAR_E_CORRUPT, fault);
    return false;
}

static achar_status read_index(achar_reader *reader, achar_error *err)
{
    achar_text text, key, values = {0};
    achar_status status = achar_reader_keep_text(reader, 0, reader->input.size,
                                                 ACHAR_LIMIT_MANIFEST, "the index", &text, err);
    if (status != ACHAR_OK)
        return status;
    achar_json json = achar_json_over(text, &reader->table.arena);
    achar_json_object(&json);
    if (finds_key(&json, "version", "the version is missing") &&
        achar_json_unsigned(&json) != FORMAT_VERSION)
        achar_json_reject(&json, ACHAR_E_UNSUPPORTED, "this version needs a newer achar");
    if (finds_key(&json, "files", "the files are missing"))
        status = open_files(reader, &json, err);
    if (status == ACHAR_OK && finds_key(&json, "tensors", "the tensors are missing"))
        status = read_tensors(reader, &json, err);
    if (status != ACHAR_OK)
        return status;
    while (achar_json_key(&json, &key)) {
        bool is_object = achar_json_peek(&json) == ACHAR_JSON_OBJECT;
        achar_text value = achar_json_skip(&json);
        if (is_object && achar_text_is(key, "metadata"))
            reader->metadata = value;
        else if (is_object && achar_text_is(key, "paths"))
            reader->paths = value;
        else if (is_object && achar_text_is(key, "values"))
            values = value;
    }
    status = achar_json_finish(&json, "the index", 0, err);
    return status == ACHAR_OK && values.data ? read_values(reader, values, err) : status;
}

const achar_format achar_distributed_format = {
    .name = "distributed",
    .is_index = true,
    .probe = probe,
    .read_index = read_index,
};
