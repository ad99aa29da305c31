/* Finds the format of a file that is to be read or written. */
#ifndef ACHAR_FORMATS_REGISTRY_H
#define ACHAR_FORMATS_REGISTRY_H

#include "read/reader.h"
#include "write/export_job.h"

/* The first format whose probe accepts the file, or NULL. */
const achar_format *achar_format_of(const achar_reader *reader);

/* Finds the writer that a path's suffix names. On failure, with ACHAR_E_ARGUMENT, `target` is
 * unchanged. */
achar_status achar_target_of(const char *path, const achar_target **target, achar_error *err);

#endif
