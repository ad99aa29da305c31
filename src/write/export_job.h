/* What the parts of achar_export share. */
#ifndef ACHAR_WRITE_EXPORT_JOB_H
#define ACHAR_WRITE_EXPORT_JOB_H

#include "ops/export/export.h"

/* Each tensor has one name of its own, and a type that the target has. */
typedef struct achar_export_job {
    const achar_tensor *tensors;
    size_t count;
    const achar_export_options *options;
} achar_export_job;

static inline achar_text achar_exported_name(const achar_tensor *tensor)
{
    return (achar_text){tensor->names->data, tensor->names->size};
}

/* Writes to the sink if there is one, and otherwise to the path. */
achar_status achar_export_archive(const achar_export_job *job, const achar_sink *sink,
                                  const char *path, achar_error *err);
achar_status achar_export_safetensors(const achar_export_job *job, const achar_sink *sink,
                                      achar_error *err);
achar_status achar_export_torch(const achar_export_job *job, const achar_sink *sink,
                                achar_error *err);

/* One file in the job's format, for the caller to commit, and to close whatever the status. */
achar_status achar_export_draft(const achar_export_job *job, const char *path,
                                achar_output **output, achar_error *err);

achar_status achar_export_shards(const achar_export_job *job, const char *path, achar_error *err);

#endif
