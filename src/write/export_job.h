/* What a format's writer is given: the options, and for an export the tensors. */
#ifndef ACHAR_WRITE_EXPORT_JOB_H
#define ACHAR_WRITE_EXPORT_JOB_H

#include "io/output.h"
#include "tensor/tensor.h"

typedef enum achar_target {
    ACHAR_TARGET_ARCHIVE,
    ACHAR_TARGET_SAFETENSORS,
    ACHAR_TARGET_TORCH,
} achar_target;

typedef struct achar_write_options {
    bool compress;
    bool durable;             /* for a path: wait for the disk */
    achar_progress *progress; /* or NULL; the writer sets `total` and `done`, in bytes */
} achar_write_options;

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

#endif
