#include "faults.h"

#include <errno.h>
#include <string.h>

#include "base/memory.h"
#include "base/system.h"

static achar_system_calls real;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static fault plan;
static size_t counted, logged;
static const char *first_failed;
static char log_of_calls[1 << 16];

static bool fails(const char *call)
{
    bool is_memory = strcmp(call, "memory") == 0;
    (void)pthread_mutex_lock(&mutex);
    if (!is_memory && logged + strlen(call) + 2 < sizeof log_of_calls)
        logged = (size_t)(stpcpy(stpcpy(log_of_calls + logged, call), " ") - log_of_calls);
    bool counts = plan.call ? strcmp(plan.call, call) == 0 : !is_memory;
    counted += counts;
    bool due =
        counts && plan.number && (plan.lasting ? counted >= plan.number : counted == plan.number);
    if (due && !first_failed)
        first_failed = call;
    (void)pthread_mutex_unlock(&mutex);
    if (due)
        errno = plan.cause;
    return due;
}

#define FAILING(call, parameters, ...)                                                             \
    static int failing_##call parameters                                                           \
    {                                                                                              \
        return fails(#call) && errno != SHORT_COUNT ? -1 : real.call(__VA_ARGS__);                 \
    }

#define FAILING_TRANSFER(call, parameters, ...)                                                    \
    static ssize_t failing_##call parameters                                                       \
    {                                                                                              \
        bool due = fails(#call);                                                                   \
        size -= due ? size / 2 : 0;                                                                \
        return due && errno != SHORT_COUNT ? -1 : real.call(__VA_ARGS__);                          \
    }

/* clang-format off */
FAILING(open_at, (int at, const char *path, int flags, mode_t mode), at, path, flags, mode)
FAILING(duplicate, (int fd), fd)
FAILING(stat_at, (int at, const char *path, struct stat *info, int flags), at, path, info, flags)
FAILING(stat_fd, (int fd, struct stat *info), fd, info)
FAILING(sync, (int fd), fd)
FAILING(set_mode, (int fd, mode_t mode), fd, mode)
FAILING(set_owner, (int fd, uid_t user, gid_t group), fd, user, group)
FAILING(lock, (int fd, int operation), fd, operation)
FAILING(rename_at, (int at, const char *from, int to_at, const char *to), at, from, to_at, to)
FAILING(rename_new_at, (int at, const char *from, const char *to), at, from, to)
FAILING(allocate, (int fd, off_t size), fd, size)
FAILING(punch_hole, (int fd, off_t offset, off_t size), fd, offset, size)
FAILING(bypass_cache, (int fd, bool bypass), fd, bypass)
FAILING(start_writeback, (int fd, off_t offset, off_t size), fd, offset, size)
FAILING(prefetch, (int fd, off_t offset, off_t size), fd, offset, size)
FAILING(use_huge_pages, (void *pages, size_t size), pages, size)
FAILING(start_thread, (pthread_t *thread, void *(*run)(void *), void *data), thread, run, data)
FAILING_TRANSFER(read_link, (const char *path, char *dst, size_t size), path, dst, size)
FAILING_TRANSFER(read_at, (int fd, void *dst, size_t size, off_t at), fd, dst, size, at)
FAILING_TRANSFER(write_at, (int fd, const void *src, size_t size, off_t at), fd, src, size, at)
FAILING_TRANSFER(write, (int fd, const void *src, size_t size), fd, src, size)
/* clang-format on */

/* A descriptor is gone even if closing it fails. */
static int failing_close(int fd)
{
    int result = real.close(fd);
    return fails("close") && errno != SHORT_COUNT ? -1 : result;
}

static bool refuse_allocation(void)
{
    return fails("memory");
}

#define USE(call) .call = failing_##call

void begin_fault(fault planned)
{
    plan = planned;
    counted = logged = 0;
    log_of_calls[0] = '\0';
    first_failed = NULL;
    real = achar_system;
    achar_system = (achar_system_calls){USE(open_at),
                                        USE(close),
                                        USE(duplicate),
                                        USE(stat_at),
                                        USE(stat_fd),
                                        USE(read_link),
                                        USE(read_at),
                                        USE(write_at),
                                        USE(write),
                                        USE(sync),
                                        USE(set_mode),
                                        USE(set_owner),
                                        USE(lock),
                                        USE(rename_at),
                                        USE(rename_new_at),
                                        USE(allocate),
                                        USE(bypass_cache),
                                        USE(start_writeback),
                                        USE(prefetch),
                                        USE(use_huge_pages),
                                        USE(start_thread),
                                        USE(punch_hole),
                                        .unlink_at = real.unlink_at};
    achar_refuse_allocation = refuse_allocation;
}

const char *end_fault(void)
{
    achar_system = real;
    achar_refuse_allocation = NULL;
    return first_failed;
}

const char *calls_made(void)
{
    return log_of_calls;
}

size_t count_calls(const char *call)
{
    size_t count = 0;
    for (const char *at = log_of_calls; *at; at = strchr(at, ' ') + 1)
        count += strncmp(at, call, strlen(call)) == 0 && at[strlen(call)] == ' ';
    return count;
}
