/* Finds the tensors of a file that have a NaN or an infinity. */
#ifndef ACHAR_OPS_NOT_FINITE_H
#define ACHAR_OPS_NOT_FINITE_H

#include "read/reader.h"

/* Reads each floating-point tensor once. Infinities do not count in a checkpoint that was noted as
 * finite, since they are then a mask's or a bound's. The findings borrow from the reader, and the
 * caller frees them with achar_free, whatever the status. */
achar_status achar_find_not_finite(const achar_reader *reader, achar_finding **findings,
                                   size_t *count, achar_progress *progress, achar_error *err);

#endif
