/* Reads the pickles in a file as inert values, and leaves their large runs of bytes in it. */
#ifndef ACHAR_FORMATS_PICKLE_SCAN_H
#define ACHAR_FORMATS_PICKLE_SCAN_H

#include "io/input.h"
#include "syntax/pickle/read.h"

/* The caller sets the first four fields, zeroes the rest, and frees `trace.at` in any case. */
typedef struct achar_scan {
    achar_pickle *pickle; /* several pickles give a list as its root */
    const achar_input *input;
    bool salvaging; /* a damaged pickle after the first only ends the scan */
    bool takes_one; /* whatever follows the first pickle is left */

    achar_trace trace; /* as of one pickle */
    uint64_t end;      /* of the last pickle */
} achar_scan;

achar_status achar_scan_pickles(achar_scan *scan, achar_error *err);

/* Whether it is joblib's stand-in for an array. The scan adds the range of the array's bytes as its
 * one item, or else puts the array of objects in its place. */
bool achar_is_joblib_wrapper(const achar_value *value);

#endif
