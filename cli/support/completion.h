/* Writes the shells' completion scripts, on standard output, from the table of commands. */
#ifndef ACHAR_CLI_COMPLETION_H
#define ACHAR_CLI_COMPLETION_H

#include "support/command.h"

void cli_print_bash_completion(const cli_program *program);
void cli_print_zsh_completion(const cli_program *program);

#endif
