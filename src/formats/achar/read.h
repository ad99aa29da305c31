/* Reading our own archives. */
#ifndef ACHAR_FORMATS_ACHAR_READ_H
#define ACHAR_FORMATS_ACHAR_READ_H

#include "read/reader.h"

/* Whether the first local header, whole or not, names our manifest. */
bool achar_own_starts(const achar_reader *reader);

#endif
