/* Preloaded into a Python process, this makes one of the calls that change files fail, or kills the
 * process there. It thus reaches the calls of both the C library and the interpreter. */
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

static atomic_int countdown;
static int planned_cause;

/* Call number `number` from now fails with `cause`, or is fatal if that is 0. Returns whether the
 * call that was planned before has come. */
int plan_fault(int number, int cause);
int plan_fault(int number, int cause)
{
    planned_cause = cause;
    return atomic_exchange(&countdown, number) <= 0;
}

static bool fails(void)
{
    if (countdown <= 0 || atomic_fetch_sub(&countdown, 1) != 1)
        return false;
    if (!planned_cause)
        (void)raise(SIGKILL);
    errno = planned_cause;
    return true;
}

/* The function has a name of its own in C, so that it cannot clash with the system's headers. */
#define WRAP(type, name, parameters, ...)                                                          \
    type failing_##name parameters __asm__(#name);                                                 \
    type failing_##name parameters                                                                 \
    {                                                                                              \
        return fails() ? -1 : ((__typeof__(&failing_##name))dlsym(RTLD_NEXT, #name))(__VA_ARGS__); \
    }

WRAP(int, open64, (const char *path, int flags, int mode), path, flags, mode)
WRAP(int, openat64, (int at, const char *path, int flags, int mode), at, path, flags, mode)
WRAP(ssize_t, write, (int fd, const void *bytes, size_t size), fd, bytes, size)
WRAP(ssize_t, pwrite64, (int fd, const void *bytes, size_t size, off_t at), fd, bytes, size, at)
WRAP(int, fsync, (int fd), fd)
WRAP(int, mkdir, (const char *path, mode_t mode), path, mode)
WRAP(int, link, (const char *from, const char *to), from, to)
WRAP(int, rename, (const char *from, const char *to), from, to)
WRAP(int, renameat, (int a, const char *from, int b, const char *to), a, from, b, to)
WRAP(int, unlink, (const char *path), path)
