/* Appends an NPY header to a buffer. */
#ifndef ACHAR_SYNTAX_NPY_WRITE_H
#define ACHAR_SYNTAX_NPY_WRITE_H

#include "base/buffer.h"
#include "tensor/dtype.h"

/* Uses the oldest version that can hold the header, and pads it to a multiple of 64 bytes. */
void achar_npy_put_header(achar_buffer *out, const achar_dtype *dtype, const uint64_t *shape,
                          size_t ndim, bool fortran);

#endif
