/* Writes torch.save's ZIP format. */
#ifndef ACHAR_FORMATS_TORCH_WRITE_H
#define ACHAR_FORMATS_TORCH_WRITE_H

#include "write/export_job.h"

typedef struct achar_torch_contents {
    achar_bytes pickle;
    /* Tensor N holds the values of storage N, which is not written if the tensor is absent. */
    const achar_tensor *storages;
    size_t storage_count;
    bool big_endian;
} achar_torch_contents;

achar_status achar_torch_write(const achar_torch_contents *contents, const achar_sink *sink,
                               achar_progress *progress, achar_error *err);

extern const achar_target achar_torch_target;

#endif
