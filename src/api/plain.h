/* Finds a plain value by its dotted path, and gives it in full as JSON. */
#ifndef ACHAR_API_PLAIN_H
#define ACHAR_API_PLAIN_H

#include "base/buffer.h"
#include "syntax/pickle/values.h"

/* Returns what follows `step` in `path`, which is empty or begins with a dot; or else NULL. */
const char *achar_plain_after(const char *path, achar_text step);

/* Returns all that an object such as Counter({...}) or torch.Size((...)) holds, or NULL. */
achar_value *achar_plain_contents(const achar_value *value);

/* Sets `*found` to the value under a name that syntax/pickle/visit.h would give it, or to NULL. */
achar_status achar_plain_in_pickle(const achar_pickle *pickle, const char *name,
                                   achar_value **found, achar_error *err);

/* Sets `*found` to the JSON text of a part of `json`, or its `data` to NULL. A string that holds
 * JSON is entered like that JSON. The text is borrowed, or lies in `arena`. */
achar_status achar_plain_in_json(achar_text json, const char *name, achar_arena *arena,
                                 achar_text *found, achar_error *err);

/* Appends what achar_archive_get_json describes. Unlike achar_json_put_plain it fails rather than
 * summarize. `name` is for messages. */
achar_status achar_plain_put_json(achar_buffer *out, const achar_pickle *pickle, achar_value *value,
                                  const char *name, achar_error *err);

#endif
