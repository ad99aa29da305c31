/* Recognizes an achar archive whose ZIP directory may be lost. */
#ifndef ACHAR_FORMATS_ACHAR_READ_H
#define ACHAR_FORMATS_ACHAR_READ_H

#include "read/reader.h"

/* Whether the first local header, even if damaged, names the manifest. */
bool achar_own_starts(const achar_reader *reader);

#endif
