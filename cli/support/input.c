#include "support/input.h"

#include <sys/stat.h>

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

bool cli_is_same_file(const char *a, const char *b)
{
    struct stat left, right;
    return stat(a, &left) == 0 && stat(b, &right) == 0 && left.st_dev == right.st_dev &&
           left.st_ino == right.st_ino;
}
