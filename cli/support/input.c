#include "support/input.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "formats/open.h"
#include "io/file.h"
#include "support/command.h"
#include "support/print.h"

static achar_status copy_to_temporary(int from, int *copy, achar_error *err)
{
    const char *folder = getenv("TMPDIR");
    char name[PATH_MAX];
    folder = folder && *folder ? folder : "/tmp";
    (void)snprintf(name, sizeof name, "%s/achar-XXXXXX", folder);
    *copy = mkstemp(name);
    /* An output is no more readable than its input, so the copy gets the mode of a new file. */
    int cause = *copy < 0 || unlink(name) != 0 || fchmod(*copy, 0666 & ~cli_umask()) != 0
                    ? errno
                    : achar_file_copy(from, *copy);
    return cause ? achar_fail_system(err, cause,
                                     "cannot copy the pipe to '%s' (TMPDIR names another folder)",
                                     folder)
                 : ACHAR_OK;
}

achar_status cli_spool(const char **path, cli_path *room, achar_error *err)
{
    struct stat info;
    bool is_standard = strcmp(*path, "-") == 0 || strcmp(*path, "/dev/stdin") == 0;
    if (is_standard && isatty(STDIN_FILENO))
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "standard input is a terminal: pipe a file to it, or name one");
    if (is_standard)
        *path = "/dev/stdin";
    if (stat(*path, &info) != 0 || !(S_ISFIFO(info.st_mode) || S_ISSOCK(info.st_mode)))
        return ACHAR_OK;
    int from = is_standard ? dup(STDIN_FILENO) : open(*path, O_RDONLY), copy = -1;
    if (from < 0)
        return achar_fail_system(err, errno, "cannot open '%s'", *path);
    achar_status status = copy_to_temporary(from, &copy, err);
    achar_file_close(from);
    (void)snprintf(room->text, sizeof room->text, "/dev/fd/%d", copy);
    *path = room->text;
    return status;
}

achar_status cli_open_reader(achar_reader **reader, const char *path, achar_error *err)
{
    cli_path room;
    *reader = NULL;
    achar_status status = cli_spool(&path, &room, err);
    return status == ACHAR_OK ? achar_reader_open_path(reader, path, err) : status;
}

int cli_open(cli_input *input, const char *path)
{
    achar_error err;
    *input = (cli_input){.path = path};
    if (cli_open_reader(&input->reader, path, &err) != ACHAR_OK ||
        achar_name_list_read(&input->name_list, input->reader, &err) != ACHAR_OK)
        return cli_fail(path, &err);
    return CLI_FINE;
}

void cli_close(cli_input *input)
{
    achar_name_list_free(&input->name_list);
    achar_reader_close(input->reader);
}

mode_t cli_umask(void)
{
    mode_t mask = umask(0077);
    (void)umask(mask);
    return mask;
}
