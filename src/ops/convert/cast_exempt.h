/* The floating-point tensors that a change of dtype has to leave alone: a quantized tensor's
 * scales, and bytes that stand for another type. */
#ifndef ACHAR_OPS_CONVERT_CAST_EXEMPT_H
#define ACHAR_OPS_CONVERT_CAST_EXEMPT_H

#include "read/reader.h"

/* Sets `cast_exempt[i]` for each such entry. If training can go on from the output, an optimizer's
 * step counts are among them: bfloat16 cannot count past 256. */
achar_status achar_find_cast_exempt(const achar_reader *reader, bool resumable, bool *cast_exempt,
                                    achar_error *err);

/* Whether it is a number with a name such as optimizer.state.0.step. */
bool achar_is_step_count(const achar_entry *entry);

#endif
