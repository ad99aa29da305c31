/* Reads a tensor that is stored as rectangular tiles, each a tensor in another file. */
#ifndef ACHAR_READ_TILED_TENSOR_H
#define ACHAR_READ_TILED_TENSOR_H

#include "read/reader.h"

typedef struct achar_tile {
    const achar_reader *file;
    const achar_entry *entry;
    const uint64_t *corner; /* its first element's index in the whole tensor */
    size_t corner_ndim;
    uint64_t start; /* in the dimension that is checked for overlaps, and then in bytes */
    uint64_t reach; /* the last byte of the whole tensor that it or an earlier tile has */
} achar_tile;

typedef struct achar_tiled_tensor {
    achar_view view; /* of the whole tensor, in C order */
    achar_tile *tiles;
    size_t tile_count;
    achar_input input; /* reads its values from the tiles, verifying checksums */
} achar_tiled_tensor;

/* Adds an entry for a tensor whose dtype, shape and tiles are set. It checks that the untrusted
 * tiles have that dtype and cover each element exactly once. `*tiled` must not move afterwards. */
achar_status achar_tiled_tensor_add(achar_reader *reader, const char *name,
                                    achar_tiled_tensor *tiled, achar_error *err);

#endif
