/* Reads a tensor that is stored as rectangular tiles, each a tensor in another file. */
#ifndef ACHAR_FORMATS_SHARDED_TILED_TENSOR_H
#define ACHAR_FORMATS_SHARDED_TILED_TENSOR_H

#include "read/reader.h"

typedef struct achar_tile {
    const achar_reader *file;
    const achar_entry *entry;
    const uint64_t *corner; /* its first element's index in the whole tensor */
    size_t corner_ndim;
    uint64_t sort_key;
} achar_tile;

typedef struct achar_tiled_tensor {
    achar_view view; /* of the whole tensor, in C order */
    achar_tile *tiles;
    size_t tile_count;
    achar_input input; /* reads its values from the tiles, verifying checksums */
} achar_tiled_tensor;

/* Checks that the untrusted tiles have the tensor's dtype and cover each element exactly once,
 * drops the empty ones, and sets `input`. `*tiled` must not move afterwards. */
achar_status achar_tiled_tensor_assemble(achar_tiled_tensor *tiled, achar_error *err);

#endif
