/* A progress bar on standard error, if that is a terminal, and stopping cleanly at a signal. */
#ifndef ACHAR_CLI_PROGRESS_H
#define ACHAR_CLI_PROGRESS_H

#include "io/parallel.h"

/* From now on, Ctrl-C makes work on this progress fail with ACHAR_E_CANCELLED. */
achar_progress *cli_progress_begin(const char *label);

/* Erases the bar. Call it before printing anything. */
void cli_progress_end(void);

/* Dies of the signal that stopped the work, if one did, so that a shell's loop stops too. */
void cli_obey_signal(void);

#endif
