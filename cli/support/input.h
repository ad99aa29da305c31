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

typedef struct cli_path {
    char text[32];
} cli_path;

/* Formats keep their indexes at the end, so this copies a pipe to a temporary file, which lasts
 * until the process ends. `*path` then names the copy, and lies in `room`. "-" is standard input.
 */
achar_status cli_spool(const char **path, cli_path *room, achar_error *err);

/* Opens a checkpoint's file or folder, or a pipe. */
achar_status cli_open_reader(achar_reader **reader, const char *path, achar_error *err);

/* Reports a failure, and returns the exit status. The caller closes the input in any case. */
int cli_open(cli_input *input, const char *path);

/* Accepts {0}. */
void cli_close(cli_input *input);

/* The process's umask, which the library cannot read safely. */
mode_t cli_umask(void);

#endif
