/* Preloaded into a process, this makes the folders named "mount" behave as Mountpoint for S3 does.
 * The variable MOUNT_ALLOWS lists which of "rename", "overwrite", "delete" and "locks" work there.
 * If it has "fallocate", that call does nothing, and with "full", no write to a file named "full*"
 * works. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct place {
    char path[2 * PATH_MAX];
} place;

static place place_of(int at, const char *name)
{
    place found = {{0}};
    char link[32] = "/proc/self/cwd";
    if (at != AT_FDCWD)
        (void)snprintf(link, sizeof link, "/proc/self/fd/%d", at);
    ssize_t size = *name == '/' ? 0 : readlink(link, found.path, PATH_MAX);
    if (*name && size >= 0)
        (void)snprintf(found.path + size, PATH_MAX, "/%s", name);
    return found;
}

static bool is_mounted(int at, const char *name)
{
    return strstr(place_of(at, name).path, "/mount/") != NULL;
}

static bool allows(const char *what)
{
    const char *allowed = getenv("MOUNT_ALLOWS");
    return allowed && strstr(allowed, what);
}

/* A write out of order cancels the upload, so that the file never appears. */
static int fault_of_write(int fd, off_t offset)
{
    struct stat info;
    if (fd < 0 || !is_mounted(fd, "") || fstat(fd, &info) != 0)
        return 0;
    if (allows("full") && strstr(place_of(fd, "").path, "/mount/full"))
        return ENOSPC;
    if (offset == info.st_size && info.st_nlink)
        return 0;
    (void)remove(place_of(fd, "").path);
    return EINVAL;
}

static int fault_of_open(int at, const char *name, int flags)
{
    bool changes = (flags & O_ACCMODE) != O_RDONLY && !(flags & O_EXCL) && is_mounted(at, name) &&
                   faccessat(at, name, F_OK, 0) == 0;
    return changes && !(flags & O_TRUNC && allows("overwrite")) ? EPERM : 0;
}

static int unless(const char *what, int at, const char *name, int cause)
{
    return is_mounted(at, name) && !allows(what) ? cause : 0;
}

/* The function has a name of its own in C, so that it cannot clash with the system's headers. */
#define WRAP(type, name, parameters, fault, ...)                                                   \
    type mounted_##name parameters __asm__(#name);                                                 \
    type mounted_##name parameters                                                                 \
    {                                                                                              \
        int cause = fault;                                                                         \
        errno = cause;                                                                             \
        return cause ? -1 : ((__typeof__(&mounted_##name))dlsym(RTLD_NEXT, #name))(__VA_ARGS__);   \
    }

/* clang-format off */
WRAP(int, open64, (const char *path, int flags, int mode), fault_of_open(AT_FDCWD, path, flags),
     path, flags, mode)
WRAP(int, openat64, (int at, const char *path, int flags, int mode), fault_of_open(at, path, flags),
     at, path, flags, mode)
WRAP(ssize_t, write, (int fd, const void *bytes, size_t size),
     fault_of_write(fd, lseek(fd, 0, SEEK_CUR)), fd, bytes, size)
WRAP(ssize_t, pwrite64, (int fd, const void *bytes, size_t size, off_t at), fault_of_write(fd, at),
     fd, bytes, size, at)
WRAP(int, fallocate64, (int fd, int mode, off_t at, off_t size), unless("fallocate", fd, "", ENOTSUP),
     fd, mode | (is_mounted(fd, "") ? FALLOC_FL_KEEP_SIZE : 0), at, size)
WRAP(int, ftruncate64, (int fd, off_t size), unless("?", fd, "", EPERM), fd, size)
WRAP(int, fchmod, (int fd, mode_t mode), unless("?", fd, "", EPERM), fd, mode)
WRAP(int, chmod, (const char *path, mode_t mode), unless("?", AT_FDCWD, path, EPERM), path, mode)
WRAP(int, flock, (int fd, int how), unless("locks", fd, "", ENOSYS), fd, how)
WRAP(int, link, (const char *from, const char *to), unless("?", AT_FDCWD, to, EPERM), from, to)
WRAP(int, linkat, (int a, const char *from, int b, const char *to, int flags),
     unless("?", b, to, EPERM), a, from, b, to, flags)
WRAP(int, rename, (const char *from, const char *to), unless("rename", AT_FDCWD, to, ENOSYS),
     from, to)
WRAP(int, renameat, (int a, const char *from, int b, const char *to), unless("rename", b, to, ENOSYS),
     a, from, b, to)
WRAP(int, renameat2, (int a, const char *from, int b, const char *to, unsigned flags),
     unless("?", b, to, EINVAL), a, from, b, to, flags)
WRAP(int, unlink, (const char *path), unless("delete", AT_FDCWD, path, EPERM), path)
WRAP(int, unlinkat, (int at, const char *path, int flags), unless("delete", at, path, EPERM),
     at, path, flags)
/* clang-format on */
