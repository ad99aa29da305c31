/* Parses the index of a sharded model. */
#ifndef ACHAR_FORMATS_SHARDED_SHARD_INDEX_H
#define ACHAR_FORMATS_SHARDED_SHARD_INDEX_H

#include "base/map.h"
#include "syntax/json/read.h"

typedef struct achar_shard_placement {
    const char *tensor;
    const char *file; /* a relative path that stays within the index's folder */
    bool found;       /* for the caller to set */
} achar_shard_placement;

/* Start from {0}. Text borrows from the index's text and from the arena that was given. */
typedef struct achar_shard_index {
    achar_shard_placement *placements;
    size_t count, capacity;
    achar_map by_tensor;
    achar_text metadata; /* `data` is NULL if there is none */
} achar_shard_index;

/* Fails with ACHAR_E_FORMAT for other JSON. The caller frees the index, whatever the status. */
achar_status achar_shard_index_read(achar_shard_index *index, achar_text text, achar_arena *arena,
                                    achar_error *err);

void achar_shard_index_free(achar_shard_index *index);

#endif
