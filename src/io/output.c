#include "io/output.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/system.h"
#include "io/file.h"
#include "io/temporary.h"

enum {
    MAX_LINKS = 40,
    LEAST_WRITEBACK = 256 << 10,
    LARGEST_WRITE = 1 << 30
};

struct achar_output {
    int fd;
    int folder; /* held open, so that a chdir meanwhile does no harm; -1 for a device or pipe */
    bool durable;
    bool exclusive; /* the commit fails if the name is taken */
    bool has_temporary;
    bool borrows_folder;
    bool is_sequential; /* the mount takes writes only in order */
    bool is_in_place;   /* it cannot rename either, so `temporary` is the target's own name */
    atomic_bool direct;
    uint64_t position; /* of the next achar_output_write */
    achar_progress *progress;
    const char *name; /* the last part of `target` */
    char temporary[ACHAR_TEMPORARY_NAME_SIZE];
    char target[PATH_MAX]; /* `path` with its symlinks followed */
    char path[];
};

static achar_status fail_to(const achar_output *output, const char *verb, int cause,
                            achar_error *err)
{
    return achar_fail_system(err, cause, "cannot %s '%s'", verb, output->path);
}

static char *last_part(char *path)
{
    char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Resolves symlinks and returns an errno. realpath would fail if the target does not exist yet. */
static int follow_links(char target[PATH_MAX])
{
    for (int links = 0; links < MAX_LINKS; links++) {
        char link[PATH_MAX];
        ssize_t length = achar_system.read_link(target, link, sizeof link);
        if (length < 0 && errno == EINTR)
            continue;
        if (length < 0)
            return errno == EINVAL || errno == ENOENT ? 0 : errno;
        char *start = length && link[0] == '/' ? target : last_part(target);
        if (length >= target + PATH_MAX - start)
            return ENAMETOOLONG;
        memcpy(start, link, (size_t)length);
        start[length] = '\0';
    }
    return ELOOP;
}

/* Polls for cancellation after each signal, since opening a pipe blocks until it has a reader. */
static achar_status open_retrying(achar_output *output, int *fd, const char *path, int flags,
                                  achar_error *err)
{
    while ((*fd = achar_system.open_at(AT_FDCWD, path, flags, 0)) < 0) {
        if (errno != EINTR)
            return fail_to(output, "write", errno, err);
        achar_status status = achar_progress_report(output->progress, err);
        if (status != ACHAR_OK)
            return status;
    }
    return ACHAR_OK;
}

static achar_status open_folder(achar_output *output, achar_error *err)
{
    size_t length = strlen(output->path);
    if (length >= PATH_MAX)
        return fail_to(output, "write", ENAMETOOLONG, err);
    memcpy(output->target, output->path, length + 1);
    int cause = follow_links(output->target);
    output->name = last_part(output->target);
    if (cause || !*output->name)
        return fail_to(output, "write", cause ? cause : ENOENT, err);

    char folder[PATH_MAX] = ".";
    length = (size_t)(output->name - output->target);
    memcpy(folder, output->target, length);
    int access = O_RDONLY;
#ifdef O_PATH
    if (!output->durable)
        access = O_PATH; /* only a sync needs the right to list the folder */
#endif
    return open_retrying(output, &output->folder, folder, access | O_DIRECTORY, err);
}

/* Takes the owner and mode of the `old` file, within the limits of `access`. One may be NULL. */
static achar_status set_access(achar_output *output, const struct stat *old,
                               const achar_access *access, achar_error *err)
{
    uid_t owner = old && (!access || old->st_uid == access->owner) ? old->st_uid : (uid_t)-1;
    gid_t group = old ? old->st_gid : access->group;
    mode_t mode = old ? old->st_mode & 0777 : 0666 & ~access->umask;
    /* Only root may change the owner, but any member of the group may set the group. */
    bool has_group = achar_system.set_owner(output->fd, owner, group) == 0 ||
                     achar_system.set_owner(output->fd, (uid_t)-1, group) == 0;
    if (access)
        mode &= has_group && group == access->group && group != (gid_t)-1 ? 0770 : 0700;
    while (achar_system.set_mode(output->fd, mode) != 0) {
        if (errno == EPERM || errno == ENOTSUP || errno == ENOSYS)
            break; /* a file system without modes */
        if (errno != EINTR)
            return fail_to(output, "set the mode of", errno, err);
    }
    return ACHAR_OK;
}

/* Such a path is written in place: the holder of the descriptor would never see a replacement. */
static bool names_a_descriptor(const char *path)
{
    return strcmp(path, "/dev/stdout") == 0 || strncmp(path, "/dev/fd/", 8) == 0 ||
           strncmp(path, "/proc/self/fd/", 14) == 0;
}

static achar_status fail_exists(const char *path, achar_error *err)
{
    return achar_fail_system(err, EEXIST, "will not replace '%s' without --force", path);
}

static bool may_replace(const char *path, const achar_write_options *options)
{
    for (size_t i = 0; options->replacing == ACHAR_REPLACE_INPUTS && options->inputs[i]; i++)
        if (achar_is_same_name(options->inputs[i], path))
            return true;
    return options->replacing == ACHAR_REPLACE_ANY;
}

achar_status achar_output_check_replace(const char *path, const achar_write_options *options,
                                        achar_error *err)
{
    /* The mode is checked too, since root has write access to every file. */
    struct stat info;
    if (stat(path, &info) == 0 &&
        (!(info.st_mode & 0222) ||
         (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) != 0 && errno == EACCES)))
        return achar_fail_system(err, EACCES, "cannot replace '%s', which is read-only", path);
    return may_replace(path, options) ? ACHAR_OK : fail_exists(path, err);
}

static achar_status create_temporary(achar_output *output, mode_t mode, achar_error *err)
{
    output->fd = achar_temporary_create(output->folder, output->name, mode, output->temporary);
    output->has_temporary = output->fd >= 0;
    return output->has_temporary ? ACHAR_OK : fail_to(output, "create a file beside", errno, err);
}

static void remove_temporary(achar_output *output)
{
    /* Some mounts remove no file that is open for writing. */
    achar_file_close(output->fd);
    output->fd = -1;
    while (output->has_temporary &&
           achar_system.unlink_at(output->folder, output->temporary, 0) != 0 && errno == EINTR)
        continue;
    output->has_temporary = false;
}

/* Writes a zero, and returns an errno. */
static int write_byte(int fd, off_t offset)
{
    while (achar_system.write_at(fd, "", 1, offset) < 0)
        if (errno != EINTR)
            return errno;
    return 0;
}

static bool is_unsupported(int cause)
{
    return cause == ENOTSUP || cause == ENOSYS || cause == EINVAL || cause == ESPIPE;
}

/* Renames the temporary file, which is about to be removed, to a name that a sweep also knows. */
static bool can_rename(achar_output *output)
{
    char other[ACHAR_TEMPORARY_NAME_SIZE];
    achar_temporary_name(output->name, false, other);
    if (achar_system.rename_at(output->folder, output->temporary, output->folder, other) != 0)
        return false;
    memcpy(output->temporary, other, sizeof other);
    return true;
}

/* Mounts of object stores take only sequential writes, and may not rename. Only trying tells, and a
 * refused write spoils the file, so another takes its place. */
static achar_status adapt_to_mount(achar_output *output, bool seeks, bool is_new, mode_t mode,
                                   achar_error *err)
{
    /* This changes nothing in an empty file, and spares an ordinary disk the second one. */
    if (!seeks && achar_system.punch_hole(output->fd, 0, 1) == 0)
        return ACHAR_OK;
    int cause = write_byte(output->fd, 1);
    cause = cause ? cause : write_byte(output->fd, 0);
    if (cause && !is_unsupported(cause) && cause != EPERM)
        return fail_to(output, "write", cause, err);
    if (!cause && seeks)
        return ACHAR_OK;
    output->is_sequential = cause != 0;
    bool in_place = output->is_sequential && is_new && !can_rename(output);
    remove_temporary(output);
    if (in_place && strlen(output->name) < sizeof output->temporary)
        output->fd =
            achar_system.open_at(output->folder, output->name, O_WRONLY | O_CREAT | O_EXCL, mode);
    if (output->fd < 0)
        return create_temporary(output, mode, err);
    memcpy(output->temporary, output->name, strlen(output->name) + 1);
    output->has_temporary = output->is_in_place = true;
    return ACHAR_OK;
}

static achar_status start(achar_output *output, const achar_write_options *options,
                          achar_error *err)
{
    const achar_access *access = options->access;
    struct stat old;
    int result;
    do
        result = achar_system.stat_at(AT_FDCWD, output->path, &old, 0);
    while (result != 0 && errno == EINTR);
    bool exists = result == 0;
    if (!exists && errno != ENOENT)
        return fail_to(output, "write", errno, err);
    if (exists && S_ISDIR(old.st_mode))
        return fail_to(output, "write", EISDIR, err);
    if (exists && (!S_ISREG(old.st_mode) || names_a_descriptor(output->path)))
        return open_retrying(output, &output->fd, output->path, O_WRONLY | O_NOCTTY | O_TRUNC, err);

    achar_status status =
        exists ? achar_output_check_replace(output->path, options, err) : ACHAR_OK;
    if (status == ACHAR_OK)
        status = open_folder(output, err);
    mode_t mode = exists || access ? 0600 : 0666;
    if (status == ACHAR_OK)
        status = create_temporary(output, mode, err);
    if (status == ACHAR_OK)
        status = adapt_to_mount(output, options->seeks, !exists, mode, err);
    if (status != ACHAR_OK)
        return status;
    return exists || access ? set_access(output, exists ? &old : NULL, access, err) : ACHAR_OK;
}

achar_status achar_output_open(achar_output **output, const char *path,
                               const achar_write_options *options, achar_error *err)
{
    size_t size = strlen(path) + 1;
    achar_output *made = *output = achar_alloc_array(1, sizeof *made + size);
    if (!made)
        return achar_fail_memory(err);
    made->fd = made->folder = -1;
    made->durable = options->durable;
    made->exclusive = !may_replace(path, options);
    made->progress = options->progress;
    memcpy(made->path, path, size);
    achar_status status = start(made, options, err);
    if (status != ACHAR_OK) {
        achar_output_close(made);
        *output = NULL;
    }
    return status;
}

bool achar_output_is_seekable(const achar_output *output)
{
    return output->folder >= 0 && !output->is_sequential;
}

static achar_status write_stream(achar_output *output, const char *bytes, size_t size,
                                 achar_error *err)
{
    while (size) {
        ssize_t count = achar_system.write(output->fd, bytes, achar_min(size, LARGEST_WRITE));
        if (count == 0 || (count < 0 && errno != EINTR))
            return fail_to(output, "write", count ? errno : ENOSPC, err);
        if (count > 0) {
            bytes += count;
            size -= (size_t)count;
        }
        achar_status status = size ? achar_progress_report(output->progress, err) : ACHAR_OK;
        if (status != ACHAR_OK)
            return status;
    }
    return ACHAR_OK;
}

achar_status achar_output_write(achar_output *output, const void *bytes, size_t size,
                                achar_error *err)
{
    output->position += size;
    if (!achar_output_is_seekable(output))
        return write_stream(output, bytes, size, err);
    return achar_output_write_at(output, output->position - size, bytes, size, err);
}

achar_status achar_output_write_at(achar_output *output, uint64_t offset, const void *bytes,
                                   size_t size, achar_error *err)
{
    for (size_t done = 0; done < size;) {
        bool direct = atomic_load(&output->direct);
        ssize_t count =
            achar_system.write_at(output->fd, (const char *)bytes + done,
                                  achar_min(size - done, LARGEST_WRITE), (off_t)(offset + done));
        if (count > 0) {
            done += (size_t)count;
        } else if (count < 0 && errno == EINVAL && direct) {
            /* The device wants larger blocks, or a short write has left the rest unaligned. */
            achar_status status = achar_output_end_direct(output, err);
            if (status != ACHAR_OK)
                return status;
        } else if (count == 0 || errno != EINTR) {
            return fail_to(output, "write", count ? errno : ENOSPC, err);
        }
    }
    /* Start writeback now so that the commit waits less. fsync still reports any failure. */
    if (output->durable && size >= LEAST_WRITEBACK && !atomic_load(&output->direct))
        (void)achar_system.start_writeback(output->fd, (off_t)offset, (off_t)size);
    return ACHAR_OK;
}

static achar_status sink_write(void *output, const void *bytes, size_t size, achar_error *err)
{
    return achar_output_write(output, bytes, size, err);
}

static achar_status sink_patch(void *output, uint64_t offset, const void *bytes, size_t size,
                               achar_error *err)
{
    return achar_output_write_at(output, offset, bytes, size, err);
}

achar_sink achar_output_sink(achar_output *output)
{
    return (achar_sink){.write = sink_write,
                        .patch = achar_output_is_seekable(output) ? sink_patch : NULL,
                        .context = output};
}

achar_status achar_output_reserve(achar_output *output, uint64_t size, achar_error *err)
{
    if (!achar_output_is_seekable(output) || achar_system.allocate(output->fd, (off_t)size) == 0)
        return ACHAR_OK;
    bool fatal = errno == ENOSPC || errno == EDQUOT || errno == EFBIG || errno == EIO;
    return fatal ? fail_to(output, "make room for", errno, err) : ACHAR_OK;
}

bool achar_output_begin_direct(achar_output *output)
{
    bool direct = output->durable && achar_output_is_seekable(output) &&
                  achar_system.bypass_cache(output->fd, true) == 0;
    atomic_store(&output->direct, direct);
    return direct;
}

achar_status achar_output_end_direct(achar_output *output, achar_error *err)
{
    while (atomic_load(&output->direct) && achar_system.bypass_cache(output->fd, false) != 0)
        if (errno != EINTR)
            return fail_to(output, "write", errno, err);
    atomic_store(&output->direct, false);
    return ACHAR_OK;
}

void achar_output_expect_patch(achar_output *output, uint64_t offset)
{
    (void)achar_system.prefetch(output->fd, (off_t)offset, 1);
}

/* Returns an errno. A failed fsync is never retried: the kernel may have dropped the pages, and
 * would then report success. EINVAL means that the file does not support syncing. */
static int sync_once(int fd)
{
    return achar_system.sync(fd) == 0 || is_unsupported(errno) ? 0 : errno;
}

achar_status achar_output_sync_path(const char *path, achar_error *err)
{
    int fd;
    do
        fd = achar_system.open_at(AT_FDCWD, path, O_RDONLY, 0);
    while (fd < 0 && errno == EINTR);
    int cause = fd < 0 ? errno : sync_once(fd);
    achar_file_close(fd);
    return cause ? achar_fail_system(err, cause, "cannot sync '%s'", path) : ACHAR_OK;
}

/* A network file system reports delayed write errors on close. Closing a duplicate gets those
 * errors and keeps the lock. Returns an errno. */
static int flush(int fd)
{
    int copy = achar_system.duplicate(fd);
    return copy >= 0 && achar_system.close(copy) == 0 ? 0 : errno;
}

/* Copies the temporary file over the target. Once that has begun, it is the only whole copy. */
static achar_status copy_over(achar_output *output, achar_error *err)
{
    int target =
        achar_system.open_at(output->folder, output->name,
                             O_WRONLY | O_CREAT | (output->exclusive ? O_EXCL : O_TRUNC), 0600);
    if (target < 0)
        return errno == EEXIST ? fail_exists(output->path, err)
                               : achar_fail_system(err, errno,
                                                   "cannot replace '%s': its mount neither renames "
                                                   "nor overwrites files, so give another name",
                                                   output->path);
    struct stat info;
    if (achar_system.stat_fd(output->fd, &info) == 0)
        (void)achar_system.set_mode(target, info.st_mode & 0777);
    int cause = achar_file_copy(output->fd, target);
    cause = cause ? cause : sync_once(target);
    if (achar_system.close(target) != 0 && !cause)
        cause = errno;
    output->has_temporary = !cause;
    return cause ? achar_fail_system(
                       err, cause,
                       "cannot overwrite '%s'; the new file is complete in '%s' beside it",
                       output->path, output->temporary)
                 : ACHAR_OK;
}

/* Stands in for a rename. After a failure or a kill, no sweep removes the only whole copy. */
static achar_status overwrite(achar_output *output, achar_error *err)
{
    /* Closing completes an upload, which cannot be read before. */
    achar_file_close(output->fd);
    output->fd = -1;
    int cause = achar_temporary_keep(output->folder, output->temporary, true);
    if (!cause && output->durable)
        cause = sync_once(output->folder);
    if (!cause &&
        (output->fd = achar_system.open_at(output->folder, output->temporary, O_RDONLY, 0)) < 0)
        cause = errno;
    achar_status status = cause ? fail_to(output, "replace", cause, err) : copy_over(output, err);
    if (output->has_temporary)
        (void)achar_temporary_keep(output->folder, output->temporary, false);
    return status;
}

static achar_status put_in_place(achar_output *output, achar_error *err)
{
    int folder = output->folder;
    while (!output->is_in_place &&
           (output->exclusive
                ? achar_system.rename_new_at(folder, output->temporary, output->name)
                : achar_system.rename_at(folder, output->temporary, folder, output->name))) {
        /* EBUSY is for a file that is itself a mount, as one given to a container is. */
        if (errno == ENOSYS || errno == ENOTSUP || errno == EBUSY || errno == EXDEV ||
            (errno == EPERM && output->is_sequential))
            return overwrite(output, err);
        if (errno != EINTR)
            return output->exclusive && errno == EEXIST ? fail_exists(output->path, err)
                                                        : fail_to(output, "replace", errno, err);
    }
    output->has_temporary = false;
    (void)achar_system.lock(output->fd, LOCK_UN); /* or a child forked meanwhile would keep it */
    return ACHAR_OK;
}

static bool is_same_folder(int a, int b)
{
    struct stat left, right;
    return achar_system.stat_fd(a, &left) == 0 && achar_system.stat_fd(b, &right) == 0 &&
           left.st_dev == right.st_dev && left.st_ino == right.st_ino;
}

static achar_status end_writing(achar_output *output, achar_error *err)
{
    int cause = output->durable ? sync_once(output->fd) : 0;
    if (cause)
        return fail_to(output, "sync", cause, err);
    cause = output->folder >= 0 ? flush(output->fd) : 0;
    return cause ? fail_to(output, "write", cause, err) : ACHAR_OK;
}

achar_status achar_output_set_aside(achar_output *output, const achar_output *keeper,
                                    achar_error *err)
{
    achar_status status = end_writing(output, err);
    if (status != ACHAR_OK)
        return status;
    achar_file_close(output->fd);
    output->fd = -1;
    output->borrows_folder = is_same_folder(output->folder, keeper->folder);
    if (output->borrows_folder) {
        achar_file_close(output->folder);
        output->folder = keeper->folder;
    }
    return ACHAR_OK;
}

achar_status achar_output_commit(achar_output *output, achar_error *err)
{
    achar_status status = output->fd >= 0 ? end_writing(output, err) : ACHAR_OK;
    if (status != ACHAR_OK || output->folder < 0)
        return status;
    int cause;
    status = put_in_place(output, err);
    if (status != ACHAR_OK || !output->durable || !(cause = sync_once(output->folder)))
        return status;
    achar_error_set(err, ACHAR_E_NOT_DURABLE, cause, ACHAR_NO_OFFSET,
                    "'%s' is in place and valid, but may not be durable: cannot sync its folder",
                    output->path);
    return ACHAR_E_NOT_DURABLE;
}

void achar_output_close(achar_output *output)
{
    if (!output)
        return;
    /* A write out of order cancels an upload, which closing would complete. */
    if (output->has_temporary && output->is_sequential && output->fd >= 0)
        (void)write_byte(output->fd, (off_t)output->position + 1);
    remove_temporary(output);
    if (!output->borrows_folder)
        achar_file_close(output->folder);
    achar_free(output);
}
