/* The floating-point tensors that a change of dtype has to leave alone: a quantized tensor's
 * scales, and bytes that stand for another type. */
#ifndef ACHAR_ARCHIVE_UNROUNDED_H
#define ACHAR_ARCHIVE_UNROUNDED_H

#include "archive/reader.h"

/* Sets `unrounded[i]` for each such entry. If training can go on from the output, an optimizer's
 * step counts are among them: bfloat16 cannot count past 256. */
achar_status achar_find_unrounded(const achar_reader *reader, bool resumable, bool *unrounded,
                                  achar_error *err);

/* Whether it is a number with a name such as optimizer.state.0.step. */
bool achar_is_step_count(const achar_entry *entry);

#endif
