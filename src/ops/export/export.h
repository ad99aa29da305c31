/* Writing tensors alone, under their names and with no code, in any format that achar writes. */
#ifndef ACHAR_OPS_EXPORT_EXPORT_H
#define ACHAR_OPS_EXPORT_EXPORT_H

#include "formats/achar/writer.h"
#include "syntax/json/read.h"

#define ACHAR_INDEX_SUFFIX ".index.json"

typedef enum achar_target {
    ACHAR_TARGET_ARCHIVE,
    ACHAR_TARGET_SAFETENSORS,
    ACHAR_TARGET_TORCH,
} achar_target;

/* The format that a path's suffix names. Fails with ACHAR_E_ARGUMENT. */
achar_status achar_target_of(const char *path, achar_target *target, achar_error *err);

/* Zero what is not wanted. */
typedef struct achar_export_options {
    achar_target target;
    const achar_dtype *dtype; /* for every floating-point tensor; it has to pass achar_can_cast */
    achar_text metadata;      /* a valid JSON object; a torch file has no place for it */
    /* The most bytes of tensors in one file. The path DIR/STEM.SUFFIX then stands for the shards
     * DIR/STEM-00001-of-0000N.SUFFIX and their index, DIR/STEM.SUFFIX.index.json. */
    uint64_t shard_size;
    achar_write_options write; /* only an archive can be compressed */
} achar_export_options;

/* Writes each tensor's logical values under each of its names, which are UTF-8, for the CPU. Of
 * the traits only `kind` is used. Identical views are stored once, except in safetensors, which
 * cannot say so. The files are replaced as io/output.h describes, and none before all are
 * written. Fails with ACHAR_E_ARGUMENT for two equal names or a type that the format lacks. */
achar_status achar_export(const achar_tensor *tensors, size_t count, const char *path,
                          const achar_export_options *options, achar_error *err);

/* The same from start to end, without shards. */
achar_status achar_export_to_sink(const achar_tensor *tensors, size_t count, const achar_sink *sink,
                                  const achar_export_options *options, achar_error *err);

#endif
