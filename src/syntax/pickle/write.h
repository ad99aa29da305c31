/* Writes a graph of inert values as a pickle. */
#ifndef ACHAR_SYNTAX_PICKLE_WRITE_H
#define ACHAR_SYNTAX_PICKLE_WRITE_H

#include "base/buffer.h"
#include "syntax/pickle/values.h"

/* Appends the pickle of `root`, in the pickle's protocol or else in 2. Where possible it uses only
 * opcodes that torch.load(weights_only=True) accepts. Fails with ACHAR_E_MEMORY, or with
 * ACHAR_E_UNSUPPORTED for what no pickler writes: stray calls other than our own, or a cycle of
 * immutable values. */
achar_status achar_pickle_write(const achar_pickle *pickle, const achar_value *root,
                                achar_buffer *out, achar_error *err);

#endif
