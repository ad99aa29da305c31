/* Appending JSON values to a buffer. The caller writes the punctuation. */
#ifndef ACHAR_SYNTAX_JSON_WRITE_H
#define ACHAR_SYNTAX_JSON_WRITE_H

#include "base/buffer.h"

/* Quoted, with control characters escaped. A byte that is not UTF-8 becomes U+FFFD. */
void achar_json_put_string(achar_buffer *out, const char *text, size_t length);
void achar_json_put_text(achar_buffer *out, const char *text);

void achar_json_put_unsigned_array(achar_buffer *out, const uint64_t *values, size_t count);
void achar_json_put_signed_array(achar_buffer *out, const int64_t *values, size_t count);

#endif
