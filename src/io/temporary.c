#include "io/temporary.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "base/crc32.h"
#include "base/error.h"
#include "base/system.h"
#include "io/file.h"
#include "io/output.h"

#define MARK ".achar-"
#define ENDING ".tmp"
/* Without a lock, a sweep cannot tell whether the writer is alive, so it skips this ending. */
#define UNLOCKED_ENDING ".unlocked.tmp"

enum {
    DIGITS = 16,
    TAIL_LENGTH = sizeof MARK - 1 + DIGITS + sizeof ENDING - 1,
    KEPT_OF_TARGET = 100, /* some file systems allow only 143 bytes in a name */
    ATTEMPTS = 100,
    HOST_SHIFT = 40,           /* the name's number has a hash of the host from this bit up */
    MAX_IDLE_SECONDS = 60 * 60 /* seconds that a live writer may go without writing */
};

static uint64_t this_host(void)
{
    char name[256] = "";
    (void)gethostname(name, sizeof name - 1);
    return achar_crc32(0, name, strlen(name)) & UINT64_MAX >> HOST_SHIFT;
}

/* Collisions only have to be rare, since O_EXCL catches them. */
static uint64_t unique_number(void)
{
    static atomic_uint counter;
    struct timespec time = {0};
    (void)clock_gettime(CLOCK_REALTIME, &time);
    uint64_t number = (uint64_t)getpid() << 18 ^ (uint64_t)time.tv_sec << 30 ^
                      ((uint64_t)time.tv_nsec + atomic_fetch_add(&counter, 1));
    return this_host() << HOST_SHIFT | number % (UINT64_C(1) << HOST_SHIFT);
}

static size_t kept_length(const char *target)
{
    size_t length = strnlen(target, KEPT_OF_TARGET);
    while (length && ((unsigned char)target[length] & 0xC0) == 0x80)
        length--; /* not inside a character */
    return length;
}

/* Locks a new file, and checks that no sweep removed it first. Returns an errno. */
static int claim(int fd)
{
    while (achar_system.lock(fd, LOCK_EX | LOCK_NB) != 0)
        if (errno != EINTR)
            return errno;
    struct stat info;
    return achar_system.stat_fd(fd, &info) == 0 && info.st_nlink == 0 ? EWOULDBLOCK : 0;
}

int achar_temporary_create(int folder, const char *target, mode_t mode,
                           char name[ACHAR_TEMPORARY_NAME_SIZE])
{
    bool has_locks = true;
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        (void)snprintf(name, ACHAR_TEMPORARY_NAME_SIZE, ".%.*s" MARK "%016" PRIx64 "%s",
                       (int)kept_length(target), target, unique_number(),
                       has_locks ? ENDING : UNLOCKED_ENDING);
        int fd = achar_system.open_at(folder, name, O_RDWR | O_CREAT | O_EXCL, mode);
        if (fd < 0 && errno != EEXIST && errno != EINTR)
            return -1;
        if (fd < 0)
            continue;
        int cause = has_locks ? claim(fd) : 0;
        if (!cause)
            return fd;
        has_locks = cause == EWOULDBLOCK;
        (void)achar_system.unlink_at(folder, name, 0);
        achar_file_close(fd);
    }
    errno = EEXIST;
    return -1;
}

static bool is_temporary(const char *name, const char *prefix)
{
    size_t length = strlen(name), kept = kept_length(prefix);
    if (name[0] != '.' || length < 1 + kept + TAIL_LENGTH || memcmp(name + 1, prefix, kept) != 0)
        return false;
    const char *tail = name + length - TAIL_LENGTH, *digits = tail + strlen(MARK);
    return strncmp(tail, MARK, strlen(MARK)) == 0 && strspn(digits, "0123456789abcdef") == DIGITS &&
           strcmp(digits + DIGITS, ENDING) == 0;
}

/* On many shared file systems, such as those over FUSE, a lock shows only on its own machine. */
static bool may_be_written_elsewhere(const char *name, const struct stat *info)
{
    uint64_t number = strtoull(name + strlen(name) - strlen(ENDING) - DIGITS, NULL, 16);
    return number >> HOST_SHIFT != this_host() && info->st_mtime > time(NULL) - MAX_IDLE_SECONDS;
}

static bool remove_if_abandoned(int folder, const char *name)
{
    struct stat info;
    if (achar_system.stat_at(folder, name, &info, AT_SYMLINK_NOFOLLOW) != 0 ||
        !S_ISREG(info.st_mode) || may_be_written_elsewhere(name, &info))
        return false;
    int fd = achar_system.open_at(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, 0);
    bool removed = fd >= 0 && achar_system.lock(fd, LOCK_SH | LOCK_NB) == 0 &&
                   achar_system.unlink_at(folder, name, 0) == 0;
    achar_file_close(fd);
    return removed;
}

achar_status achar_output_sweep(const char *folder, const char *prefix, size_t *removed,
                                achar_error *err)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return achar_fail_system(err, errno, "cannot list '%s'", folder);
    size_t count = 0;
    for (const struct dirent *item; (item = readdir(listing));)
        count +=
            is_temporary(item->d_name, prefix) && remove_if_abandoned(dirfd(listing), item->d_name);
    (void)closedir(listing);
    if (removed)
        *removed = count;
    return ACHAR_OK;
}
