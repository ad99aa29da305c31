#include "syntax/npy/read.h"

#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/error_context.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "syntax/limits.h"

/* The header's text, a Python dict literal. */

static void skip_spaces(achar_cursor *text)
{
    for (; achar_cursor_left(text); text->position++) {
        unsigned char c = text->data[text->position];
        if (c != ' ' && c != '\n' && c != '\t' && c != '\r')
            break;
    }
}

static bool accept(achar_cursor *text, const char *word)
{
    size_t length = strlen(word);
    skip_spaces(text);
    if (achar_cursor_left(text) < length || memcmp(text->data + text->position, word, length) != 0)
        return false;
    text->position += length;
    return true;
}

static bool accept_key(achar_cursor *text, const char *key)
{
    achar_cursor ahead = *text;
    const char *quote = accept(&ahead, "'") ? "'" : accept(&ahead, "\"") ? "\"" : NULL;
    if (!quote || !accept(&ahead, key) || !accept(&ahead, quote) || !accept(&ahead, ":"))
        return false;
    *text = ahead;
    return true;
}

static bool read_size(achar_cursor *text, uint64_t *size)
{
    skip_spaces(text);
    size_t start = text->position;
    for (*size = 0; achar_cursor_left(text); text->position++) {
        unsigned digit = text->data[text->position] - (unsigned)'0';
        if (digit > 9)
            break;
        if (!achar_mul(*size, 10, size) || !achar_add(*size, digit, size))
            return false;
    }
    bool found = text->position > start;
    (void)accept(text, "L"); /* Python 2's long */
    return found;
}

/* Counts, but does not keep, dimensions past the limit. */
static bool read_shape(achar_cursor *text, achar_npy_header *header)
{
    if (!accept(text, "("))
        return false;
    while (!accept(text, ")")) {
        uint64_t size;
        if (!read_size(text, &size))
            return false;
        if (header->ndim < ACHAR_MAX_DIMS)
            header->shape[header->ndim] = size;
        header->ndim++;
        if (!accept(text, ","))
            return accept(text, ")");
    }
    return true;
}

static achar_status parse(achar_cursor text, achar_npy_header *header, achar_arena *arena,
                          achar_error *err)
{
    bool has_order = false, has_shape = false, well_formed = accept(&text, "{");
    header->dtype = NULL;
    header->ndim = 0;
    while (well_formed && !accept(&text, "}")) {
        if (!header->dtype && accept_key(&text, "descr")) {
            size_t used = 0;
            skip_spaces(&text);
            achar_status status = achar_dtype_from_descr(&header->dtype, arena,
                                                         (const char *)text.data + text.position,
                                                         achar_cursor_left(&text), &used, err);
            if (status != ACHAR_OK)
                return status;
            text.position += used;
        } else if (!has_order && accept_key(&text, "fortran_order")) {
            header->fortran = accept(&text, "True");
            well_formed = has_order = header->fortran || accept(&text, "False");
        } else if (!has_shape && accept_key(&text, "shape")) {
            well_formed = has_shape = read_shape(&text, header);
        } else {
            well_formed = false;
        }
        if (well_formed && !accept(&text, ",")) {
            well_formed = accept(&text, "}");
            break;
        }
    }
    skip_spaces(&text);
    if (!well_formed || achar_cursor_left(&text))
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET, "it is malformed at character %zu",
                          text.position);
    if (!header->dtype || !has_order || !has_shape)
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "it lacks one of 'descr', 'fortran_order' and 'shape'");
    if (header->ndim > ACHAR_MAX_DIMS)
        return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                          "it has %zu dimensions; the limit is %d", header->ndim, ACHAR_MAX_DIMS);
    return ACHAR_OK;
}

/* The header's bytes. */

/* Converts `size` bytes at `room + size` to UTF-8 at `room`, and returns their new size. */
static size_t widen_latin1(unsigned char *room, size_t size)
{
    size_t made = 0;
    for (size_t i = 0; i < size; i++)
        made += achar_utf8_encode(room[size + i], (char *)room + made);
    return made;
}

static achar_status read_text(achar_stream *stream, size_t size, bool latin1,
                              achar_npy_header *header, achar_arena *arena, achar_error *err)
{
    unsigned char small[512];
    unsigned char *room = 2 * size <= sizeof small ? small : achar_alloc(2 * size);
    if (!room)
        return achar_fail_memory(err);
    achar_status status = achar_stream_read(stream, latin1 ? room + size : room, size, err);
    if (status == ACHAR_OK) {
        achar_cursor text = achar_cursor_over(room, latin1 ? widen_latin1(room, size) : size);
        status = parse(text, header, arena, err);
        status = achar_error_in(status, "the NPY header of", stream->member->name, err);
    }
    if (room != small)
        achar_free(room);
    return status;
}

achar_status achar_npy_read_header(achar_stream *stream, achar_npy_header *header,
                                   achar_arena *arena, achar_error *err)
{
    const char *name = stream->member->name;
    unsigned char start[12] = {0};
    achar_status status = achar_stream_read(stream, start, achar_min(stream->member->size, 8), err);
    if (status != ACHAR_OK)
        return status;
    if (memcmp(start, ACHAR_NPY_MAGIC, ACHAR_NPY_MAGIC_SIZE) != 0)
        return achar_fail(err, ACHAR_E_FORMAT, stream->offset, "'%s' is not an NPY array", name);
    unsigned major = start[6], minor = start[7];
    if ((status = achar_stream_read(stream, start + 8, major == 1 ? 2 : 4, err)) != ACHAR_OK)
        return status;
    if (major < 1 || major > 3 || minor != 0)
        return achar_fail(err, ACHAR_E_UNSUPPORTED, stream->offset,
                          "'%s' has NPY version %u.%u; achar reads 1.0 to 3.0", name, major, minor);
    uint64_t size = achar_load_le(start + 8, 4);
    if (!achar_within(stream->position, size, stream->member->size))
        return achar_fail(err, ACHAR_E_CORRUPT, stream->offset,
                          "the NPY header of '%s' is cut short", name);
    if (!achar_within(stream->position, size, ACHAR_LIMIT_NPY_HEADER))
        return achar_fail(err, ACHAR_E_LIMIT, stream->offset,
                          "the NPY header of '%s' has %" PRIu64 " bytes; the limit is %" PRIu64,
                          name, stream->position + size, ACHAR_LIMIT_NPY_HEADER);
    return read_text(stream, size, major < 3, header, arena, err);
}

static bool describes(const achar_npy_header *header, const achar_view *array)
{
    return achar_dtype_equal(header->dtype, array->dtype) && header->ndim == array->ndim &&
           (!array->ndim || !memcmp(header->shape, array->shape, array->ndim * sizeof(uint64_t))) &&
           achar_view_is_dense(array, header->fortran);
}

achar_status achar_npy_pass_header(achar_stream *stream, achar_error *err)
{
    const achar_member *member = stream->member;
    if (!member->array)
        return achar_stream_read(stream, NULL, member->data_offset, err);
    achar_npy_header header = {0};
    achar_arena arena = {0};
    achar_status status = achar_npy_read_header(stream, &header, &arena, err);
    bool agrees = status == ACHAR_OK && stream->position == member->data_offset &&
                  describes(&header, member->array);
    achar_arena_free(&arena);
    if (agrees || (status != ACHAR_OK && !achar_is_file_fault(status)))
        return status;
    return achar_fail(err, ACHAR_E_CORRUPT, stream->offset,
                      "the NPY header of member '%s' disagrees with the manifest", member->name);
}
