/* The library makes its file system calls through this table. Tests replace entries, while no other
 * thread runs, to watch calls or make them fail. Each returns -1 and sets errno on failure. */
#ifndef ACHAR_BASE_SYSTEM_H
#define ACHAR_BASE_SYSTEM_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>

typedef struct achar_system_calls {
    int (*open_at)(int folder, const char *path, int flags, mode_t mode);
    int (*close)(int fd);
    int (*duplicate)(int fd);
    int (*stat_at)(int folder, const char *path, struct stat *info, int flags);
    int (*stat_fd)(int fd, struct stat *info);
    ssize_t (*read_link)(const char *path, char *target, size_t size);
    ssize_t (*read_at)(int fd, void *dst, size_t size, off_t offset);
    ssize_t (*write_at)(int fd, const void *src, size_t size, off_t offset);
    ssize_t (*write)(int fd, const void *src, size_t size);
    int (*sync)(int fd);
    int (*set_mode)(int fd, mode_t mode);
    int (*set_owner)(int fd, uid_t user, gid_t group);
    int (*lock)(int fd, int operation);
    int (*rename_at)(int from_folder, const char *from, int to_folder, const char *to);
    int (*rename_new_at)(int folder, const char *from, const char *to); /* EEXIST if `to` exists */
    int (*unlink_at)(int folder, const char *path, int flags);

    /* Speed-ups, which a system or a file system may refuse. */
    int (*allocate)(int fd, off_t size);
    int (*punch_hole)(int fd, off_t offset, off_t size);
    int (*bypass_cache)(int fd, bool bypass);
    int (*start_writeback)(int fd, off_t offset, off_t size);
    int (*prefetch)(int fd, off_t offset, off_t size);
    int (*use_huge_pages)(void *pages, size_t size);
    int (*start_thread)(pthread_t *thread, void *(*run)(void *), void *argument);
} achar_system_calls;

extern achar_system_calls achar_system;

#endif
