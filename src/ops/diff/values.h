/* Compares the plain values, such as the epoch, that two files hold under the same name. */
#ifndef ACHAR_OPS_DIFF_VALUES_H
#define ACHAR_OPS_DIFF_VALUES_H

#include "ops/diff/pairing.h"

/* Adds to the diff's `values`. `readers` has A and then B. */
achar_status achar_diff_values(achar_diff *diff, const achar_reader *const readers[2],
                               const achar_pairing *pairing, const achar_diff_options *options,
                               achar_error *err);

#endif
