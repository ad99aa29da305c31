#include "io/access.h"

#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>
#ifdef __linux__
#include <sys/xattr.h>
#endif

/* With an ACL, a mode's group bits are only an upper bound on what the group may do. */
static bool has_acl(int fd)
{
#ifdef __linux__
    return fgetxattr(fd, "system.posix_acl_access", NULL, 0) > 0;
#else
    (void)fd;
    return false;
#endif
}

const achar_access *achar_access_narrow(const achar_access *access, int fd, achar_access *room)
{
    struct stat info = {0};
    if (fstat(fd, &info) == 0 && info.st_mode & S_IRGRP && info.st_mode & S_IROTH)
        return access;
    bool for_group =
        info.st_mode & S_IRGRP && !has_acl(fd) && (!access || access->group == info.st_gid);
    *room = (achar_access){.owner = info.st_uid,
                           .group = for_group ? info.st_gid : (gid_t)-1,
                           .umask = (access ? access->umask : 0) | (~info.st_mode & 0077)};
    return room;
}
