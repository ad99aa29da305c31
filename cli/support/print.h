/* Everything that the command prints. Characters that a terminal would act on are escaped here, so
 * callers pass names from a file as they are. */
#ifndef ACHAR_CLI_PRINT_H
#define ACHAR_CLI_PRINT_H

#include "base/buffer.h"
#include "read/reader.h"

#define CLI_PRINTF __attribute__((format(printf, 1, 2)))

/* One line, without its newline, on standard output. */
CLI_PRINTF void cli_say(const char *format, ...);

/* One line on standard error. Returns CLI_FAILED. */
CLI_PRINTF int cli_refuse(const char *format, ...);

/* Reports a failure with the file at `path`, which may be NULL, and returns the exit status. */
int cli_fail(const char *path, const achar_error *err);

/* These two print the buffer, as a line or as JSON text, and free it. */
void cli_say_buffer(achar_buffer *line);
void cli_say_json(achar_buffer *json);

/* False, after a message, if anything could not be printed. */
bool cli_flush(void);

/* How many characters `text` is printed as. */
int cli_width(const char *text);

/* Short texts, as values, so that they can be arguments of cli_say. */
typedef struct cli_words {
    char text[ACHAR_MAX_DIMS * 22 + 3];
} cli_words;

cli_words cli_size(uint64_t bytes);                    /* 1.2 MB */
cli_words cli_count(uint64_t count, const char *noun); /* 1 tensor, 1,024 tensors */
cli_words cli_shape(const achar_view *view);           /* [3, 4] */

/* Appends "dtype":...,"shape":... to a JSON object. */
void cli_put_type(achar_buffer *json, const achar_view *view);

/* Adds an array of {"name": ..., "message": ...} to a JSON object. */
void cli_put_findings(achar_buffer *json, const char *key, const achar_finding *findings,
                      size_t count);

#endif
