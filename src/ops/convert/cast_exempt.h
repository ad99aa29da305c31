/* Finds the floating-point tensors that --dtype must not cast: a quantized tensor's scales, and
 * entries that the pickle reinterprets as another type. */
#ifndef ACHAR_OPS_CONVERT_CAST_EXEMPT_H
#define ACHAR_OPS_CONVERT_CAST_EXEMPT_H

#include "read/reader.h"

/* Sets `cast_exempt[i]` for each such entry. If the output is `resumable`, an optimizer's step
 * counts are exempt too: bfloat16 cannot count past 256. */
achar_status achar_find_cast_exempt(const achar_reader *reader, bool resumable, bool *cast_exempt,
                                    achar_error *err);

/* Whether it is a scalar with a name such as optimizer.state.0.step. */
bool achar_is_step_count(const achar_entry *entry);

#endif
