/* Buffers the bytes of a pickle stream, and cuts them into pickle frames from protocol 4 on. */
#ifndef ACHAR_WALK_OUTPUT_H
#define ACHAR_WALK_OUTPUT_H

#include "state.h"

#define FRAME_TARGET 65536

typedef struct {
    PyObject *bytes;
    char *at;         /* where the next byte goes */
    char *limit;      /* the end of the buffer or of the frame's target size, whichever is first */
    Py_ssize_t frame; /* the offset of the open frame's header, or -1 */
    uint64_t taken;   /* how many bytes have left the buffer */
    bool framed;
    bool due; /* a frame has filled up: time to flush and check for signals */
} output;

int output_make_room(output *out, size_t size);

/* Reserves `size` bytes, which the caller must fill with complete opcodes. Runs no Python code. */
static inline char *output_claim(output *out, size_t size)
{
    if (out->limit - out->at < (ptrdiff_t)size && output_make_room(out, size) < 0)
        return NULL;
    char *at = out->at;
    out->at += size;
    return at;
}

static inline Py_ssize_t output_size(const output *out)
{
    return out->at - PyBytes_AS_STRING(out->bytes);
}

static inline uint64_t output_total(const output *out)
{
    return out->taken + (uint64_t)output_size(out);
}

/* Starts a stream with its PROTO opcode. */
int output_start(output *out, int protocol);

void output_end_frame(output *out);

/* Appends bytes outside any frame. */
int output_append_unframed(output *out, const void *data, size_t size);

/* Removes and returns the bytes from `offset` to the open frame, or to the end if none is open. */
PyObject *output_take(output *out, Py_ssize_t offset);

/* Ends the stream and returns what is left of it, without a copy. */
PyObject *output_finish(output *out);

#endif
