/* Reading our own archives. */
#ifndef ACHAR_FORMATS_ACHAR_READ_H
#define ACHAR_FORMATS_ACHAR_READ_H

#include "read/format.h"

/* Whether the first local header, whole or not, names our manifest. */
bool achar_own_starts(const achar_reader *reader);

bool achar_own_probe(const achar_reader *reader);
achar_status achar_own_read_index(achar_reader *reader, achar_error *err);

#endif
