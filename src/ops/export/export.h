/* Writes tensors alone, under their names and with no code, in any format that achar writes. */
#ifndef ACHAR_OPS_EXPORT_EXPORT_H
#define ACHAR_OPS_EXPORT_EXPORT_H

#include "formats/registry.h"
#include "ops/export/stale.h"

/* Writes each tensor's logical values under each of its names, which are UTF-8, for the CPU. Of
 * the traits only `kind` is used. Identical views are stored once, if the target stores ties. The
 * files are replaced as io/output.h describes, and none before all are written. Fails with
 * ACHAR_E_ARGUMENT for two equal names or a type that the format lacks. If `path` is NULL, writes
 * to `sink`, without shards. `dtype` skips an optimizer's state, and tensors that it would
 * overflow. */
achar_status achar_export(const achar_tensor *tensors, size_t count, const char *path,
                          const achar_sink *sink, const achar_export_options *options,
                          achar_error *err);

/* The last step of achar_export for a path: writes one file, or shards and their index, and removes
 * what that makes stale. */
achar_status achar_export_files(const achar_export_job *job, const char *path, achar_error *err);

#endif
