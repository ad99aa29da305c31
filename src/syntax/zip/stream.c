#include "syntax/zip/stream.h"

#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/crc32.h"
#include "base/error.h"
#include "base/memory.h"

/* Small enough to be in the CPU's cache still when its CRC is taken. */
#define STEP ((size_t)256 << 10)

static void *allocate(void *context, unsigned count, unsigned size)
{
    (void)context;
    return achar_alloc((size_t)count * size);
}

static void release(void *context, void *block)
{
    (void)context;
    achar_free(block);
}

static unsigned char *room_for(achar_buffer *buffer, size_t size)
{
    buffer->size = 0;
    return achar_buffer_extend(buffer, size);
}

static achar_status start_inflater(achar_stream *stream, achar_error *err)
{
    z_stream *inflater = &stream->inflater;
    stream->inflated_all = false;
    stream->consumed = inflater->avail_in = 0;
    if (stream->has_inflater) {
        (void)inflateReset(inflater);
        return ACHAR_OK;
    }
    inflater->zalloc = allocate;
    inflater->zfree = release;
    stream->has_inflater = inflateInit2(inflater, -MAX_WBITS) == Z_OK;
    return stream->has_inflater ? ACHAR_OK : achar_fail_memory(err);
}

achar_status achar_stream_start(achar_stream *stream, const achar_input *input,
                                const achar_member *member, uint64_t offset, achar_error *err)
{
    stream->input = member->bytes ? achar_input_over(member->bytes, member->size) : *input;
    stream->member = member;
    stream->offset = member->bytes ? 0 : offset;
    stream->position = stream->crc = 0;
    if (member->flags & ACHAR_ZIP_ENCRYPTED_FLAG)
        return achar_fail(err, ACHAR_E_UNSUPPORTED, offset, "member '%s' is encrypted",
                          member->name);
    if (member->method == ACHAR_DEFLATED)
        return start_inflater(stream, err);
    if (member->method == ACHAR_FLOATS)
        achar_floats_start(&stream->floats, &stream->input, member, stream->offset);
    else if (member->method != ACHAR_STORED)
        return achar_fail(err, ACHAR_E_UNSUPPORTED, offset,
                          "member '%s' is compressed with ZIP method %u; achar reads only stored "
                          "and deflated members",
                          member->name, member->method);
    return ACHAR_OK;
}

achar_status achar_stream_open(achar_stream *stream, const achar_input *input,
                               const achar_member *member, achar_error *err)
{
    if (!member->in_zip || member->bytes)
        return achar_stream_start(stream, input, member, member->offset, err);
    achar_input near;
    size_t size = achar_min(member->end - member->header_offset, sizeof stream->headers);
    achar_status status =
        achar_input_hold(&near, input, member->header_offset, stream->headers, size, err);
    if (status == ACHAR_OK)
        status = achar_zip_locate(&near, member, &stream->local, err);
    if (status != ACHAR_OK)
        return status;
    return achar_stream_start(stream, &near, member, stream->local.member.offset, err);
}

static achar_status refuse_deflated(const achar_stream *stream, const char *fault, achar_error *err)
{
    return achar_fail(
        err, ACHAR_E_CORRUPT, stream->offset + stream->consumed - stream->inflater.avail_in,
        "the compressed data of member '%s' is damaged: %s", stream->member->name, fault);
}

/* Reads little at first and more each time, since the caller may want only a header. */
static achar_status feed_inflater(achar_stream *stream, achar_error *err)
{
    uint64_t most = stream->input.callback.read ? 8 * ACHAR_MIB : STEP;
    size_t size = achar_min(achar_min(512 + 4 * stream->consumed, most),
                            stream->member->stored_size - stream->consumed);
    uint64_t offset = stream->offset + stream->consumed;
    const unsigned char *bytes = achar_input_peek(&stream->input, offset, size);
    if (!bytes && size) {
        unsigned char *room = room_for(&stream->deflated, size);
        achar_status status = room ? achar_input_read(&stream->input, offset, room, size, err)
                                   : achar_fail_memory(err);
        if (status != ACHAR_OK)
            return status;
        bytes = room;
    }
    stream->inflater.next_in = bytes;
    stream->inflater.avail_in = (unsigned)size;
    stream->consumed += size;
    return ACHAR_OK;
}

achar_status achar_stream_inflate(achar_stream *stream, void *dst, size_t size, size_t *made,
                                  achar_error *err)
{
    z_stream *inflater = &stream->inflater;
    inflater->next_out = dst;
    inflater->avail_out = (unsigned)size;
    while (inflater->avail_out && !stream->inflated_all) {
        achar_status status = inflater->avail_in ? ACHAR_OK : feed_inflater(stream, err);
        if (status != ACHAR_OK)
            return status;
        int result = inflate(inflater, Z_NO_FLUSH);
        if (result == Z_MEM_ERROR)
            return achar_fail_memory(err);
        if (result != Z_OK && result != Z_STREAM_END)
            return refuse_deflated(stream, inflater->msg ? inflater->msg : "it is cut short", err);
        stream->inflated_all = result == Z_STREAM_END;
    }
    *made = size - inflater->avail_out;
    return ACHAR_OK;
}

static achar_status read_step(achar_stream *stream, unsigned char *dst, size_t size,
                              achar_error *err)
{
    bool has_crc = stream->member->has_crc, stored = stream->member->method == ACHAR_STORED;
    uint64_t offset = stream->offset + stream->position;
    const unsigned char *held = stored ? achar_input_peek(&stream->input, offset, size) : NULL;
    if (held && has_crc) {
        stream->crc = dst ? achar_crc32_copy(stream->crc, dst, held, size)
                          : achar_crc32(stream->crc, held, size);
        return ACHAR_OK;
    }
    if (!dst && !(dst = room_for(&stream->dropped, size)))
        return achar_fail_memory(err);
    size_t made = size;
    achar_status status;
    if (stored)
        status = achar_input_read(&stream->input, offset, dst, size, err);
    else if (stream->member->method == ACHAR_FLOATS)
        status = achar_floats_read(&stream->floats, stream->position, dst, size, err);
    else
        status = achar_stream_inflate(stream, dst, size, &made, err);
    if (status == ACHAR_OK && made < size)
        return refuse_deflated(stream, "it holds less than the directory says", err);
    if (status == ACHAR_OK && has_crc)
        stream->crc = achar_crc32(stream->crc, dst, size);
    return status;
}

achar_status achar_stream_read(achar_stream *stream, void *dst, uint64_t size, achar_error *err)
{
    const achar_member *member = stream->member;
    if (!achar_within(stream->position, size, member->size))
        return achar_fail(err, ACHAR_E_CORRUPT, stream->offset,
                          "'%s' is cut short: it has %" PRIu64 " bytes", member->name,
                          member->size);
    for (uint64_t done = 0; done < size;) {
        size_t step = achar_min(size - done, STEP);
        achar_status status =
            read_step(stream, dst ? (unsigned char *)dst + done : NULL, step, err);
        if (status != ACHAR_OK)
            return status;
        stream->position += step;
        done += step;
    }
    return ACHAR_OK;
}

achar_status achar_stream_advance(achar_stream *stream, uint64_t position, achar_error *err)
{
    uint32_t crc = stream->crc;
    achar_status status = ACHAR_OK;
    if (stream->member->method != ACHAR_DEFLATED)
        stream->position = position;
    else
        status = achar_stream_read(stream, NULL, position - stream->position, err);
    stream->crc = crc;
    return status;
}

achar_status achar_stream_finish(achar_stream *stream, achar_error *err)
{
    if (stream->member->method != ACHAR_DEFLATED)
        return ACHAR_OK;
    unsigned char surplus;
    size_t made = 0;
    achar_status status = achar_stream_inflate(stream, &surplus, 1, &made, err);
    if (status == ACHAR_OK && made)
        return refuse_deflated(stream, "it holds more than the directory says", err);
    return status;
}

void achar_stream_free(achar_stream *stream)
{
    if (stream->has_inflater)
        (void)inflateEnd(&stream->inflater);
    achar_buffer_free(&stream->local.room);
    achar_buffer_free(&stream->dropped);
    achar_buffer_free(&stream->deflated);
    achar_floats_decoder_free(&stream->floats);
}
