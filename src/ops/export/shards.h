/* What export.c and shards.c give each other. */
#ifndef ACHAR_OPS_EXPORT_SHARDS_H
#define ACHAR_OPS_EXPORT_SHARDS_H

#include "write/export_job.h"

/* One file in the job's format, for the caller to commit, and to close whatever the status. */
achar_status achar_export_draft(const achar_export_job *job, const char *path,
                                achar_output **output, achar_error *err);

achar_status achar_export_shards(const achar_export_job *job, const char *path, achar_error *err);

#endif
