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
#include "io/file.h"

#define DIGITS "[0-9][0-9][0-9][0-9][0-9]"

const char *achar_suffix_of(const char *path)
{
    const char *dot = strrchr(path, '.');
    return dot && !strchr(dot, '/') ? dot : path + strlen(path);
}

/* Adds the path that is `start` plus `rest`, if a file is there. */
static achar_status add(achar_stale *stale, const char *start, const char *rest, achar_error *err)
{
    char path[PATH_MAX];
    struct stat info;
    if (snprintf(path, sizeof path, "%s%s", start, rest) >= PATH_MAX || stat(path, &info) != 0 ||
        !S_ISREG(info.st_mode))
        return ACHAR_OK;
    achar_write_options *write = &stale->options->write;
    int fd;
    (void)achar_file_open(&fd, &(uint64_t){0}, path, NULL);
    write->access = achar_access_narrow(write->access, fd, &stale->access);
    achar_file_close(fd);
    achar_buffer_put(&stale->paths, path, strlen(path) + 1);
    return stale->paths.failed ? achar_fail_memory(err)
                               : achar_output_check_replace(path, write, err);
}

/* Adds the shards of every count but `shard_count`, since those are replaced. */
static achar_status add_shards(achar_stale *stale, const char *path, size_t shard_count,
                               achar_error *err)
{
    const achar_write_options *options = &stale->options->write;
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    const char *suffix = achar_suffix_of(path), *input = options->inputs ? *options->inputs : NULL;
    size_t stem = (size_t)(suffix - name), count_at = stem + strlen("-00001-of-");
    char folder[PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%.*s.", (int)(name - path), path);
    DIR *listing = opendir(folder);
    if (!listing)
        return errno == ENOENT && stale->options->dry_run
                   ? ACHAR_OK
                   : achar_fail_system(err, errno, "cannot list the folder of '%s'", path);
    achar_status status = ACHAR_OK;
    for (const struct dirent *file; status == ACHAR_OK && (file = readdir(listing));) {
        if (strncmp(file->d_name, name, stem) != 0 ||
            fnmatch("-" DIGITS "-of-" DIGITS "*", file->d_name + stem, 0) != 0)
            continue;
        char *end, shard[PATH_MAX];
        uint64_t count = strtoull(file->d_name + count_at, &end, 10);
        if (strcmp(end, suffix) != 0 || snprintf(shard, sizeof shard, "%.*s%s", (int)(name - path),
                                                 path, file->d_name) >= PATH_MAX)
            continue;
        if (count > 1 && input && achar_is_same_file(input, shard))
            status =
                achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                           "the input is just one shard of '%.300s', and the others would be lost; "
                           "convert their index, or name another output",
                           path);
        else if (count != shard_count)
            status = add(stale, shard, "", err);
    }
    (void)closedir(listing);
    return status;
}

achar_status achar_stale_find(achar_stale *stale, const char *path, size_t shard_count,
                              achar_error *err)
{
    bool single = shard_count == ACHAR_SINGLE_FILE;
    achar_status status = add(stale, path, single ? ACHAR_INDEX_SUFFIX : "", err);
    /* No reader prefers shards without an index to a single file, so those stay. */
    if (status != ACHAR_OK || (single && !stale->paths.size))
        return status;
    return add_shards(stale, path, shard_count, err);
}

achar_status achar_stale_remove(achar_stale *stale, achar_status status, achar_error *err)
{
    achar_buffer *paths = &stale->paths;
    for (size_t at = 0; status == ACHAR_OK && !stale->options->dry_run && at < paths->size;) {
        const char *path = (const char *)paths->data + at;
        if (achar_system.unlink_at(AT_FDCWD, path, 0) != 0 && errno != ENOENT)
            status = achar_fail_system(err, errno,
                                       "wrote the output, but cannot remove the stale '%s'", path);
        at += strlen(path) + 1;
    }
    if (stale->options->removed && paths->size)
        achar_buffer_put(stale->options->removed, paths->data, paths->size);
    achar_buffer_free(paths);
    return status;
}
