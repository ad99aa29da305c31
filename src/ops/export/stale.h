/* Finds the files of an earlier model that writing a path makes stale.
 *
 * The path DIR/STEM.SUFFIX stands for one file, or for DIR/STEM.SUFFIX.index.json and the shards
 * DIR/STEM-00001-of-0000N.SUFFIX. If both are there, a reader may well choose the old one. */
#ifndef ACHAR_OPS_EXPORT_STALE_H
#define ACHAR_OPS_EXPORT_STALE_H

#include "write/export_job.h"

#define ACHAR_INDEX_SUFFIX ".index.json"
#define ACHAR_SINGLE_FILE SIZE_MAX

/* Returns the suffix of the path's last part, with its dot, or the empty end of the path. */
const char *achar_suffix_of(const char *path);

/* Start from {.options = ...}, which are those of the write. */
typedef struct achar_stale {
    achar_export_options *options;
    achar_buffer paths; /* with a NUL after each */
    achar_access access;
} achar_stale;

/* Lists the stale files, and fails if one may not be removed. Narrows the options' access to
 * theirs, since the output stands in for them. `shard_count` is the number of shards to be written,
 * or ACHAR_SINGLE_FILE. */
achar_status achar_stale_find(achar_stale *stale, const char *path, size_t shard_count,
                              achar_error *err);

/* Removes the files if `status`, that of the write, is ACHAR_OK and this is no dry run. Appends the
 * list to the options' `removed`, frees it, and returns the final status. */
achar_status achar_stale_remove(achar_stale *stale, achar_status status, achar_error *err);

#endif
