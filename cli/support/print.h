/* Prints the command's output. Escapes the characters that a terminal would act on, so callers can
 * pass names from a file unchanged. */
#ifndef ACHAR_CLI_PRINT_H
#define ACHAR_CLI_PRINT_H

#include "base/buffer.h"
#include "read/reader.h"

#define CLI_PRINTF __attribute__((format(printf, 1, 2)))

/* Prints a line on standard output, and adds the newline. */
CLI_PRINTF void cli_say(const char *format, ...);

/* Prints a line on standard error. */
CLI_PRINTF void cli_note(const char *format, ...);

/* The same, and returns CLI_FAILED. */
CLI_PRINTF int cli_refuse(const char *format, ...);

/* The exit status for a failure. */
int cli_status_of(const achar_error *err);

/* Reports a failure with the file at `path`, which may be NULL, and returns the exit status. */
int cli_fail(const char *path, const achar_error *err);

/* These two print the buffer, as a line or as JSON text, and free it. */
void cli_say_buffer(achar_buffer *line);
void cli_say_json(achar_buffer *json);

/* Returns false, with an error message, if any output could not be printed. */
bool cli_flush(void);

/* Returns the printed width of `text`, escapes included. */
int cli_width(const char *text);

/* A short string that is returned by value, so that it can be an argument of cli_say. */
typedef struct cli_words {
    char text[ACHAR_MAX_DIMS * 22 + 3];
} cli_words;

cli_words cli_size(uint64_t bytes);                    /* 1.2 MB */
cli_words cli_count(uint64_t count, const char *noun); /* 1 tensor, 1,024 tensors */
cli_words cli_shape(const achar_view *view);           /* [3, 4] */

/* Returns an argument for an error message. A URL loses its credentials and its query. */
cli_words cli_redact(const char *argument);

/* Appends "dtype":...,"shape":... to a JSON object. */
void cli_put_type(achar_buffer *json, const achar_view *view);

/* Adds an array of {"name": ..., "message": ...} to a JSON object. */
void cli_put_findings(achar_buffer *json, const char *key, const achar_finding *findings,
                      size_t count);

#endif
