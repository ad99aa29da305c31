#include "syntax/floats/decode.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/cursor.h"
#include "base/error.h"
#include "syntax/floats/layout.h"

#define BLOCK ACHAR_CRC_BLOCK

static achar_status refuse(const achar_floats_decoder *d, uint64_t block, const char *fault,
                           achar_error *err)
{
    return achar_fail(err, ACHAR_E_CORRUPT, d->offset,
                      "the compressed data of member '%s' is damaged: in block %" PRIu64 ", %s",
                      d->member->name, block, fault);
}

/* Sets `starts` for `count` blocks and the one after them. The index lists neither where the first
 * block starts nor where the last one ends, which is at the index itself. */
static achar_status read_starts(achar_floats_decoder *d, uint64_t first, uint64_t count,
                                achar_error *err)
{
    enum {
        WIDTH = ACHAR_FLOATS_START_SIZE
    };
    uint64_t listed = (d->member->size - 1) / BLOCK, index;
    if (!achar_sub(d->member->stored_size, listed * WIDTH, &index))
        return refuse(d, first, "the index is cut short", err);
    unsigned char bytes[(ACHAR_FLOATS_MOST_FETCHED + 1) * WIDTH];
    uint64_t low = achar_max(first, 1), end = achar_min(first + count, listed) + 1;
    achar_status status = low < end
                              ? achar_input_read(d->input, d->offset + index + (low - 1) * WIDTH,
                                                 bytes, (end - low) * WIDTH, err)
                              : ACHAR_OK;
    for (uint64_t i = 0, block = first; status == ACHAR_OK && i <= count; i++, block++) {
        d->starts[i] = block < low   ? 0
                       : block < end ? achar_load_le(bytes + (block - low) * WIDTH, WIDTH)
                                     : index;
        if (i && (d->starts[i] > index || d->starts[i] <= d->starts[i - 1] ||
                  d->starts[i] - d->starts[i - 1] > ACHAR_FLOATS_LONGEST_HEADER + BLOCK))
            status = refuse(d, block - 1, "the index gives an impossible length", err);
    }
    return status;
}

static achar_status fetch(achar_floats_decoder *d, uint64_t first, achar_error *err)
{
    uint64_t count = 1, end = achar_divide_up(d->expected_end, BLOCK);
    if (d->input->callback.read && end > first)
        count = achar_min(end - first, ACHAR_FLOATS_MOST_FETCHED);
    d->count = 0;
    achar_status status = read_starts(d, first, count, err);
    if (status != ACHAR_OK)
        return status;
    uint64_t offset = d->offset + d->starts[0], size = d->starts[count] - d->starts[0];
    if (!(d->stored = achar_input_peek(d->input, offset, size))) {
        d->fetched.size = 0;
        unsigned char *room = achar_buffer_extend(&d->fetched, size);
        status =
            room ? achar_input_read(d->input, offset, room, size, err) : achar_fail_memory(err);
        d->stored = room;
    }
    d->first = first;
    d->count = status == ACHAR_OK ? count : 0;
    return status;
}

static bool is_padded_exactly(achar_cursor stored, size_t size)
{
    if (stored.size != achar_max(stored.position, size / ACHAR_FLOATS_MOST_RATIO))
        return false;
    while (achar_cursor_left(&stored))
        if (achar_cursor_le(&stored, 1))
            return false;
    return true;
}

/* Decompresses the parts that are frames. The others are used where they lie. */
static achar_status open_block(achar_floats_decoder *d, uint64_t block, achar_cursor stored,
                               achar_error *err)
{
    achar_planes planes = {.size = achar_min(BLOCK, d->member->size - block * BLOCK)};
    planes.width = (uint8_t)achar_cursor_le(&stored, 1);
    planes.filter = (uint8_t)achar_cursor_le(&stored, 1);
    planes.base = (uint8_t)achar_cursor_le(&stored, 1);
    if (!achar_planes_are_valid(&planes))
        return refuse(d, block, "the filter is invalid", err);
    size_t count = achar_planes_part_count(&planes);
    achar_cursor lengths = stored;
    (void)achar_cursor_take(&stored, count * ACHAR_FLOATS_LENGTH_SIZE);

    d->parts.size = 0;
    unsigned char *room = achar_buffer_extend(&d->parts, planes.size);
    if (!room)
        return achar_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        size_t size = achar_planes_part_size(&planes, i);
        size_t length = achar_cursor_le(&lengths, ACHAR_FLOATS_LENGTH_SIZE);
        const unsigned char *part = achar_cursor_take(&stored, length);
        if (!part || length > size)
            return refuse(d, block, "a part has an impossible length", err);
        planes.parts[i] = length == size ? (unsigned char *)part : room;
        if (length == size)
            continue;
        achar_status status = achar_zstd_decompress(&d->zstd, room, size, part, length, err);
        if (status != ACHAR_OK)
            return status == ACHAR_E_CORRUPT && err ? refuse(d, block, err->message, err) : status;
        room += size;
    }
    if (!is_padded_exactly(stored, planes.size))
        return refuse(d, block, "the parts do not end where the block does", err);
    d->planes = planes;
    d->block = block;
    return ACHAR_OK;
}

static achar_status move_to(achar_floats_decoder *d, uint64_t block, achar_error *err)
{
    if (d->planes.size && d->block == block)
        return ACHAR_OK;
    d->planes.size = 0;
    achar_status status = block - d->first < d->count ? ACHAR_OK : fetch(d, block, err);
    if (status != ACHAR_OK)
        return status;
    const uint64_t *start = &d->starts[block - d->first];
    return open_block(d, block,
                      achar_cursor_over(d->stored + (*start - *d->starts), start[1] - *start), err);
}

void achar_floats_start(achar_floats_decoder *decoder, const achar_input *input,
                        const achar_member *member, uint64_t offset)
{
    decoder->input = input;
    decoder->member = member;
    decoder->offset = offset;
    decoder->expected_end = decoder->count = decoder->planes.size = 0;
}

achar_status achar_floats_read(achar_floats_decoder *decoder, uint64_t position, unsigned char *dst,
                               size_t size, achar_error *err)
{
    for (size_t done = 0, step; done < size; done += step, position += step) {
        achar_status status = move_to(decoder, position / BLOCK, err);
        if (status != ACHAR_OK)
            return status;
        step = achar_min(size - done, BLOCK - position % BLOCK);
        achar_planes_join(&decoder->planes, position % BLOCK, dst + done, step);
    }
    return ACHAR_OK;
}

void achar_floats_decoder_free(achar_floats_decoder *decoder)
{
    achar_buffer_free(&decoder->fetched);
    achar_buffer_free(&decoder->parts);
    achar_zstd_free(&decoder->zstd);
}
