/* The pickle is a Metadata, or an object of a subclass. Its `state_dict_metadata` gives each name
 * a dtype, a size and chunks, or else marks it as bytes. Its `storage_data` maps a name and a
 * chunk's offsets to a range of a file. */
#include "formats/dcp/index.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/error_context.h"
#include "io/file.h"
#include "read/torch/pickle.h"
#include "syntax/json/write.h"
#include "syntax/limits.h"
#include "tensor/names.h"

enum {
    BYTES_PER_STEP = 16
};

typedef struct parser {
    achar_dcp_index *index;
    achar_arena *arena, *scratch;
    achar_map files;
    const achar_values *storage; /* the pairs of `storage_data` */
    achar_map places;            /* from the key of a chunk to its position there */
    achar_buffer key;
    uint64_t steps, most_steps; /* the pickle may refer to one large value many times */
} parser;

static achar_status malformed(const parser *p, const char *what, achar_error *err)
{
    if (p->steps > p->most_steps)
        return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                          "the index's shared references expand past the limit of %" PRIu64
                          " steps",
                          p->most_steps);
    return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET, "the index has no valid %s", what);
}

/* Past the limit, every attribute is missing. */
static achar_value *attribute(parser *p, const achar_value *object, const char *name)
{
    achar_value *state = achar_value_state(object);
    const achar_values *pairs = achar_value_pairs(state);
    p->steps += pairs ? pairs->count / 2 : 0;
    return p->steps <= p->most_steps ? achar_value_get(state, name) : NULL;
}

static bool as_text(parser *p, const achar_value *value, achar_text *text)
{
    if (!achar_value_is_text(value))
        return false;
    *text = value->text;
    p->steps += text->size / BYTES_PER_STEP;
    return p->steps <= p->most_steps;
}

static bool as_count(const achar_value *value, uint64_t *count)
{
    if (!achar_value_is(value, ACHAR_VALUE_INT) || value->integer < 0)
        return false;
    *count = (uint64_t)value->integer;
    return true;
}

typedef struct sizes {
    uint64_t at[ACHAR_MAX_DIMS];
    size_t count;
} sizes;

static bool as_sizes(parser *p, const achar_value *value, sizes *sizes)
{
    if (achar_value_is_call_of(value, "torch", "Size"))
        value = achar_value_argument(value, 0);
    if ((!achar_value_is(value, ACHAR_VALUE_TUPLE) && !achar_value_is(value, ACHAR_VALUE_LIST)) ||
        value->items.count > ACHAR_MAX_DIMS)
        return false;
    p->steps += sizes->count = value->items.count;
    for (size_t i = 0; i < sizes->count; i++)
        if (!as_count(value->items.at[i], &sizes->at[i]))
            return false;
    return true;
}

static const uint64_t *keep_sizes(parser *p, const sizes *sizes)
{
    return achar_arena_copy(p->arena, sizes->at, sizes->count * sizeof *sizes->at);
}

static const char *keep_name(parser *p, achar_text name)
{
    p->key.size = 0;
    achar_put_escaped(&p->key, name, false);
    const char *escaped = achar_buffer_text(&p->key);
    return escaped ? achar_arena_text(p->arena, escaped, p->key.size) : NULL;
}

/* Sets `key` to what identifies a chunk. Returns false when memory runs out. */
static bool make_key(parser *p, achar_text name, const sizes *corner)
{
    p->key.size = 0;
    p->steps += name.size / BYTES_PER_STEP;
    achar_buffer_put_byte(&p->key, (unsigned char)corner->count);
    achar_buffer_put(&p->key, corner->at, corner->count * sizeof *corner->at);
    achar_buffer_put(&p->key, name.data, name.size);
    return !p->key.failed;
}

static achar_status map_places(parser *p, achar_error *err)
{
    for (size_t i = 0; i < p->storage->count; i += 2) {
        const achar_value *offset = attribute(p, p->storage->at[i], "offset");
        achar_text name;
        sizes corner;
        corner.count = 0;
        if (!as_text(p, attribute(p, p->storage->at[i], "fqn"), &name) ||
            (offset && offset->kind != ACHAR_VALUE_NONE && !as_sizes(p, offset, &corner)))
            return malformed(p, "key in its storage_data", err);
        const void *key = make_key(p, name, &corner)
                              ? achar_arena_copy(p->scratch, p->key.data, p->key.size)
                              : NULL;
        size_t *place = key ? achar_map_place(&p->places, key, p->key.size) : NULL;
        if (!place)
            return achar_fail_memory(err);
        *place = i + 1;
    }
    return ACHAR_OK;
}

static achar_status number_file(parser *p, achar_text path, size_t *number, achar_error *err)
{
    achar_dcp_index *index = p->index;
    size_t *place = achar_map_place(&p->files, path.data, path.size);
    if (!place)
        return achar_fail_memory(err);
    if ((*number = *place) != ACHAR_NONE)
        return ACHAR_OK;
    const char *name = achar_arena_text(p->arena, path.data, path.size);
    if (!name)
        return achar_fail_memory(err);
    if (strlen(name) != path.size || !achar_stays_in_folder(name))
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "the index names '%.200s', which is not a file inside its folder", name);
    if (index->file_count == ACHAR_LIMIT_SHARDS)
        return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                          "the index names more files than the limit of %u", ACHAR_LIMIT_SHARDS);
    *number = *place = index->file_count++;
    index->files[*number] = name;
    return ACHAR_OK;
}

static achar_status locate(parser *p, achar_text name, const sizes *corner, achar_dcp_chunk *chunk,
                           achar_error *err)
{
    if (!make_key(p, name, corner))
        return achar_fail_memory(err);
    size_t position = achar_map_get(&p->places, p->key.data, p->key.size);
    const achar_value *place = position == ACHAR_NONE ? NULL : p->storage->at[position];
    achar_text path, transform;
    if (as_text(p, achar_value_item(attribute(p, place, "transform_descriptors"), 0), &transform))
        return achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                          "it was saved through the extension '%.*s', which achar does not read",
                          (int)achar_min(transform.size, 100), transform.data);
    if (!as_text(p, attribute(p, place, "relative_path"), &path) ||
        !as_count(attribute(p, place, "offset"), &chunk->offset) ||
        !as_count(attribute(p, place, "length"), &chunk->size))
        return malformed(p, "place in a file for one of its chunks", err);
    return number_file(p, path, &chunk->file, err);
}

static achar_status read_chunk(parser *p, achar_text name, const achar_value *value,
                               achar_dcp_item *item, achar_error *err)
{
    sizes corner, shape;
    if (!as_sizes(p, attribute(p, value, "offsets"), &corner) ||
        !as_sizes(p, attribute(p, value, "sizes"), &shape) || corner.count != item->view.ndim ||
        shape.count != item->view.ndim)
        return malformed(p, "shape for one of its chunks", err);
    for (size_t i = 0; i < shape.count; i++)
        if (!shape.at[i])
            return ACHAR_OK;
    achar_dcp_chunk *chunk = &item->chunks[item->chunk_count++];
    if (!(chunk->corner = keep_sizes(p, &corner)) || !(chunk->shape = keep_sizes(p, &shape)))
        return achar_fail_memory(err);
    return locate(p, name, &corner, chunk, err);
}

static achar_status read_tensor(parser *p, achar_text name, const achar_value *value,
                                achar_dcp_item *item, achar_error *err)
{
    const achar_value *properties = attribute(p, value, "properties"),
                      *chunks = attribute(p, value, "chunks");
    sizes shape;
    if (!as_sizes(p, attribute(p, value, "size"), &shape) ||
        !achar_value_is(chunks, ACHAR_VALUE_LIST))
        return malformed(p, "shape for it", err);
    const achar_value *dtype = achar_value_item(achar_value_state(properties), 0);
    if (!dtype) /* The properties may be pickled as a tuple or as ordinary attributes. */
        dtype = attribute(p, properties, "dtype");
    if (!(item->view.dtype = achar_as_torch_dtype(dtype)))
        return achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                          "its dtype is one that achar does not know");
    item->view.ndim = shape.count;
    item->view.shape = keep_sizes(p, &shape);
    item->chunks = achar_arena_array(p->arena, chunks->items.count, sizeof *item->chunks);
    achar_status status = item->view.shape && item->chunks ? ACHAR_OK : achar_fail_memory(err);
    for (size_t i = 0; status == ACHAR_OK && i < chunks->items.count; i++)
        status = read_chunk(p, name, chunks->items.at[i], item, err);
    return status;
}

static achar_status read_item(parser *p, const achar_value *key, const achar_value *value,
                              achar_dcp_item *item, achar_error *err)
{
    achar_text name;
    if (!as_text(p, key, &name))
        return malformed(p, "name for an entry", err);
    if (!(item->name = keep_name(p, name)))
        return achar_fail_memory(err);
    if (achar_value_state(value))
        return achar_error_in(read_tensor(p, name, value, item, err), "tensor", item->name, err);
    if (!(item->chunks = achar_arena_array(p->arena, 1, sizeof *item->chunks)))
        return achar_fail_memory(err);
    item->chunk_count = 1;
    return achar_error_in(locate(p, name, &(sizes){0}, item->chunks, err), "entry", item->name,
                          err);
}

static achar_status read_items(parser *p, const achar_value *root, achar_error *err)
{
    achar_dcp_index *index = p->index;
    const achar_values *items = achar_value_pairs(attribute(p, root, "state_dict_metadata"));
    if (!items || !(p->storage = achar_value_pairs(attribute(p, root, "storage_data"))))
        return malformed(p, items ? "storage_data" : "state_dict_metadata", err);
    index->item_count = items->count / 2;
    index->items = achar_arena_array(p->arena, index->item_count, sizeof *index->items);
    index->files = achar_arena_array(p->arena, achar_min(p->storage->count, ACHAR_LIMIT_SHARDS),
                                     sizeof *index->files);
    achar_status status =
        index->items && index->files ? map_places(p, err) : achar_fail_memory(err);
    for (size_t i = 0; status == ACHAR_OK && i < index->item_count; i++)
        status = read_item(p, items->at[2 * i], items->at[2 * i + 1], &index->items[i], err);
    return status;
}

/* The default planner notes the keys that it joined into each name. */
static achar_status read_paths(parser *p, const achar_value *root, achar_error *err)
{
    const achar_values *pairs = achar_value_pairs(attribute(p, root, "planner_data"));
    achar_buffer json = {0};
    achar_json_begin(&json, NULL, '{');
    for (size_t i = 0; pairs && i < pairs->count; i += 2) {
        const achar_value *path = pairs->at[i + 1];
        achar_text name, key;
        if (!achar_value_is(path, ACHAR_VALUE_TUPLE) || !path->items.count ||
            !as_text(p, pairs->at[i], &name) ||
            !as_text(p, path->items.at[path->items.count - 1], &key))
            continue;
        achar_json_add_key(&json, name);
        achar_json_begin(&json, NULL, '[');
        achar_json_put_string(&json, key.data, key.size);
        achar_json_end(&json, "]");
    }
    achar_json_end(&json, "}");
    const char *kept = json.failed ? NULL : achar_arena_copy(p->arena, json.data, json.size);
    p->index->paths = (achar_text){kept, json.size};
    achar_buffer_free(&json);
    return kept ? ACHAR_OK : achar_fail_memory(err);
}

achar_status achar_dcp_index_read(achar_dcp_index *index, achar_bytes bytes, achar_arena *arena,
                                  achar_error *err)
{
    *index = (achar_dcp_index){0};
    achar_pickle pickle;
    achar_status status = achar_pickle_read(&pickle, bytes.data, bytes.size, err);
    if (status != ACHAR_OK)
        return status;
    parser p = {.index = index,
                .arena = arena,
                .scratch = &pickle.arena,
                .most_steps =
                    ACHAR_LIMIT_PATH_STEPS_FLOOR + (uint64_t)bytes.size * ACHAR_LIMIT_PATH_STEPS};
    status = read_items(&p, pickle.root, err);
    if (status == ACHAR_OK)
        status = read_paths(&p, pickle.root, err);
    achar_map_free(&p.files);
    achar_map_free(&p.places);
    achar_buffer_free(&p.key);
    achar_pickle_free(&pickle);
    return status;
}
