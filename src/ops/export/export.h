/* Writes tensors alone, under their names and with no code, in any format that achar writes. */
#ifndef ACHAR_OPS_EXPORT_EXPORT_H
#define ACHAR_OPS_EXPORT_EXPORT_H

#include "formats/registry.h"
#include "ops/export/model_folder.h"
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

/* The same for a model's folder. The caller frees the model's arena, whatever the status. */
achar_status achar_export_model(const achar_tensor *tensors, size_t count, const char *folder,
                                achar_model *model, const achar_export_options *options,
                                achar_error *err);

/* Like achar_target_of, but also knows the target of a model's folder. */
achar_status achar_export_target_of(const char *path, const achar_target **target,
                                    achar_error *err);

#endif
