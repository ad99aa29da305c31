#include "support/print.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/budget.h"
#include "base/checked.h"
#include "base/utf8.h"
#include "support/command.h"
#include "syntax/json/write.h"

static void write_line(FILE *stream, const unsigned char *text, size_t size, bool json)
{
    size_t written = 0;
    for (size_t i = 0, width; i < size; i += width) {
        uint32_t c;
        width = achar_utf8_decode(text + i, size - i, &c);
        if (width && (!achar_is_unsafe_to_print(c) || (json && c == '\n')))
            continue;
        (void)fwrite(text + written, 1, i - written, stream);
        if (json && c < ' ') /* in valid JSON, this is white space */
            (void)fputc(' ', stream);
        else if (json || width > 1)
            (void)fprintf(stream, "\\u%04" PRIx32, c);
        else
            (void)fprintf(stream, "\\x%02x", text[i]);
        width += !width;
        written = i + width;
    }
    if (written < size)
        (void)fwrite(text + written, 1, size - written, stream);
    (void)fputc('\n', stream);
}

/* Ends the process if memory has run out, since any report could then lack a part. The library has
 * removed its unfinished files by the time that anything is printed. `path` may be NULL. */
static void stop_without_memory(const char *path, bool is_known)
{
    achar_error err;
    if (is_known)
        achar_budget_note_failure();
    if (achar_budget_check(ACHAR_OK, &err) == ACHAR_OK)
        return;
    char line[2 * sizeof err.message];
    (void)snprintf(line, sizeof line, "achar: %.400s%s%s", path ? path : "", path ? ": " : "",
                   err.message);
    (void)fflush(stdout);
    write_line(stderr, (unsigned char *)line, strlen(line), false);
    _exit(CLI_FAILED);
}

__attribute__((format(printf, 2, 0))) static void format_line(FILE *stream, const char *format,
                                                              va_list arguments)
{
    char *line;
    int size = vasprintf(&line, format, arguments);
    stop_without_memory(NULL, size < 0);
    write_line(stream, (unsigned char *)line, (size_t)size, false);
    free(line);
}

void cli_say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    format_line(stdout, format, arguments);
    va_end(arguments);
}

__attribute__((format(printf, 1, 0))) static void format_note(const char *format, va_list arguments)
{
    stop_without_memory(NULL, false);
    (void)fflush(stdout);
    (void)fputs("achar: ", stderr);
    format_line(stderr, format, arguments);
}

void cli_note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    format_note(format, arguments);
    va_end(arguments);
}

int cli_refuse(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    format_note(format, arguments);
    va_end(arguments);
    return CLI_FAILED;
}

int cli_status_of(const achar_error *err)
{
    return err->status == ACHAR_E_CORRUPT ? CLI_FAULTS : CLI_FAILED;
}

int cli_fail(const char *path, const achar_error *err)
{
    stop_without_memory(path, err->status == ACHAR_E_MEMORY);
    /* A system error's message may already name the file. */
    if (path && !(err->status == ACHAR_E_IO && strstr(err->message, path)))
        cli_note("%s: %s", path, err->message);
    else
        cli_note("%s", err->message);
    return cli_status_of(err);
}

static void say_buffer(achar_buffer *buffer, bool json)
{
    stop_without_memory(NULL, buffer->failed);
    write_line(stdout, buffer->data, buffer->size, json);
    achar_buffer_free(buffer);
}

void cli_say_buffer(achar_buffer *line)
{
    say_buffer(line, false);
}

void cli_say_json(achar_buffer *json)
{
    say_buffer(json, true);
}

bool cli_flush(void)
{
    stop_without_memory(NULL, false);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return true;
    (void)cli_refuse("cannot print the report: %s", strerror(errno));
    return false;
}

int cli_width(const char *text)
{
    size_t size = strlen(text), columns = 0;
    for (size_t i = 0, width; i < size; i += width + !width) {
        uint32_t c;
        width = achar_utf8_decode(text + i, size - i, &c);
        columns += width && !achar_is_unsafe_to_print(c) ? 1
                   : width > 1                           ? strlen("\\u0000")
                                                         : strlen("\\x00");
    }
    return (int)achar_min(columns, INT32_MAX);
}

cli_words cli_size(uint64_t bytes)
{
    static const char prefixes[] = "kMGTPE";
    cli_words words;
    double size = (double)bytes / 1000;
    const char *prefix = prefixes;
    for (; size >= 999.95; prefix++)
        size /= 1000;
    if (bytes < 1000)
        (void)snprintf(words.text, sizeof words.text, "%" PRIu64 " B", bytes);
    else
        (void)snprintf(words.text, sizeof words.text, "%.1f %cB", size, *prefix);
    return words;
}

cli_words cli_count(uint64_t count, const char *noun)
{
    cli_words words;
    char digits[24], *end = words.text;
    int length = snprintf(digits, sizeof digits, "%" PRIu64, count);
    for (int i = 0; i < length; i++) {
        if (i && (length - i) % 3 == 0)
            *end++ = ',';
        *end++ = digits[i];
    }
    (void)snprintf(end, sizeof words.text - (size_t)(end - words.text), " %s%s", noun,
                   count == 1 ? "" : "s");
    return words;
}

cli_words cli_shape(const achar_view *view)
{
    cli_words words;
    size_t size = 0;
    words.text[size++] = '[';
    for (size_t i = 0; i < view->ndim; i++)
        size += (size_t)snprintf(words.text + size, sizeof words.text - size, "%s%" PRIu64,
                                 i ? ", " : "", view->shape[i]);
    memcpy(words.text + size, "]", sizeof "]");
    return words;
}

cli_words cli_redact(const char *argument)
{
    const char *scheme_end = strstr(argument, "://");
    const char *rest = scheme_end ? scheme_end + strlen("://") : argument + strlen(argument);
    const char *at = strrchr(rest, '@'), *host = at ? at + 1 : rest;
    /* If the last @ follows a ?, either the password or the query holds it, so nothing is shown. */
    const char *end = rest + strcspn(rest, "?#");
    cli_words words;
    (void)snprintf(words.text, sizeof words.text, "%.*s%.*s", (int)(rest - argument), argument,
                   host < end ? (int)(end - host) : 0, host);
    return words;
}

void cli_put_type(achar_buffer *json, const achar_view *view)
{
    achar_json_add_text(json, "dtype", view->dtype->name);
    achar_json_add_unsigned_array(json, "shape", view->shape, view->ndim);
}

void cli_put_findings(achar_buffer *json, const char *key, const achar_finding *findings,
                      size_t count)
{
    achar_json_begin(json, key, '[');
    for (size_t i = 0; i < count; i++) {
        achar_json_new_line(json, 1);
        achar_json_begin(json, NULL, '{');
        achar_json_add_text(json, "name", findings[i].tensor);
        achar_json_add_text(json, "message", findings[i].message);
        achar_json_end(json, "}");
    }
    achar_json_end(json, "]");
}
