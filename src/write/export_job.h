/* The interface of a format's writer, and the options and tensors that it is given. */
#ifndef ACHAR_WRITE_EXPORT_JOB_H
#define ACHAR_WRITE_EXPORT_JOB_H

#include "base/buffer.h"
#include "io/output.h"
#include "tensor/tensor.h"

typedef struct achar_target achar_target;

typedef struct achar_export_options {
    const achar_target *target;
    const achar_dtype *dtype; /* for floating-point tensors; it has to pass achar_can_cast */
    achar_text metadata;      /* a valid JSON object, if the target stores it */
    /* Likewise: scalars that go beside the tensors, under names that no tensor has. */
    achar_text scalars;
    /* The most bytes of tensors in one file. The path DIR/STEM.SUFFIX then stands for the shards
     * DIR/STEM-00001-of-0000N.SUFFIX and their index, DIR/STEM.SUFFIX.index.json. */
    uint64_t shard_size;
    achar_write_options write;
    bool dry_run; /* for a path: checks all that needs no writing, and changes nothing */
    /* NULL, or a flag for each tensor, which is set if its values do not fit in `dtype`. */
    bool *overflows;
    achar_buffer *removed; /* or NULL; gets the path of each stale file, and a NUL after each */
} achar_export_options;

/* Each tensor has one name of its own, and a type that the target has. */
typedef struct achar_export_job {
    const achar_tensor *tensors;
    size_t count;
    const achar_export_options *options;
} achar_export_job;

/* Writes tensors alone in one format. */
struct achar_target {
    const char *const *suffixes; /* ends with NULL */
    bool compresses;
    bool stores_metadata;
    bool stores_scalars;
    bool stores_ties; /* identical views are written once */

    /* Optional. Says why the format cannot hold the tensor, or returns NULL. */
    const char *(*why_unsupported)(const achar_tensor *tensor);
    achar_status (*write)(const achar_export_job *job, const achar_sink *sink, achar_error *err);
    /* Optional, for a format that has a faster way to a path than `write`. */
    achar_status (*write_path)(const achar_export_job *job, const char *path, achar_error *err);
};

static inline achar_text achar_exported_name(const achar_tensor *tensor)
{
    return (achar_text){tensor->names->data, tensor->names->size};
}

#endif
