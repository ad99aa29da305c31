/* Reads the options that a user gives as text, for the command, Python and the C API alike. */
#ifndef ACHAR_OPS_EXPORT_OPTIONS_H
#define ACHAR_OPS_EXPORT_OPTIONS_H

#include "tensor/dtype.h"

/* Finds a type that tensors can be cast to, by a name such as bfloat16, bf16 or torch.half.
 * Returns NULL for any other text. */
const achar_dtype *achar_parse_cast_type(const char *name);

/* Parses a size such as 500MB, 1.5G or 2GiB. Returns 0 for any other text. */
uint64_t achar_parse_size(const char *text);

#endif
