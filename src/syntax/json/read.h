/* A strict reader of untrusted JSON that builds no tree: the caller asks for each value in turn.
 *
 *     achar_json json = achar_json_over(text, &arena);
 *     achar_text key;
 *     for (achar_json_object(&json); achar_json_key(&json, &key);)
 *         if (achar_text_is(key, "step"))
 *             step = achar_json_unsigned(&json);
 *         else
 *             achar_json_skip(&json);
 *     status = achar_json_finish(&json, "the manifest", 0, err);
 *
 * After one fault the reader stays failed, ends every loop and yields zeros and empty texts. */
#ifndef ACHAR_SYNTAX_JSON_READ_H
#define ACHAR_SYNTAX_JSON_READ_H

#include "achar.h"
#include "base/arena.h"
#include "base/text.h"

typedef enum achar_json_kind {
    ACHAR_JSON_INVALID,
    ACHAR_JSON_NULL,
    ACHAR_JSON_BOOLEAN,
    ACHAR_JSON_NUMBER,
    ACHAR_JSON_STRING,
    ACHAR_JSON_ARRAY,
    ACHAR_JSON_OBJECT,
} achar_json_kind;

typedef struct achar_json {
    achar_text text;
    size_t position;    /* of the fault, once there is one */
    achar_arena *arena; /* for strings with escapes */
    bool just_opened;   /* so no comma is due */
    achar_status status;
    const char *fault;
} achar_json;

static inline achar_json achar_json_over(achar_text text, achar_arena *arena)
{
    return (achar_json){.text = text, .arena = arena};
}

/* What the next value is, judging by its first character. */
achar_json_kind achar_json_peek(achar_json *json);

/* Enters an object. The caller reads or skips each key's value. `key` may be NULL. */
void achar_json_object(achar_json *json);
bool achar_json_key(achar_json *json, achar_text *key);

/* Enters an array. The caller reads or skips an item each time achar_json_item returns true. */
void achar_json_array(achar_json *json);
bool achar_json_item(achar_json *json);

/* Valid UTF-8 that may hold NULs. An escaped lone surrogate becomes U+FFFD. */
achar_text achar_json_string(achar_json *json);

/* A string without NULs, as a C string in the arena. */
const char *achar_json_name(achar_json *json);

/* The same for a key or a string that has been read already. */
const char *achar_json_keep(achar_json *json, achar_text text);

bool achar_json_boolean(achar_json *json);

/* Integers, written without a fraction or an exponent. */
uint64_t achar_json_unsigned(achar_json *json);
int64_t achar_json_signed(achar_json *json);

/* An array of at most ACHAR_MAX_DIMS sizes, in the arena. */
uint64_t *achar_json_shape(achar_json *json, size_t *ndim);

/* Checks the next value, however deep, and gives its JSON text. */
achar_text achar_json_skip(achar_json *json);

/* Fails the reader here, unless it has failed already. `fault` is static text. */
void achar_json_reject(achar_json *json, achar_status status, const char *fault);

/* Reports the fault, if any. `what` names the text, which began at `offset` in its file. */
achar_status achar_json_check(const achar_json *json, const char *what, uint64_t offset,
                              achar_error *err);

/* The same, after checking that only white space is left. */
achar_status achar_json_finish(achar_json *json, const char *what, uint64_t offset,
                               achar_error *err);

/* The JSON text of `key`'s value. `data` is NULL if `object` is not an object with that key. */
achar_text achar_json_find(achar_text object, const char *key);

/* Counts the items of the next array on a copy of the parser, so the caller still sees errors. */
size_t achar_json_count_items(achar_json json);

#endif
