#include "ops/export/stale.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/system.h"

#define DIGITS "[0-9][0-9][0-9][0-9][0-9]"

const char *achar_suffix_of(const char *path)
{
    const char *dot = strrchr(path, '.');
    return dot && !strchr(dot, '/') ? dot : path + strlen(path);
}

/* Adds the path that is the first `size` bytes of `start` plus `rest`, if a file is there. */
static achar_status add(achar_buffer *stale, const char *start, size_t size, const char *rest,
                        bool allowed, achar_error *err)
{
    char path[PATH_MAX];
    struct stat info;
    if (snprintf(path, sizeof path, "%.*s%s", (int)size, start, rest) >= PATH_MAX ||
        stat(path, &info) != 0 || !S_ISREG(info.st_mode))
        return ACHAR_OK;
    achar_buffer_put(stale, path, strlen(path) + 1);
    return stale->failed ? achar_fail_memory(err) : achar_output_check_replace(path, allowed, err);
}

/* Adds the shards of every count but `shard_count`, since those are replaced. */
static achar_status add_shards(achar_buffer *stale, const char *path, size_t shard_count,
                               bool allowed, achar_error *err)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    const char *suffix = achar_suffix_of(path);
    size_t stem = (size_t)(suffix - name), count_at = stem + strlen("-00001-of-");
    char folder[PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%.*s.", (int)(name - path), path);
    DIR *listing = opendir(folder);
    if (!listing)
        return achar_fail_system(err, errno, "cannot list the folder of '%s'", path);
    achar_status status = ACHAR_OK;
    for (const struct dirent *file; status == ACHAR_OK && (file = readdir(listing));) {
        char *end;
        if (strncmp(file->d_name, name, stem) == 0 &&
            fnmatch("-" DIGITS "-of-" DIGITS "*", file->d_name + stem, 0) == 0 &&
            strtoull(file->d_name + count_at, &end, 10) != shard_count && strcmp(end, suffix) == 0)
            status = add(stale, path, (size_t)(name - path), file->d_name, allowed, err);
    }
    (void)closedir(listing);
    return status;
}

achar_status achar_stale_find(achar_buffer *stale, const char *path, size_t shard_count,
                              achar_replacing replacing, achar_error *err)
{
    bool single = shard_count == ACHAR_SINGLE_FILE;
    achar_status status = add(stale, path, strlen(path), single ? ACHAR_INDEX_SUFFIX : "",
                              replacing == ACHAR_REPLACE_ANY, err);
    /* No reader prefers shards without an index to a single file, so those stay. */
    if (status != ACHAR_OK || (single && !stale->size))
        return status;
    return add_shards(stale, path, shard_count, replacing != ACHAR_REPLACE_NONE, err);
}

achar_status achar_stale_remove(achar_buffer *stale, achar_status status, achar_error *err)
{
    for (size_t at = 0; status == ACHAR_OK && at < stale->size;) {
        const char *path = (const char *)stale->data + at;
        if (achar_system.unlink_at(AT_FDCWD, path, 0) != 0 && errno != ENOENT)
            status = achar_fail_system(err, errno,
                                       "wrote the output, but cannot remove the stale '%s'", path);
        at += strlen(path) + 1;
    }
    achar_buffer_free(stale);
    return status;
}
