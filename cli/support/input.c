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

mode_t cli_umask(void)
{
    mode_t mask = umask(0077);
    (void)umask(mask);
    return mask;
}
