/* Replaces a file atomically: the bytes go to a temporary file beside it, which a commit syncs and
 * renames. A symlink is followed, not replaced. The mode is that of the file being replaced, or
 * else follows the umask. A device or a pipe is written to directly, in order. A read-only file is
 * not replaced.
 *
 * Where files cannot be renamed, a new one is written under its own name. An existing one is
 * overwritten at the commit, from a temporary file that is whole by then. */
#ifndef ACHAR_IO_OUTPUT_H
#define ACHAR_IO_OUTPUT_H

#include <stdbool.h>

#include "achar.h"
#include "io/access.h"
#include "io/parallel.h"

/* A destination for sequential writes. It is called only on the thread that called the library. */
typedef struct achar_sink {
    /* Writes all of the bytes, or fails. */
    achar_status (*write)(void *context, const void *bytes, size_t size, achar_error *err);
    /* Overwrites earlier bytes, counted from the first that `write` took. NULL if it cannot. */
    achar_status (*patch)(void *context, uint64_t offset, const void *bytes, size_t size,
                          achar_error *err);
    void *context;
} achar_sink;

/* Which existing files a writer may replace or remove. */
typedef enum achar_replacing {
    ACHAR_REPLACE_ANY,
    ACHAR_REPLACE_INPUTS,
    ACHAR_REPLACE_NONE,
} achar_replacing;

typedef struct achar_write_options {
    uint16_t method; /* for the members of an archive: one of tensor/table.h's; 0 stores them */
    /* Or NULL. The writer sets `total` and `done`, in bytes. It has to outlive the output, which
     * polls it when a signal interrupts a wait for a pipe. */
    achar_progress *progress;

    /* The rest is for a path. */
    bool durable; /* a commit waits for the disk */
    bool seeks;   /* the writer would go back if it could, and writes at least 2 bytes */
    achar_replacing replacing;
    const char *const *inputs;  /* or NULL: the file being converted, its shards, and then NULL */
    const achar_access *access; /* if set, the output is no more readable than this */
} achar_write_options;

typedef struct achar_output achar_output;

achar_status achar_output_open(achar_output **output, const char *path,
                               const achar_write_options *options, achar_error *err);

/* Checks that an existing file may be replaced or removed. Fails with EACCES if it is read-only,
 * and with EEXIST unless the options allow it. */
achar_status achar_output_check_replace(const char *path, const achar_write_options *options,
                                        achar_error *err);

/* False for a device, a pipe or a mount that takes only sequential writes. Those allow only
 * achar_output_write. */
bool achar_output_is_seekable(const achar_output *output);

/* Appends. Nothing is buffered, so pass large pieces. */
achar_status achar_output_write(achar_output *output, const void *bytes, size_t size,
                                achar_error *err);

/* Threads may write disjoint ranges at once. */
achar_status achar_output_write_at(achar_output *output, uint64_t offset, const void *bytes,
                                   size_t size, achar_error *err);

achar_sink achar_output_sink(achar_output *output);

/* Preallocates a file of exactly `size` bytes, if the file system can. */
achar_status achar_output_reserve(achar_output *output, uint64_t size, achar_error *err);

#define ACHAR_DIRECT_ALIGNMENT 4096

/* Sends a durable file's writes past the page cache, and returns whether the file system agreed.
 * Until the matching end, addresses, offsets and sizes are multiples of ACHAR_DIRECT_ALIGNMENT. */
bool achar_output_begin_direct(achar_output *output);
achar_status achar_output_end_direct(achar_output *output, achar_error *err);

/* A hint that a few bytes at `offset` will soon be overwritten. */
void achar_output_expect_patch(achar_output *output, uint64_t offset);

/* Ends the writing, and gives up the descriptors, so that thousands of outputs can wait for their
 * commits. It borrows the folder of `keeper`, if that is the same, so close `keeper` later. */
achar_status achar_output_set_aside(achar_output *output, const achar_output *keeper,
                                    achar_error *err);

/* Call it at most once. After ACHAR_E_NOT_DURABLE the new file is in place; after any other
 * failure, the old one, unless the message says that the new one is kept beside it. */
achar_status achar_output_commit(achar_output *output, achar_error *err);

/* Removes the temporary file unless it was committed. Accepts NULL. */
void achar_output_close(achar_output *output);

/* Waits until a file's data, or a folder's names, are on the disk. Succeeds on a file system that
 * cannot sync. */
achar_status achar_output_sync_path(const char *path, achar_error *err);

/* Removes the temporary files that dead writers left in `folder`, for targets whose names begin
 * with `prefix`. A live writer holds a lock on its file. Where a lock does not tell, as for another
 * machine's file, the writer counts as dead once it has written nothing for an hour. */
achar_status achar_output_sweep(const char *folder, const char *prefix, size_t *removed,
                                achar_error *err);

#endif
