/* Writing safetensors files. */
#ifndef ACHAR_FORMATS_SAFETENSORS_EXPORT_H
#define ACHAR_FORMATS_SAFETENSORS_EXPORT_H

#include "write/export_job.h"

extern const achar_target achar_safetensors_target;

#endif
