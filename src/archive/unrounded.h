/* The floating-point tensors that a change of dtype has to leave alone: a quantized tensor's
 * scales, and bytes that stand for another type. */
#ifndef ACHAR_ARCHIVE_UNROUNDED_H
#define ACHAR_ARCHIVE_UNROUNDED_H

#include "archive/reader.h"

/* Sets `unrounded[i]` for each such entry. */
achar_status achar_find_unrounded(const achar_reader *reader, bool *unrounded, achar_error *err);

#endif
