/* Judges and prints what `verify --finite` finds in a file. */
#ifndef ACHAR_CLI_FINITE_H
#define ACHAR_CLI_FINITE_H

#include "base/buffer.h"
#include "base/map.h"
#include "ops/not_finite.h"

/* What the earlier steps of a run had. Start from {0}. */
typedef struct cli_history {
    achar_map tensors; /* from a file's place in its step and a tensor's name, to flags */
    achar_arena arena;
} cli_history;

void cli_history_free(cli_history *history);

/* Start from {0}. Borrows from the reader. */
typedef struct cli_finiteness {
    achar_scanned *tensors;
    unsigned char *verdicts; /* one for each */
    size_t count, fault_count;
    bool is_all_finite;
} cli_finiteness;

/* An infinity is a mask's or a bound's, and no fault, if a step that has it was noted as finite and
 * the tensor was finite in no earlier step. `place` tells the files of one step apart. */
achar_status cli_check_finite(cli_finiteness *found, const achar_reader *reader,
                              cli_history *history, size_t place, achar_progress *progress,
                              achar_error *err);

void cli_finiteness_free(cli_finiteness *found);

/* Prints a line for each tensor of note, after `path` unless that is NULL. What is no fault is told
 * only for the first step that has it. */
void cli_say_finiteness(const cli_finiteness *found, const char *path);

/* Adds "not_finite", "allowed" and "unscanned" to a JSON object. */
void cli_put_finiteness(achar_buffer *json, const cli_finiteness *found);

#endif
