/* A tensor that is stored as rectangular tiles, each a tensor in some other file. */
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
    achar_input input; /* its values, read from the tiles with their checks on */
} achar_tiled_tensor;

/* Takes `view` and the tiles as a file gave them. Checks that the tiles have the tensor's type and
 * cover each element exactly once, drops the empty ones, and makes `input`. The tiled must not
 * move after that. */
achar_status achar_tiled_tensor_assemble(achar_tiled_tensor *tiled, achar_error *err);

#endif
