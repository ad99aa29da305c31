/* Reads any range of an untrusted member that the float codec wrote. Checks no CRC. */
#ifndef ACHAR_SYNTAX_FLOATS_DECODE_H
#define ACHAR_SYNTAX_FLOATS_DECODE_H

#include "base/buffer.h"
#include "io/input.h"
#include "syntax/floats/planes.h"
#include "syntax/floats/zstd.h"
#include "tensor/table.h"

#define ACHAR_FLOATS_MOST_FETCHED 16

/* Start from {0}. One decoder serves any number of members in turn. */
typedef struct achar_floats_decoder {
    const achar_input *input;
    const achar_member *member;
    uint64_t offset; /* of the member's stored bytes */

    /* The caller may set this to where it will stop reading. A callback, whose requests may cross a
     * network, is then asked for several blocks at once. */
    uint64_t expected_end;

    /* The blocks [first, first + count) as they are stored. */
    uint64_t first, count;
    uint64_t starts[ACHAR_FLOATS_MOST_FETCHED + 1];
    const unsigned char *stored;
    achar_buffer fetched;

    uint64_t block; /* the one in `planes`, if their size is not 0 */
    achar_planes planes;
    achar_buffer parts;
    achar_zstd zstd;
} achar_floats_decoder;

/* Borrows `input` and `member`. */
void achar_floats_start(achar_floats_decoder *decoder, const achar_input *input,
                        const achar_member *member, uint64_t offset);

/* Decodes bytes [position, position + size), which lie within the member's size. */
achar_status achar_floats_read(achar_floats_decoder *decoder, uint64_t position, unsigned char *dst,
                               size_t size, achar_error *err);

void achar_floats_decoder_free(achar_floats_decoder *decoder);

#endif
