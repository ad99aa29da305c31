#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

static int open_at(int folder, const char *path, int flags, mode_t mode)
{
    return openat(folder, path, flags | O_CLOEXEC, mode);
}

static int duplicate(int fd)
{
    return fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

static int sync_to_disk(int fd)
{
#ifdef F_FULLFSYNC
    /* On macOS, fsync stops at the drive's cache. */
    int result = fcntl(fd, F_FULLFSYNC);
    if (result == 0 || (errno != ENOTSUP && errno != EINVAL && errno != ENOTTY))
        return result;
#endif
    return fsync(fd);
}

static int rename_new_at(int folder, const char *from, const char *to)
{
#ifdef RENAME_NOREPLACE
    if (renameat2(folder, from, folder, to, RENAME_NOREPLACE) == 0)
        return 0;
#endif
    /* NFS lacks that flag, but a link also fails if the name is taken. */
    if (linkat(folder, from, folder, to, 0) == 0) {
        (void)unlinkat(folder, from, 0);
        return 0;
    }
    /* A file system without links leaves only a check, and then a rename. */
    struct stat info;
    if (fstatat(folder, to, &info, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT ? renameat(folder, from, folder, to) : -1;
    errno = EEXIST;
    return -1;
}

static int use_huge_pages(void *pages, size_t size)
{
#ifdef MADV_HUGEPAGE
    return madvise(pages, size, MADV_HUGEPAGE);
#else
    (void)pages, (void)size;
    errno = ENOTSUP;
    return -1;
#endif
}

static int start_thread(pthread_t *thread, void *(*run)(void *), void *argument)
{
    errno = pthread_create(thread, NULL, run, argument);
    return errno ? -1 : 0;
}

#ifdef __linux__

static int allocate(int fd, off_t size)
{
    /* Not posix_fallocate, which falls back on writing to every block. */
    return fallocate(fd, 0, 0, size);
}

static int punch_hole(int fd, off_t offset, off_t size)
{
    return fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
}

static int bypass_cache(int fd, bool bypass)
{
    int flags = fcntl(fd, F_GETFL);
    return flags < 0 ? -1 : fcntl(fd, F_SETFL, bypass ? flags | O_DIRECT : flags & ~O_DIRECT);
}

static int start_writeback(int fd, off_t offset, off_t size)
{
    return sync_file_range(fd, offset, size, SYNC_FILE_RANGE_WRITE);
}

static int prefetch(int fd, off_t offset, off_t size)
{
    errno = posix_fadvise(fd, offset, size, POSIX_FADV_WILLNEED);
    return errno ? -1 : 0;
}

#else

static int unsupported(int fd, off_t offset, off_t size)
{
    (void)fd, (void)offset, (void)size;
    errno = ENOTSUP;
    return -1;
}

static int allocate(int fd, off_t size)
{
    return unsupported(fd, 0, size);
}

static int bypass_cache(int fd, bool bypass)
{
    return bypass ? unsupported(fd, 0, 0) : 0;
}

#endif

achar_system_calls achar_system = {
    .open_at = open_at,
    .close = close,
    .duplicate = duplicate,
    .stat_at = fstatat,
    .stat_fd = fstat,
    .read_link = readlink,
    .read_at = pread,
    .write_at = pwrite,
    .write = write,
    .sync = sync_to_disk,
    .set_mode = fchmod,
    .set_owner = fchown,
    .lock = flock,
    .rename_at = renameat,
    .rename_new_at = rename_new_at,
    .unlink_at = unlinkat,
    .allocate = allocate,
    .bypass_cache = bypass_cache,
    .use_huge_pages = use_huge_pages,
    .start_thread = start_thread,
#ifdef __linux__
    .punch_hole = punch_hole,
    .start_writeback = start_writeback,
    .prefetch = prefetch,
#else
    .punch_hole = unsupported,
    .start_writeback = unsupported,
    .prefetch = unsupported,
#endif
};
