/* Opens a command's input file and lists its tensors. */
#ifndef ACHAR_CLI_INPUT_H
#define ACHAR_CLI_INPUT_H

#include "io/output.h"
#include "read/name_list.h"

typedef struct cli_input {
    const char *path;
    achar_reader *reader;
    achar_name_list name_list;
} cli_input;

/* Reports a failure, and returns the exit status. The caller closes the input in any case. */
int cli_open(cli_input *input, const char *path);

/* Accepts {0}. */
void cli_close(cli_input *input);

/* The process's umask, which the library cannot read safely. */
mode_t cli_umask(void);

#endif
