/* Lists every format that achar reads or writes. */
#include "formats/registry.h"

#include <strings.h>

#include "base/checked.h"

extern const achar_format achar_own_format, achar_torch_zip_format, achar_torch_legacy_format,
    achar_torchscript_format, achar_pt2_format, achar_stable_baselines_format, achar_dcp_format,
    achar_npz_format, achar_npy_format, achar_safetensors_format, achar_distributed_format,
    achar_shards_format, achar_pickle_format, achar_delegated_format, achar_hdf5_after_block_format;

/* The first match wins. The last five start with no magic number. */
static const achar_format *const formats[] = {
    &achar_own_format,
    &achar_delegated_format,
    &achar_torch_zip_format,
    &achar_torch_legacy_format,
    &achar_torchscript_format,
    &achar_pt2_format,
    &achar_stable_baselines_format,
    &achar_dcp_format,
    &achar_npz_format,
    &achar_npy_format,
    &achar_safetensors_format,
    &achar_distributed_format,
    &achar_shards_format,
    &achar_pickle_format,
    &achar_hdf5_after_block_format,
};

const achar_format *achar_format_of(const achar_reader *reader)
{
    for (size_t i = 0; i < ACHAR_COUNT(formats); i++)
        if (formats[i]->probe(reader))
            return formats[i];
    return NULL;
}

achar_status achar_target_of(const char *path, const achar_target **target, achar_error *err)
{
    const char *suffix = strrchr(path, '.');
    for (size_t i = 0; suffix && i < ACHAR_COUNT(formats); i++) {
        const achar_target *each = formats[i]->target;
        for (size_t j = 0; each && each->suffixes[j]; j++) {
            if (strcasecmp(suffix, each->suffixes[j]) == 0) {
                *target = each;
                return ACHAR_OK;
            }
        }
    }
    return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                      "the suffix of '%.300s' has to name a format: .npz, .safetensors, or torch's "
                      ".pt, .pth, .bin or .ckpt",
                      path);
}
