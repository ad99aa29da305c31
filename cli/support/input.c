#include "support/input.h"

#include <sys/stat.h>
#ifdef __linux__
#include <sys/xattr.h>
#endif

#include "formats/open.h"
#include "support/command.h"
#include "support/print.h"

int cli_open(cli_input *input, const char *path)
{
    achar_error err;
    *input = (cli_input){.path = path};
    if (achar_reader_open_path(&input->reader, path, &err) != ACHAR_OK ||
        achar_name_list_read(&input->name_list, input->reader, &err) != ACHAR_OK)
        return cli_fail(path, &err);
    return CLI_FINE;
}

void cli_close(cli_input *input)
{
    achar_name_list_free(&input->name_list);
    achar_reader_close(input->reader);
}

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

const achar_access *cli_access_of(const achar_reader *reader, achar_access *access)
{
    bool is_public = true;
    for (size_t i = 0; i <= reader->shard_count; i++) {
        int fd = (i ? reader->shards[i - 1] : reader)->input.fd;
        struct stat info = {0};
        if (fstat(fd, &info) == 0 && info.st_mode & S_IRGRP && info.st_mode & S_IROTH)
            continue;
        bool for_group =
            info.st_mode & S_IRGRP && !has_acl(fd) && (is_public || access->group == info.st_gid);
        *access = (achar_access){info.st_uid, for_group ? info.st_gid : (gid_t)-1, umask(0077)};
        (void)umask(access->umask);
        is_public = false;
    }
    return is_public ? NULL : access;
}
