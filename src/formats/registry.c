/* Every format that achar reads. */
#include "formats/open.h"

#include "base/checked.h"
#include "formats/achar/read.h"
#include "formats/numpy/read.h"
#include "formats/safetensors/read.h"
#include "formats/sharded/read.h"
#include "formats/torch/read.h"

/* The first match wins. The last three have no magic number. */
static const achar_format formats[] = {
    {.name = "achar", .probe = achar_own_probe, .read_index = achar_own_read_index},
    {.name = "torch", .probe = achar_torch_zip_probe, .read_index = achar_torch_zip_read_index},
    {.name = "torch-legacy",
     .probe = achar_torch_legacy_probe,
     .read_index = achar_torch_legacy_read_index},
    {.name = "npz", .probe = achar_npz_probe, .read_index = achar_npz_read_index},
    {.name = "npy", .probe = achar_npy_probe, .read_index = achar_npy_read_index},
    {.name = "safetensors",
     .probe = achar_safetensors_probe,
     .read_index = achar_safetensors_read_index},
    {.name = "distributed",
     .probe = achar_distributed_probe,
     .read_index = achar_distributed_read_index},
    {.name = "shards", .probe = achar_shards_probe, .read_index = achar_shards_read_index},
};

const achar_format *achar_format_of(const achar_reader *reader)
{
    for (size_t i = 0; i < ACHAR_COUNT(formats); i++)
        if (formats[i].probe(reader))
            return &formats[i];
    return NULL;
}
