/* Parses .metadata, the pickled index of a checkpoint of torch.distributed.checkpoint. */
#ifndef ACHAR_FORMATS_DCP_INDEX_H
#define ACHAR_FORMATS_DCP_INDEX_H

#include "base/map.h"
#include "base/text.h"
#include "tensor/view.h"

/* A range of a rank's file, which torch.save wrote. */
typedef struct achar_dcp_chunk {
    const uint64_t *corner, *shape; /* of a tensor's chunk, with the tensor's `ndim` */
    size_t file;
    uint64_t offset, size;
} achar_dcp_chunk;

/* An entry of the flattened state_dict. One that is no tensor has no dtype, and one chunk. */
typedef struct achar_dcp_item {
    const char *name;
    achar_view view;         /* without strides */
    achar_dcp_chunk *chunks; /* the empty ones are left out */
    size_t chunk_count;
} achar_dcp_item;

typedef struct achar_dcp_index {
    achar_dcp_item *items;
    size_t item_count;
    const char **files; /* relative paths that stay within the folder */
    size_t file_count;
    achar_text paths; /* as a reader's */
} achar_dcp_index;

/* All of the index lies in `arena`, and none of it borrows from `bytes`. */
achar_status achar_dcp_index_read(achar_dcp_index *index, achar_bytes bytes, achar_arena *arena,
                                  achar_error *err);

#endif
