/* What the commands share for a run's folder. */
#ifndef ACHAR_CLI_STEPS_H
#define ACHAR_CLI_STEPS_H

#include "base/buffer.h"
#include "ops/newest.h"
#include "support/input.h"

/* Whether `path` is a folder with steps, which it then lists. It reports no failure, since opening
 * the path will. The caller frees the catalog. */
bool cli_is_run(achar_catalog *catalog, const char *path);

/* An input that may be a run's folder. */
typedef struct cli_source {
    cli_input input;
    achar_notes notes; /* of the file, or of all the files of the folder's step */
    achar_catalog catalog;
    achar_newest newest;
} cli_source;

/* Like cli_open, but takes the newest step of a run's folder, and says which on standard error. */
int cli_open_source(cli_source *source, const char *path);

/* Accepts {0}. */
void cli_close_source(cli_source *source);

/* "yes", "no", or "?" if that was not recorded. */
const char *cli_finite_word(const achar_notes *notes);

/* Adds "step", "metric" and "finite" to a JSON object. */
void cli_put_notes(achar_buffer *json, const achar_notes *notes);

#endif
