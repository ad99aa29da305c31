/* Reads an untrusted NPY header of any version. */
#ifndef ACHAR_SYNTAX_NPY_READ_H
#define ACHAR_SYNTAX_NPY_READ_H

#include "syntax/zip/stream.h"

#define ACHAR_NPY_MAGIC "\x93NUMPY"
#define ACHAR_NPY_MAGIC_SIZE 6

typedef struct achar_npy_header {
    const achar_dtype *dtype;
    uint64_t shape[ACHAR_MAX_DIMS];
    size_t ndim;
    bool fortran;
} achar_npy_header;

/* Reads the header at the start of a stream, and leaves the stream at the data. A dtype that is
 * not static goes into `arena`. Fails with ACHAR_E_FORMAT if the magic string is missing. */
achar_status achar_npy_read_header(achar_stream *stream, achar_npy_header *header,
                                   achar_arena *arena, achar_error *err);

/* Moves a stream from the start of its member to the data. If the member has an `array`, checks
 * that the header describes it. */
achar_status achar_npy_pass_header(achar_stream *stream, achar_error *err);

#endif
