/* Tells a pickle, plain or compressed, from other files by its first bytes. */
#ifndef ACHAR_FORMATS_PICKLE_PROBE_H
#define ACHAR_FORMATS_PICKLE_PROBE_H

#include "read/reader.h"

bool achar_pickle_probe(const achar_reader *reader);

/* Whether it is the start of what joblib wrote for `compress=` before its version 0.10. */
bool achar_starts_old_joblib(const unsigned char *head);

#endif
