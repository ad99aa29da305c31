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

/* Works out who may read all of the reader's files. Returns `access`, or NULL if everyone may. */
const achar_access *cli_access_of(const achar_reader *reader, achar_access *access);

#endif
