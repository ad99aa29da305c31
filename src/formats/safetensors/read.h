/* Reading safetensors files. */
#ifndef ACHAR_FORMATS_SAFETENSORS_READ_H
#define ACHAR_FORMATS_SAFETENSORS_READ_H

#include "read/format.h"

bool achar_safetensors_probe(const achar_reader *reader);
achar_status achar_safetensors_read_index(achar_reader *reader, achar_error *err);

#endif
