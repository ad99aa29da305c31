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
#include "base/text.h"
#include "io/file.h"
#include "io/output.h"

#define MARK ".achar-"
#define ENDING ".tmp"
/* This ending tells a sweep that a live writer holds no lock on the file. */
#define UNLOCKED_ENDING ".unlocked.tmp"
#define KEEP_ENDING ".keep"

enum {
    DIGITS = 16,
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
static int claim(int folder, const char *name, int fd)
{
    while (achar_system.lock(fd, LOCK_EX | LOCK_NB) != 0)
        if (errno != EINTR)
            return errno;
    /* Some file systems count no links at all. */
    struct stat info;
    bool is_gone = achar_system.stat_fd(fd, &info) == 0 && info.st_nlink == 0 &&
                   achar_system.stat_at(folder, name, &info, 0) != 0;
    return is_gone ? EWOULDBLOCK : 0;
}

void achar_temporary_name(const char *target, bool has_lock, char name[ACHAR_TEMPORARY_NAME_SIZE])
{
    (void)snprintf(name, ACHAR_TEMPORARY_NAME_SIZE, ".%.*s" MARK "%016" PRIx64 "%s",
                   (int)kept_length(target), target, unique_number(),
                   has_lock ? ENDING : UNLOCKED_ENDING);
}

int achar_temporary_create(int folder, const char *target, mode_t mode,
                           char name[ACHAR_TEMPORARY_NAME_SIZE])
{
    bool has_locks = true;
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        achar_temporary_name(target, has_locks, name);
        int fd = achar_system.open_at(folder, name, O_RDWR | O_CREAT | O_EXCL, mode);
        if (fd < 0 && errno != EEXIST && errno != EINTR)
            return -1;
        if (fd < 0)
            continue;
        int cause = has_locks ? claim(folder, name, fd) : 0;
        if (!cause)
            return fd;
        has_locks = cause == EWOULDBLOCK;
        achar_file_close(fd);
        (void)achar_system.unlink_at(folder, name, 0);
    }
    errno = EEXIST;
    return -1;
}

int achar_temporary_keep(int folder, const char *name, bool keeps)
{
    char mark[ACHAR_TEMPORARY_NAME_SIZE + sizeof KEEP_ENDING];
    (void)snprintf(mark, sizeof mark, "%s" KEEP_ENDING, name);
    if (!keeps)
        return achar_system.unlink_at(folder, mark, 0) == 0 ? 0 : errno;
    int fd = achar_system.open_at(folder, mark, O_WRONLY | O_CREAT | O_EXCL, 0600);
    return fd >= 0 && achar_system.close(fd) == 0 ? 0 : errno;
}

static bool is_kept(int folder, const char *name)
{
    char mark[ACHAR_TEMPORARY_NAME_SIZE + sizeof KEEP_ENDING];
    (void)snprintf(mark, sizeof mark, "%s" KEEP_ENDING, name);
    struct stat info;
    return achar_system.stat_at(folder, mark, &info, 0) == 0 || errno != ENOENT;
}

/* Returns the digits in the name of a temporary file for `prefix`, and NULL for any other name. */
static const char *digits_in(const char *name, const char *prefix)
{
    const char *ending = achar_ends_with(name, UNLOCKED_ENDING) ? UNLOCKED_ENDING : ENDING;
    size_t length = strlen(name), kept = kept_length(prefix);
    size_t tail_length = strlen(MARK) + DIGITS + strlen(ending);
    if (name[0] != '.' || length < 1 + kept + tail_length || memcmp(name + 1, prefix, kept) != 0)
        return NULL;
    const char *tail = name + length - tail_length, *digits = tail + strlen(MARK);
    bool matches = strncmp(tail, MARK, strlen(MARK)) == 0 &&
                   strspn(digits, "0123456789abcdef") == DIGITS &&
                   strcmp(digits + DIGITS, ending) == 0;
    return matches ? digits : NULL;
}

static bool remove_if_abandoned(int folder, const char *name, const char *prefix)
{
    const char *digits = digits_in(name, prefix);
    struct stat info;
    if (!digits || achar_system.stat_at(folder, name, &info, AT_SYMLINK_NOFOLLOW) != 0 ||
        !S_ISREG(info.st_mode))
        return false;
    bool is_idle = info.st_mtime <= time(NULL) - MAX_IDLE_SECONDS;
    /* On many shared file systems, such as those over FUSE, a lock shows only on its own machine.
     */
    bool lock_tells = strcmp(digits + DIGITS, ENDING) == 0 &&
                      strtoull(digits, NULL, 16) >> HOST_SHIFT == this_host();
    if (!is_idle && !lock_tells)
        return false;
    int fd = achar_system.open_at(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, 0);
    bool removed = fd >= 0 &&
                   (achar_system.lock(fd, LOCK_SH | LOCK_NB) == 0 ||
                    (is_idle && errno != EWOULDBLOCK && errno != EINTR)) &&
                   !is_kept(folder, name) && achar_system.unlink_at(folder, name, 0) == 0;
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
        count += remove_if_abandoned(dirfd(listing), item->d_name, prefix);
    (void)closedir(listing);
    if (removed)
        *removed = count;
    return ACHAR_OK;
}
