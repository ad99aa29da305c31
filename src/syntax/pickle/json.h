/* Formats a pickle's plain values as JSON. */
#ifndef ACHAR_SYNTAX_PICKLE_JSON_H
#define ACHAR_SYNTAX_PICKLE_JSON_H

#include "base/buffer.h"
#include "syntax/pickle/values.h"

/* Appends an atom, a NumPy scalar, a call on atoms or a sequence of those, in a bounded number of
 * bytes: what is long, or has no form in JSON, is described in a string. For any other value it
 * appends nothing and returns false. */
bool achar_json_put_plain(achar_buffer *out, const achar_value *value);

/* Appends the shortest digits that read back as `number`, or "nan", "inf" or "-inf" as a string. */
void achar_json_put_real(achar_buffer *out, double number);

#endif
