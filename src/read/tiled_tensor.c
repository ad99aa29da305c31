#include "read/tiled_tensor.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/error_context.h"
#include "base/memory.h"
#include "syntax/limits.h"

/* A tile's elements have the same relative C order as in the full tensor, so any byte range of the
 * full tensor maps to one byte range of each tile. */

/* Counts the tile's bytes that come before `position` in the full tensor. */
static uint64_t bytes_before(const achar_view *full, const achar_tile *tile, uint64_t position)
{
    const uint64_t *shape = tile->entry->view.shape;
    uint64_t count = 0, slab = achar_view_nbytes(&tile->entry->view);
    for (size_t d = 0; d < full->ndim; d++) {
        uint64_t stride = (uint64_t)full->strides[d], index = position / stride;
        if (index < tile->corner[d])
            return count;
        if (index - tile->corner[d] >= shape[d])
            return count + slab;
        slab /= shape[d];
        count += (index - tile->corner[d]) * slab;
        position %= stride;
    }
    return count + position;
}

/* Returns the position in the full tensor of the tile's byte `count`. */
static uint64_t position_of(const achar_view *full, const achar_tile *tile, uint64_t count)
{
    const uint64_t *shape = tile->entry->view.shape;
    uint64_t position = count % full->dtype->size, element = count / full->dtype->size;
    for (size_t d = full->ndim; d-- > 0; element /= shape[d])
        position += (tile->corner[d] + element % shape[d]) * (uint64_t)full->strides[d];
    return position;
}

/* Returns the size of the runs that are contiguous in both the tile and the full tensor. */
static uint64_t run_size(const achar_view *full, const achar_tile *tile)
{
    const uint64_t *shape = tile->entry->view.shape;
    for (size_t d = full->ndim; d-- > 0;)
        if (d == 0 || shape[d] != full->shape[d])
            return shape[d] * (uint64_t)full->strides[d];
    return full->dtype->size;
}

static achar_status read_from_shard(const achar_tile *tile, uint64_t begin, void *dst, size_t size,
                                    achar_error *err)
{
    achar_status status = achar_read_values(tile->file, tile->entry, begin, dst, size, NULL, err);
    return achar_error_in(status, "shard", tile->file->path, err);
}

/* Fills in the tile's part of the `size` bytes at `address` in the full tensor. */
static achar_status read_tile(const achar_view *full, const achar_tile *tile, uint64_t address,
                              unsigned char *dst, size_t size, achar_error *err)
{
    uint64_t begin = bytes_before(full, tile, address);
    uint64_t end = bytes_before(full, tile, address + size), run = run_size(full, tile);
    if (begin == end)
        return ACHAR_OK;
    if (begin / run == (end - 1) / run)
        return read_from_shard(tile, begin, dst + (position_of(full, tile, begin) - address),
                               end - begin, err);

    unsigned char *values = achar_alloc(end - begin);
    if (!values)
        return achar_fail_memory(err);
    achar_status status = read_from_shard(tile, begin, values, end - begin, err);
    for (uint64_t at = begin, stop; status == ACHAR_OK && at < end; at = stop) {
        stop = achar_min((at / run + 1) * run, end);
        memcpy(dst + (position_of(full, tile, at) - address), values + (at - begin), stop - at);
    }
    achar_free(values);
    return status;
}

/* Returns the first tile that may have bytes at `address` or after it. */
static const achar_tile *first_to_reach(const achar_tiled_tensor *tiled, uint64_t address)
{
    size_t low = 0, high = tiled->tile_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (tiled->tiles[middle].reach < address)
            low = middle + 1;
        else
            high = middle;
    }
    return &tiled->tiles[low];
}

static achar_status read_range(void *context, uint64_t address, void *dst, size_t size,
                               achar_error *err)
{
    const achar_tiled_tensor *tiled = context;
    const achar_tile *tile = first_to_reach(tiled, address),
                     *end = tiled->tiles + tiled->tile_count;
    achar_status status = ACHAR_OK;
    for (; status == ACHAR_OK && tile < end && tile->start < address + size; tile++)
        status = read_tile(&tiled->view, tile, address, dst, size, err);
    return status;
}

/* Tiles cover the tensor if they lie inside it, add up to its size and do not overlap. */

static achar_status refuse_tile(const achar_tile *tile, const char *fault, achar_error *err)
{
    return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET, "its part '%s' in '%s' %s",
                      tile->entry->name, tile->file->path, fault);
}

static achar_status check_tile(const achar_view *full, const achar_tile *tile, achar_error *err)
{
    const achar_view *view = &tile->entry->view;
    if (!achar_dtype_equal(view->dtype, full->dtype))
        return refuse_tile(tile, "has another type", err);
    if (view->ndim != full->ndim || tile->corner_ndim != full->ndim)
        return refuse_tile(tile, "has another number of dimensions", err);
    for (size_t d = 0; d < full->ndim; d++)
        if (!achar_within(tile->corner[d], view->shape[d], full->shape[d]))
            return refuse_tile(tile, "lies outside it", err);
    return achar_entry_check_readable(tile->entry, err);
}

static bool overlap(const achar_tile *a, const achar_tile *b)
{
    for (size_t d = 0; d < a->corner_ndim; d++)
        if (a->corner[d] >= b->corner[d] + b->entry->view.shape[d] ||
            b->corner[d] >= a->corner[d] + a->entry->view.shape[d])
            return false;
    return true;
}

/* Returns the dimension that is cut into the most pieces, where the fewest tiles share a range. */
static size_t finest_dimension(const achar_view *full, const achar_view *tile)
{
    size_t finest = 0;
    for (size_t d = 1; d < full->ndim; d++)
        if (full->shape[d] / tile->shape[d] > full->shape[finest] / tile->shape[finest])
            finest = d;
    return finest;
}

static int by_start(const void *a, const void *b)
{
    return achar_compare(((const achar_tile *)a)->start, ((const achar_tile *)b)->start);
}

/* Checks for overlaps by sweeping one dimension, comparing only tiles that intersect in it. */
static achar_status check_disjoint(achar_tiled_tensor *tiled, achar_error *err)
{
    achar_tile *tiles = tiled->tiles, *end = tiles + tiled->tile_count;
    size_t d = finest_dimension(&tiled->view, &tiles->entry->view);
    for (achar_tile *tile = tiles; tile < end; tile++)
        tile->start = tile->corner[d];
    qsort(tiles, tiled->tile_count, sizeof *tiles, by_start);

    uint64_t steps = (uint64_t)tiled->tile_count * ACHAR_LIMIT_TILE_STEPS;
    for (const achar_tile *a = tiles; a < end; a++) {
        uint64_t reach = a->corner[d] + a->entry->view.shape[d];
        for (const achar_tile *b = a + 1; b < end && b->corner[d] < reach; b++) {
            if (overlap(a, b))
                return refuse_tile(b, "overlaps another", err);
            if (steps-- == 0)
                return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                                  "its parts lie beside too many others; the limit is %u for each",
                                  ACHAR_LIMIT_TILE_STEPS);
        }
    }
    return ACHAR_OK;
}

/* Also drops the empty tiles. */
static achar_status check_cover(achar_tiled_tensor *tiled, achar_error *err)
{
    uint64_t size = achar_view_nbytes(&tiled->view), missing = size;
    size_t kept = 0;
    for (size_t i = 0; i < tiled->tile_count; i++) {
        achar_tile tile = tiled->tiles[i];
        uint64_t tile_size = achar_view_nbytes(&tile.entry->view);
        if (tile_size == 0)
            continue;
        achar_status status = check_tile(&tiled->view, &tile, err);
        if (status != ACHAR_OK)
            return status;
        if (!achar_sub(missing, tile_size, &missing))
            return refuse_tile(&tile, "overlaps another", err);
        tiled->tiles[kept++] = tile;
    }
    if (missing)
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "its parts lack %" PRIu64 " of its %" PRIu64 " bytes", missing, size);
    tiled->tile_count = kept;
    return kept > 1 ? check_disjoint(tiled, err) : ACHAR_OK;
}

/* Orders the tiles by their first bytes, so that a read need not look at each of thousands. */
static void order_tiles(achar_tiled_tensor *tiled)
{
    achar_tile *tiles = tiled->tiles, *end = tiles + tiled->tile_count;
    for (achar_tile *tile = tiles; tile < end; tile++)
        tile->start = position_of(&tiled->view, tile, 0);
    qsort(tiles, tiled->tile_count, sizeof *tiles, by_start);
    uint64_t reach = 0;
    for (achar_tile *tile = tiles; tile < end; tile++) {
        uint64_t last = position_of(&tiled->view, tile, achar_view_nbytes(&tile->entry->view) - 1);
        tile->reach = reach = achar_max(reach, last);
    }
}

static uint64_t size_with_shards(const achar_reader *reader)
{
    uint64_t size = reader->input.size;
    for (size_t i = 0; i < reader->shard_count; i++)
        size += reader->shards[i]->input.size;
    return size;
}

/* Limits the size, since one stored tensor can serve as many parts and can itself be a
 * broadcast. */
static achar_status check_expansion(const achar_reader *reader, uint64_t size, achar_error *err)
{
    if (size <= ACHAR_LIMIT_EXPANSION_FLOOR)
        return ACHAR_OK;
    uint64_t stored = 0;
    for (size_t i = 0; i < reader->shard_count; i++)
        stored += size_with_shards(reader->shards[i]);
    if (size / ACHAR_LIMIT_EXPANSION <= stored)
        return ACHAR_OK;
    return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                      "it makes %" PRIu64 " bytes of files that have %" PRIu64
                      "; the limit on expansion is %u times",
                      size, stored, ACHAR_LIMIT_EXPANSION);
}

achar_status achar_tiled_tensor_add(achar_reader *reader, const char *name,
                                    achar_tiled_tensor *tiled, achar_error *err)
{
    achar_table *table = &reader->table;
    achar_entry *entry = achar_table_add_entry(table);
    achar_member *member = achar_table_add_member(table);
    if (!entry || !member)
        return achar_fail_memory(err);
    *entry = (achar_entry){.name = name,
                           .view = tiled->view,
                           .member = table->member_count - 1,
                           .traits.kind = ACHAR_KIND_TORCH};
    achar_status status = achar_entry_make_dense(entry, &table->arena, false, NULL, err);
    if (status != ACHAR_OK)
        return status;
    tiled->view = entry->view;
    if ((status = check_cover(tiled, err)) != ACHAR_OK)
        return status;
    order_tiles(tiled);
    uint64_t size = achar_view_nbytes(&tiled->view);
    tiled->input =
        (achar_input){.size = size, .fd = -1, .callback = {.read = read_range, .context = tiled}};
    *member =
        (achar_member){.name = name, .stored_size = size, .size = size, .assembled = &tiled->input};
    for (const achar_tile *tile = tiled->tiles; tile < tiled->tiles + tiled->tile_count; tile++)
        member->lacks_checks |=
            !achar_member_is_checked(&tile->file->table.members[tile->entry->member]);
    return check_expansion(reader, size, err);
}
