#include "io/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/system.h"

achar_status achar_file_open(int *fd, uint64_t *size, const char *path, achar_error *err)
{
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    do
        *fd = achar_system.open_at(AT_FDCWD, path, O_RDONLY | O_NONBLOCK, 0);
    while (*fd < 0 && errno == EINTR);
    struct stat info;
    int cause;
    if (*fd < 0 || achar_system.stat_fd(*fd, &info) != 0) {
        cause = errno;
    } else if (!S_ISREG(info.st_mode)) {
        cause = S_ISDIR(info.st_mode) ? EISDIR : ESPIPE;
    } else {
        *size = (uint64_t)info.st_size;
        return ACHAR_OK;
    }
    achar_file_close(*fd);
    *fd = -1;
    return achar_fail_system(err, cause, "cannot open '%s'", path);
}

achar_status achar_file_read(int fd, uint64_t offset, void *dst, size_t size, achar_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t count =
            achar_system.read_at(fd, (char *)dst + done, achar_min(size - done, 1024 * ACHAR_MIB),
                                 (off_t)(offset + done));
        if (count > 0)
            done += (size_t)count;
        else if (count == 0)
            return achar_fail(err, ACHAR_E_CORRUPT, offset + done,
                              "the file is cut short: it ends before byte %" PRIu64, offset + size);
        else if (errno != EINTR)
            return achar_fail_system(err, errno, "cannot read at byte %" PRIu64, offset + done);
    }
    return ACHAR_OK;
}

static int write_all(int fd, const char *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = achar_system.write(fd, bytes + done, size - done);
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            return count ? errno : ENOSPC;
    }
    return 0;
}

int achar_file_copy(int from, int to)
{
    char *piece = achar_alloc(ACHAR_MIB);
    int cause = piece ? 0 : ENOMEM;
    for (ssize_t count; !cause && (count = read(from, piece, ACHAR_MIB));)
        if (count > 0)
            cause = write_all(to, piece, (size_t)count);
        else if (errno != EINTR)
            cause = errno;
    achar_free(piece);
    return cause;
}

void achar_file_close(int fd)
{
    if (fd >= 0)
        (void)achar_system.close(fd);
}

bool achar_is_same_file(const char *a, const char *b)
{
    struct stat left, right;
    return stat(a, &left) == 0 && stat(b, &right) == 0 && left.st_dev == right.st_dev &&
           left.st_ino == right.st_ino;
}

/* Writes the path's folder to `folder`, and returns its last part. */
static const char *split(const char *path, char folder[PATH_MAX])
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    (void)snprintf(folder, PATH_MAX, "%.*s.", (int)(name - path), path);
    return name;
}

bool achar_is_same_name(const char *a, const char *b)
{
    char left[PATH_MAX], right[PATH_MAX];
    return strcmp(split(a, left), split(b, right)) == 0 && achar_is_same_file(left, right);
}

bool achar_stays_in_folder(const char *path)
{
    if (!*path || *path == '/' || strchr(path, '\\'))
        return false;
    for (const char *dots = path; (dots = strstr(dots, "..")); dots++)
        if ((dots == path || dots[-1] == '/') && (dots[2] == '/' || dots[2] == '\0'))
            return false;
    return true;
}

bool achar_leads_outside(const char *path, const char *anchor)
{
    char target[PATH_MAX], real[PATH_MAX], folder[PATH_MAX], other[PATH_MAX];
    if (!realpath(path, target))
        return false;
    (void)split(anchor, folder);
    if (realpath(folder, real) && !strncmp(target, real, strlen(real)) &&
        (target[strlen(real)] == '/' || !real[1]))
        return false;
    if (!realpath(anchor, real))
        return true;
    (void)split(real, folder);
    (void)split(target, other);
    return strcmp(folder, other) != 0;
}

const char *achar_path_beside(achar_buffer *joined, const char *path, const char *name)
{
    const char *slash = strrchr(path, '/');
    joined->size = 0;
    achar_buffer_put(joined, path, slash ? (size_t)(slash + 1 - path) : 0);
    achar_buffer_put_text(joined, name);
    return achar_buffer_text(joined);
}
