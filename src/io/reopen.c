#include "io/reopen.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/system.h"
#include "io/file.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

typedef struct closed_file {
    struct stat info;
    char path[]; /* absolute and without links, since either may come to mean another folder */
} closed_file;

static bool is_same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* A new file can get a deleted one's inode, and a copy can keep its source's mtime, but nothing
 * sets a ctime back. A new hard link changes only that and the count of links. */
static bool is_unchanged(const struct stat *then, const struct stat *now)
{
    return then->st_dev == now->st_dev && then->st_ino == now->st_ino &&
           then->st_size == now->st_size && is_same_time(then->st_mtim, now->st_mtim) &&
           (is_same_time(then->st_ctim, now->st_ctim) || then->st_nlink != now->st_nlink);
}

static achar_status check_unchanged(const closed_file *file, int fd, achar_error *err)
{
    struct stat now;
    if (achar_system.stat_fd(fd, &now) != 0)
        return achar_fail_system(err, errno, "cannot open '%s'", file->path);
    if (!is_unchanged(&file->info, &now))
        return achar_fail_system(err, ESTALE, "'%s' has changed since the checkpoint was opened",
                                 file->path);
    return ACHAR_OK;
}

static achar_status reopen(const closed_file *file, int *fd, achar_error *err)
{
    uint64_t size;
    achar_status status = achar_file_open(fd, &size, file->path, err);
    if (status == ACHAR_OK && (status = check_unchanged(file, *fd, err)) != ACHAR_OK) {
        achar_file_close(*fd);
        *fd = -1;
    }
    return status;
}

static achar_status read_closed(void *file, uint64_t offset, void *dst, size_t size,
                                achar_error *err)
{
    int fd;
    achar_status status = reopen(file, &fd, err);
    if (status == ACHAR_OK)
        status = achar_file_read(fd, offset, dst, size, err);
    achar_file_close(fd);
    return status;
}

/* One checkpoint may hold a quarter of the process's descriptors, but none of the last quarter.
 * The system gives out the lowest free number, so `fd` shows how many are in use. */
static bool may_keep(int fd, size_t earlier)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) != 0 ||
           (earlier < limit.rlim_cur / 4 && (rlim_t)fd < limit.rlim_cur / 4 * 3);
}

/* Makes `input` read the file that is open as `fd` by its path. */
static achar_status open_closed(achar_input *input, int fd, const char *path, achar_error *err)
{
    char real[PATH_MAX];
    struct stat info;
    if (!realpath(path, real) || achar_system.stat_fd(fd, &info) != 0)
        return achar_fail_system(err, errno, "cannot open '%s'", path);
    size_t size = strlen(real) + 1;
    closed_file *file = achar_alloc(sizeof *file + size);
    if (!file)
        return achar_fail_memory(err);
    file->info = info;
    memcpy(file->path, real, size);
    input->callback = (achar_source){.read = read_closed, .context = file};
    input->owned = file;
    return ACHAR_OK;
}

achar_status achar_input_open_among(achar_input *input, const char *path, size_t earlier,
                                    achar_error *err)
{
    achar_status status = achar_input_open_path(input, path, err);
    if (status != ACHAR_OK || may_keep(input->fd, earlier))
        return status;
    status = open_closed(input, input->fd, path, err);
    achar_file_close(input->fd);
    input->fd = -1;
    return status;
}

bool achar_input_is_file(const achar_input *input)
{
    return input->fd >= 0 || input->callback.read == read_closed;
}

achar_status achar_input_borrow_fd(const achar_input *input, int *fd, achar_error *err)
{
    *fd = input->fd;
    return input->callback.read == read_closed ? reopen(input->callback.context, fd, err)
                                               : ACHAR_OK;
}

void achar_input_return_fd(const achar_input *input, int fd)
{
    if (fd != input->fd)
        achar_file_close(fd);
}
