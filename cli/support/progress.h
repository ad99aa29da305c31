/* Draws a progress bar if standard error is a terminal, and cancels the work on a signal. */
#ifndef ACHAR_CLI_PROGRESS_H
#define ACHAR_CLI_PROGRESS_H

#include "io/parallel.h"

/* Until cli_progress_end, Ctrl-C makes the work fail with ACHAR_E_CANCELLED. */
achar_progress *cli_progress_begin(const char *label);

/* Erases the bar. Call it before printing anything. */
void cli_progress_end(void);

/* Re-raises the signal that cancelled the work, if any, so that a shell loop stops too. */
void cli_reraise_signal(void);

#endif
