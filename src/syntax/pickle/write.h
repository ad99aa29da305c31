/* Writes a graph of inert values as a pickle. */
#ifndef ACHAR_SYNTAX_PICKLE_WRITE_H
#define ACHAR_SYNTAX_PICKLE_WRITE_H

#include "base/buffer.h"
#include "syntax/pickle/read.h"

/* Appends the pickle of `root`, in the pickle's protocol or else in 2. Where possible it uses only
 * opcodes that torch.load(weights_only=True) accepts. Fails with ACHAR_E_MEMORY, or with
 * ACHAR_E_UNSUPPORTED for what no pickler writes: stray calls other than our own, or a cycle of
 * immutable values. */
achar_status achar_pickle_write(const achar_pickle *pickle, const achar_value *root,
                                achar_buffer *out, achar_error *err);

typedef enum achar_fate {
    ACHAR_KEPT,
    ACHAR_DROPPED,  /* a call or an atom that nothing needs any more */
    ACHAR_REPLACED, /* the result of a call, which has since been changed into another value */
} achar_fate;

/* Appends a pickle with the traced opcodes, and a STOP. Unlike achar_pickle_write, it keeps every
 * call and its place in the order, except as `fates` says for each traced value's id. */
achar_status achar_pickle_replay(const achar_pickle *pickle, const achar_trace *trace,
                                 const uint8_t *fates, achar_buffer *out, achar_error *err);

#endif
