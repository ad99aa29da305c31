#include "formats/sharded/tiled_tensor.h"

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

static achar_status read_range(void *context, uint64_t address, void *dst, size_t size,
                               achar_error *err)
{
    const achar_tiled_tensor *tiled = context;
    achar_status status = ACHAR_OK;
    for (size_t i = 0; status == ACHAR_OK && i < tiled->tile_count; i++)
        status = read_tile(&tiled->view, &tiled->tiles[i], address, dst, size, err);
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
        return refuse_tile(tile, "has another type than the first", err);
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

static int by_sort_key(const void *a, const void *b)
{
    return achar_compare(((const achar_tile *)a)->sort_key, ((const achar_tile *)b)->sort_key);
}

/* Checks for overlaps by sweeping one dimension, comparing only tiles that intersect in it. */
static achar_status check_disjoint(achar_tiled_tensor *tiled, achar_error *err)
{
    achar_tile *tiles = tiled->tiles, *end = tiles + tiled->tile_count;
    size_t d = finest_dimension(&tiled->view, &tiles->entry->view);
    for (achar_tile *tile = tiles; tile < end; tile++)
        tile->sort_key = tile->corner[d];
    qsort(tiles, tiled->tile_count, sizeof *tiles, by_sort_key);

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

achar_status achar_tiled_tensor_assemble(achar_tiled_tensor *tiled, achar_error *err)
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
    tiled->input = (achar_input){.size = size, .fd = -1, .callback = {read_range, tiled}};
    return kept > 1 ? check_disjoint(tiled, err) : ACHAR_OK;
}
