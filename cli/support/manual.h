/* Writes the manual page from the table of commands. */
#ifndef ACHAR_CLI_MANUAL_H
#define ACHAR_CLI_MANUAL_H

#include "support/command.h"

/* Prints achar(1) as roff on standard output. */
void cli_print_manual(const cli_program *program);

#endif
