/* Reads a checkpoint of torch.distributed.checkpoint. Its index places each chunk of each tensor,
 * and each entry that is no tensor, in a range of a rank's file. A range is a whole torch file.
 *
 * Each rank's file is a shard whose table has the storages of its chunks. */
#include <inttypes.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/error_context.h"
#include "base/memory.h"
#include "formats/dcp/index.h"
#include "read/nested.h"
#include "read/read_range.h"
#include "read/tiled_tensor.h"
#include "syntax/limits.h"

/* The pickle makes an object whose class is named like Metadata, and starts on its first attribute.
 * One that is damaged there would pass for a plain pickle without tensors, so its name counts too.
 */
static bool probe(const achar_reader *reader)
{
    static const char *const marks[] = {"Metadata", ")\x81", "state_dict_metadata"};
    if (reader->path && achar_ends_with(reader->path, "/.metadata"))
        return true;
    const unsigned char *at = reader->head[0] == 0x80 ? reader->head : NULL,
                        *end = reader->head + 256;
    for (size_t i = 0; at && i < ACHAR_COUNT(marks); i++)
        at = memmem(at, (size_t)(end - at), marks[i], strlen(marks[i]));
    return at != NULL;
}

static achar_status parse_index(achar_reader *reader, achar_dcp_index *index, achar_error *err)
{
    uint64_t size = reader->input.size;
    if (size > ACHAR_LIMIT_MANIFEST)
        return achar_fail(err, ACHAR_E_LIMIT, 0,
                          "the index has %" PRIu64 " bytes; the limit is %" PRIu64, size,
                          ACHAR_LIMIT_MANIFEST);
    void *bytes = achar_alloc(size);
    achar_status status =
        bytes ? achar_input_read(&reader->input, 0, bytes, size, err) : achar_fail_memory(err);
    if (status == ACHAR_OK)
        status = achar_dcp_index_read(index, (achar_bytes){bytes, size}, &reader->table.arena, err);
    achar_free(bytes);
    return achar_error_in(status, "index", reader->path ? reader->path : ".metadata", err);
}

static achar_status open_file(achar_reader *reader, const char *name, achar_error *err)
{
    achar_status status = achar_reader_add_shard(reader, name, ACHAR_NAMED_BYTES, err);
    if (status == ACHAR_OK)
        reader->shards[reader->shard_count - 1]->format = reader->format;
    return status;
}

/* `claimed` counts the bytes of each file's ranges. They cannot add up to more than it has, so no
 * file is parsed over and over. */
static achar_status check_range(const achar_reader *file, const achar_dcp_chunk *chunk,
                                uint64_t *claimed, achar_error *err)
{
    uint64_t size = file->input.size;
    if (!achar_within(chunk->offset, chunk->size, size))
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "it is cut short: it has %" PRIu64 " bytes, and the index places %" PRIu64
                          " at byte %" PRIu64,
                          size, chunk->size, chunk->offset);
    if ((*claimed += chunk->size) > size)
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "the index gives it ranges that overlap");
    return ACHAR_OK;
}

static achar_status open_files(achar_reader *reader, const achar_dcp_index *index, achar_error *err)
{
    achar_arena *arena = &reader->table.arena;
    uint64_t *claimed = achar_arena_array(arena, index->file_count, sizeof *claimed);
    reader->shards = achar_arena_array(arena, index->file_count, sizeof(achar_reader *));
    achar_status status = claimed && reader->shards ? ACHAR_OK : achar_fail_memory(err);
    for (size_t i = 0; status == ACHAR_OK && i < index->file_count; i++)
        status = open_file(reader, index->files[i], err);
    for (size_t i = 0; i < index->item_count; i++) {
        for (size_t j = 0; status == ACHAR_OK && j < index->items[i].chunk_count; j++) {
            const achar_dcp_chunk *chunk = &index->items[i].chunks[j];
            status = check_range(reader->shards[chunk->file], chunk, &claimed[chunk->file], err);
            status = achar_error_in(status, "shard", index->files[chunk->file], err);
        }
    }
    return status;
}

static achar_status copy_chunk(const achar_nested *nested, const achar_dcp_item *item,
                               const achar_dcp_chunk *chunk, achar_entry *entry, achar_error *err)
{
    const achar_table *table = &nested->reader->table;
    if (table->entry_count != 1 || strcmp(table->entries->name, "arr_0") != 0)
        return achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                          "its chunk is not one plain tensor");
    const achar_view *view = &table->entries->view;
    if (view->ndim != item->view.ndim ||
        memcmp(view->shape, chunk->shape, view->ndim * sizeof *view->shape) != 0)
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "its chunk has another shape than the index says");
    achar_status status = achar_nested_copy_entry(nested, table->entries, entry, err);
    entry->name = item->name;
    return status;
}

static achar_status read_chunk(achar_reader *file, const achar_dcp_item *item,
                               const achar_dcp_chunk *chunk, achar_entry *entry, achar_error *err)
{
    /* For safetensors, the index gives the size of the bare values, and no true offset. */
    uint64_t bare = item->view.dtype->size;
    for (size_t i = 0; i < item->view.ndim; i++)
        bare *= chunk->shape[i];
    if (chunk->size == bare)
        return achar_fail(
            err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
            "it was saved with SerializationFormat.SAFETENSORS, which achar does not read");
    achar_nested nested = {.outer = file, .place = {.offset = chunk->offset, .size = chunk->size}};
    achar_status status = achar_nested_open(&nested, err);
    if (status == ACHAR_E_FORMAT)
        status =
            achar_fail(err, ACHAR_E_CORRUPT, chunk->offset,
                       "the chunk at byte %" PRIu64 " is damaged: it is not a file of torch.save",
                       chunk->offset);
    if (status == ACHAR_OK)
        status = copy_chunk(&nested, item, chunk, entry, err);
    achar_reader_close(nested.reader);
    return status;
}

static achar_status add_tensor(achar_reader *reader, const achar_dcp_item *item, achar_error *err)
{
    achar_arena *arena = &reader->table.arena;
    achar_tiled_tensor *tiled = achar_arena_array(arena, 1, sizeof *tiled);
    achar_tile *tiles = achar_arena_array(arena, item->chunk_count, sizeof *tiles);
    achar_entry *entries = achar_arena_array(arena, item->chunk_count, sizeof *entries);
    if (!tiled || !tiles || !entries)
        return achar_fail_memory(err);
    for (size_t i = 0; i < item->chunk_count; i++) {
        const achar_dcp_chunk *chunk = &item->chunks[i];
        achar_reader *file = reader->shards[chunk->file];
        achar_status status = read_chunk(file, item, chunk, &entries[i], err);
        if (status != ACHAR_OK)
            return achar_error_in(status, "shard", file->path, err);
        tiles[i] = (achar_tile){.file = file,
                                .entry = &entries[i],
                                .corner = chunk->corner,
                                .corner_ndim = item->view.ndim};
    }
    *tiled =
        (achar_tiled_tensor){.view = item->view, .tiles = tiles, .tile_count = item->chunk_count};
    return achar_tiled_tensor_add(reader, item->name, tiled, err);
}

/* torch saves any other value as a torch file, which may hold tensors too. A custom planner may
 * write any bytes. */
static achar_status add_value(achar_reader *reader, const achar_dcp_item *item, achar_error *err)
{
    const achar_dcp_chunk *chunk = item->chunks;
    achar_member place = {.file = chunk->file + 1, .offset = chunk->offset, .size = chunk->size};
    achar_status status = achar_adopt_range(reader, place, item->name, err);
    if (status == ACHAR_E_FORMAT)
        return achar_reader_attach(reader, item->name, ACHAR_NONE, err);
    return achar_error_in(status, "shard", reader->shards[chunk->file]->path, err);
}

static achar_status read_index(achar_reader *reader, achar_error *err)
{
    achar_dcp_index index = {0};
    achar_status status = parse_index(reader, &index, err);
    if (status == ACHAR_OK)
        status = open_files(reader, &index, err);
    if (status == ACHAR_OK)
        reader->paths = index.paths;
    for (size_t i = 0; status == ACHAR_OK && i < index.item_count; i++) {
        const achar_dcp_item *item = &index.items[i];
        status = item->view.dtype ? add_tensor(reader, item, err) : add_value(reader, item, err);
        status = achar_error_in(status, item->view.dtype ? "tensor" : "entry", item->name, err);
    }
    for (size_t i = 0; status == ACHAR_OK && i < reader->shard_count; i++)
        status = achar_cache_new(&reader->shards[i]->cache, reader->shards[i], err);
    return status;
}

const achar_format achar_dcp_format = {
    .name = "dcp",
    .is_index = true,
    .lacks_repair = true,
    .probe = probe,
    .read_index = read_index,
};
