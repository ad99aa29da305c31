/* Writes compact JSON to a buffer, and places the commas.
 *
 * `key` is NULL in an array, at the top level and after achar_json_add_key. Otherwise it has to
 * need no escaping. For example, this writes {"a":[1,null]}:
 *     achar_json_begin(out, NULL, '{');
 *     achar_json_begin(out, "a", '[');
 *     achar_json_add_unsigned(out, NULL, 1);
 *     achar_json_add_text(out, NULL, NULL);
 *     achar_json_end(out, "]}"); */
#ifndef ACHAR_SYNTAX_JSON_WRITE_H
#define ACHAR_SYNTAX_JSON_WRITE_H

#include "base/buffer.h"
#include "base/text.h"

/* Starts an item whose value the caller appends, as with achar_json_put_string. Returns `out`. */
achar_buffer *achar_json_add(achar_buffer *out, const char *key);

/* Starts an item whose key may be any text. */
void achar_json_add_key(achar_buffer *out, achar_text key);

/* Puts the next item on a new line. */
void achar_json_new_line(achar_buffer *out, size_t indent);

void achar_json_begin(achar_buffer *out, const char *key, char bracket);
void achar_json_end(achar_buffer *out, const char *brackets);

void achar_json_add_bool(achar_buffer *out, const char *key, bool value);
void achar_json_add_unsigned(achar_buffer *out, const char *key, uint64_t value);
void achar_json_add_text(achar_buffer *out, const char *key, const char *text); /* or null */
/* `value` is JSON text. It may end with white space only if it is the last item. */
void achar_json_add_raw(achar_buffer *out, const char *key, achar_text value);

void achar_json_add_unsigned_array(achar_buffer *out, const char *key, const uint64_t *values,
                                   size_t count);
void achar_json_add_text_array(achar_buffer *out, const char *key, const char *const *texts,
                               size_t count);

/* Append a string alone, quoted and with control characters escaped. A byte that is not UTF-8
 * becomes U+FFFD. */
void achar_json_put_string(achar_buffer *out, const char *text, size_t length);
void achar_json_put_text(achar_buffer *out, const char *text);

#endif
