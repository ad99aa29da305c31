/* Writing safetensors files. */
#ifndef ACHAR_FORMATS_SAFETENSORS_EXPORT_H
#define ACHAR_FORMATS_SAFETENSORS_EXPORT_H

#include "write/export_job.h"

achar_status achar_export_safetensors(const achar_export_job *job, const achar_sink *sink,
                                      achar_error *err);

#endif
