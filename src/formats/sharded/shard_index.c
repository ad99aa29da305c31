#include "formats/sharded/shard_index.h"

#include "base/error.h"
#include "base/memory.h"
#include "io/file.h"

static achar_status add_placement(achar_shard_index *index, achar_shard_placement placement,
                                  achar_error *err)
{
    if (!achar_stays_in_folder(placement.file))
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "the shard index names '%.200s', which is not a file inside its folder",
                          placement.file);
    achar_shard_placement *grown =
        achar_grow(index->placements, &index->capacity, index->count + 1, sizeof *grown);
    if (!grown)
        return achar_fail_memory(err);
    index->placements = grown;
    size_t *place = achar_map_place(&index->by_tensor, placement.tensor, strlen(placement.tensor));
    if (!place)
        return achar_fail_memory(err);
    if (*place == ACHAR_NONE)
        *place = index->count++;
    else if (strcmp(grown[*place].file, placement.file) != 0)
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "the shard index places tensor '%s' in two files", placement.tensor);
    grown[*place] = placement;
    return ACHAR_OK;
}

static achar_status read_weight_map(achar_shard_index *index, achar_json *json, achar_error *err)
{
    achar_status status = ACHAR_OK;
    achar_text key;
    for (achar_json_object(json); status == ACHAR_OK && achar_json_key(json, &key);) {
        achar_shard_placement placement = {.tensor = achar_json_keep(json, key)};
        placement.file = achar_json_name(json);
        if (json->status == ACHAR_OK)
            status = add_placement(index, placement, err);
    }
    return status;
}

achar_status achar_shard_index_read(achar_shard_index *index, achar_text text, achar_arena *arena,
                                    achar_error *err)
{
    achar_json json = achar_json_over(text, arena);
    json.position = text.size >= 3 && memcmp(text.data, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    achar_status status = ACHAR_OK;
    bool is_index = false;
    achar_text key;
    for (achar_json_object(&json); status == ACHAR_OK && achar_json_key(&json, &key);) {
        if (achar_text_is(key, "weight_map")) {
            is_index = true;
            status = read_weight_map(index, &json, err);
        } else if (achar_text_is(key, "metadata") && achar_json_peek(&json) == ACHAR_JSON_OBJECT) {
            index->metadata = achar_json_skip(&json);
        } else {
            (void)achar_json_skip(&json);
        }
    }
    if (status == ACHAR_OK)
        status = achar_json_finish(&json, "the shard index", 0, err);
    bool is_other_json =
        !is_index && (status == ACHAR_OK || (status == ACHAR_E_CORRUPT && !index->metadata.data));
    if (is_other_json)
        return achar_fail(err, ACHAR_E_FORMAT, 0,
                          "not a checkpoint that achar reads: the file is JSON text without the "
                          "\"weight_map\" of a shard index");
    return status;
}

void achar_shard_index_free(achar_shard_index *index)
{
    achar_free(index->placements);
    achar_map_free(&index->by_tensor);
    *index = (achar_shard_index){0};
}
