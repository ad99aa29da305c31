/* Reads a member's bytes in order, decompressing them if needed, and computes their CRC. */
#ifndef ACHAR_SYNTAX_ZIP_STREAM_H
#define ACHAR_SYNTAX_ZIP_STREAM_H

#define ZLIB_CONST
#include <zlib.h>

#include "syntax/floats/decode.h"
#include "syntax/zip/read.h"

/* Start from {0}. One stream serves any number of members in turn, and must not be moved. */
typedef struct achar_stream {
    const achar_member *member;
    uint64_t offset;   /* of its stored bytes in the file */
    uint64_t position; /* in its inflated bytes */
    uint32_t crc;      /* of what was read since the caller last zeroed this, if it `has_crc` */

    achar_input input;
    achar_zip_local local;
    achar_buffer dropped; /* scratch space for skipped bytes */

    z_stream inflater;
    bool has_inflater;
    bool inflated_all;
    uint64_t consumed; /* of the stored bytes, those given to the inflater */
    achar_buffer deflated;

    achar_floats_decoder floats;

    unsigned char headers[2048]; /* so that one read fetches the ZIP and NPY headers */
} achar_stream;

/* Starts on a member, after checking its local header. Borrows what `input` has. */
achar_status achar_stream_open(achar_stream *stream, const achar_input *input,
                               const achar_member *member, achar_error *err);

/* Starts on a member whose stored bytes are known to be at `offset`. */
achar_status achar_stream_start(achar_stream *stream, const achar_input *input,
                                const achar_member *member, uint64_t offset, achar_error *err);

/* Reads exactly `size` bytes. With no `dst`, they only go into the CRC. */
achar_status achar_stream_read(achar_stream *stream, void *dst, uint64_t size, achar_error *err);

/* Moves to `position` without taking a CRC. In a deflated member, it cannot move back. */
achar_status achar_stream_advance(achar_stream *stream, uint64_t position, achar_error *err);

/* For a deflated member of unknown size: gives `size` bytes, or fewer at its end. */
achar_status achar_stream_inflate(achar_stream *stream, void *dst, size_t size, size_t *made,
                                  achar_error *err);

/* Checks, after the last read, that the deflated data ends there too. */
achar_status achar_stream_finish(achar_stream *stream, achar_error *err);

void achar_stream_free(achar_stream *stream);

#endif
