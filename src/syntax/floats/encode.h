/* Codes the blocks of a member with the float codec. */
#ifndef ACHAR_SYNTAX_FLOATS_ENCODE_H
#define ACHAR_SYNTAX_FLOATS_ENCODE_H

#include "base/buffer.h"
#include "syntax/floats/layout.h"
#include "syntax/floats/zstd.h"
#include "tensor/dtype.h"

/* Start from {0}. One thread uses it at a time. */
typedef struct achar_floats_encoder {
    achar_zstd zstd;
    achar_buffer frame;
} achar_floats_encoder;

/* Codes a block of up to ACHAR_CRC_BLOCK bytes into `dst`, which has room for
 * ACHAR_FLOATS_LONGEST_HEADER more. Any bytes come back exactly; `dtype` only says how to make them
 * small. */
achar_status achar_floats_encode(achar_floats_encoder *encoder, unsigned char *dst,
                                 size_t *coded_size, const unsigned char *block, size_t size,
                                 const achar_dtype *dtype, achar_error *err);

void achar_floats_encoder_free(achar_floats_encoder *encoder);

#endif
