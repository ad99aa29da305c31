/* Combines JSON objects. */
#ifndef ACHAR_SYNTAX_JSON_MERGE_H
#define ACHAR_SYNTAX_JSON_MERGE_H

#include "base/buffer.h"
#include "base/text.h"

/* Appends an object with the items of `old` whose keys `changes` lacks, and then those of
 * `changes`. Each is a valid object or has NULL for its `data`. Returns all of `out`, or a text
 * without data if it has failed. */
achar_text achar_json_merge(achar_buffer *out, achar_text old, achar_text changes);

#endif
