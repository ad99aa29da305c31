/* Implements the functions of achar.h that get plain values. Each value becomes JSON first, so that
 * an object's values and metadata share one set of conversions. */
#include <stdatomic.h>
#include <stdlib.h>

#include "api/archive.h"
#include "api/plain.h"
#include "base/checked.h"
#include "base/decimal.h"
#include "base/error.h"
#include "base/memory.h"
#include "read/torch/file.h"

/* A value that was found. */
typedef struct plain {
    const char *name;
    achar_text json;
    bool is_text;
    achar_text content; /* the decoded string, or else the JSON; a NUL follows it */
} plain;

typedef achar_status (*converter)(const plain *value, void *output, achar_error *err);

static achar_status pickle_of(const achar_archive *archive, const achar_pickle **pickle,
                              achar_error *err)
{
    const achar_torch_file *torch = achar_torch_file_of(archive->reader);
    achar_saved_object *object = archive->object;
    if (torch || object) {
        *pickle = torch ? &torch->pickle : &object->pickle;
        return ACHAR_OK;
    }
    achar_saved_object *made = achar_alloc_array(1, sizeof *made);
    if (!made)
        return achar_fail_memory(err);
    achar_status status =
        achar_saved_object_read(made, archive->reader, archive->reader->pickle, err);
    if (status == ACHAR_OK &&
        atomic_compare_exchange_strong(&((achar_archive *)archive)->object, &object, made)) {
        object = made;
    } else {
        achar_saved_object_free(made);
        achar_free(made);
    }
    *pickle = object ? &object->pickle : NULL;
    return status;
}

/* Without a pickle, it looks in the metadata. `json->data` stays NULL if there is no such value. */
static achar_status find_json(const achar_archive *archive, const achar_pickle *pickle,
                              const char *name, achar_arena *arena, achar_text *json,
                              achar_error *err)
{
    if (!pickle)
        return achar_plain_in_json(achar_text_over(archive->metadata), name, arena, json, err);
    achar_value *value;
    achar_status status = achar_plain_in_pickle(pickle, name, &value, err);
    if (status != ACHAR_OK || !value)
        return status;
    achar_buffer out = {0};
    status = achar_plain_put_json(&out, pickle, value, name, err);
    if (status == ACHAR_OK) {
        *json = (achar_text){achar_arena_copy(arena, out.data, out.size), out.size};
        status = json->data ? ACHAR_OK : achar_fail_memory(err);
    }
    achar_buffer_free(&out);
    return status;
}

static achar_status decode(plain *value, achar_arena *arena, achar_error *err)
{
    achar_json json = achar_json_over(value->json, arena);
    value->is_text = achar_json_peek(&json) == ACHAR_JSON_STRING;
    achar_text content = value->is_text ? achar_json_string(&json) : value->json;
    value->content =
        (achar_text){achar_arena_text(arena, content.data, content.size), content.size};
    return value->content.data && json.status == ACHAR_OK ? ACHAR_OK : achar_fail_memory(err);
}

static achar_status get(const achar_archive *archive, achar_scope scope, const char *name,
                        converter convert, void *output, achar_error *err)
{
    if (scope != ACHAR_IN_OBJECT && scope != ACHAR_IN_METADATA)
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET, "%d is not a scope", (int)scope);
    const achar_pickle *pickle = NULL;
    achar_status status = scope == ACHAR_IN_OBJECT ? pickle_of(archive, &pickle, err) : ACHAR_OK;
    if (status != ACHAR_OK)
        return status;
    achar_arena arena = {0};
    plain value = {.name = name};
    status = find_json(archive, pickle, name, &arena, &value.json, err);
    if (status == ACHAR_OK && !value.json.data)
        status = achar_fail(err, ACHAR_E_RANGE, ACHAR_NO_OFFSET, "the file's %s has no value '%s'",
                            pickle ? "object" : "metadata", name);
    if (status == ACHAR_OK)
        status = decode(&value, &arena, err);
    if (status == ACHAR_OK)
        status = convert(&value, output, err);
    achar_arena_free(&arena);
    return status;
}

static achar_status mismatch(const plain *value, const char *wanted, achar_error *err)
{
    return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET, "'%.200s' is not %s, but %.*s",
                      value->name, wanted, (int)achar_min(value->json.size, 200), value->json.data);
}

static bool parse_magnitude(achar_text text, uint64_t *magnitude)
{
    achar_json json = achar_json_over(text, NULL);
    *magnitude = achar_json_peek(&json) == ACHAR_JSON_BOOLEAN ? achar_json_boolean(&json)
                                                              : achar_json_unsigned(&json);
    return achar_json_finish(&json, "", ACHAR_NO_OFFSET, NULL) == ACHAR_OK;
}

static achar_status to_uint64(const plain *value, void *output, achar_error *err)
{
    uint64_t magnitude;
    if (!parse_magnitude(value->content, &magnitude))
        return mismatch(value, "a uint64", err);
    *(uint64_t *)output = magnitude;
    return ACHAR_OK;
}

static achar_status to_int64(const plain *value, void *output, achar_error *err)
{
    achar_text text = value->content;
    bool negative = text.data[0] == '-' && text.data[1] >= '0' && text.data[1] <= '9';
    uint64_t magnitude;
    if (!parse_magnitude((achar_text){text.data + negative, text.size - negative}, &magnitude) ||
        magnitude > (uint64_t)INT64_MAX + negative)
        return mismatch(value, "an int64", err);
    *(int64_t *)output = (int64_t)(negative ? -magnitude : magnitude);
    return ACHAR_OK;
}

static achar_status to_double(const plain *value, void *output, achar_error *err)
{
    char *end;
    double number = achar_parse_double(value->content.data, &end);
    if (!value->content.size || end != value->content.data + value->content.size)
        return mismatch(value, "a number", err);
    *(double *)output = number;
    return ACHAR_OK;
}

/* The caller frees the copy, so it does not come from achar_alloc. */
static achar_status hand_over(achar_text text, char **output, achar_error *err)
{
    char *copy = strndup(text.data, text.size);
    if (!copy)
        return achar_fail_memory(err);
    *output = copy;
    return ACHAR_OK;
}

static achar_status to_text(const plain *value, void *output, achar_error *err)
{
    if (!value->is_text || strlen(value->content.data) < value->content.size)
        return mismatch(value, value->is_text ? "text without a NUL" : "text", err);
    return hand_over(value->content, output, err);
}

static achar_status to_json(const plain *value, void *output, achar_error *err)
{
    return hand_over(value->json, output, err);
}

achar_status achar_archive_get_int64(const achar_archive *archive, achar_scope scope,
                                     const char *name, int64_t *value, achar_error *err)
{
    return get(archive, scope, name, to_int64, value, err);
}

achar_status achar_archive_get_uint64(const achar_archive *archive, achar_scope scope,
                                      const char *name, uint64_t *value, achar_error *err)
{
    return get(archive, scope, name, to_uint64, value, err);
}

achar_status achar_archive_get_double(const achar_archive *archive, achar_scope scope,
                                      const char *name, double *value, achar_error *err)
{
    return get(archive, scope, name, to_double, value, err);
}

achar_status achar_archive_get_text(const achar_archive *archive, achar_scope scope,
                                    const char *name, char **text, achar_error *err)
{
    return get(archive, scope, name, to_text, text, err);
}

achar_status achar_archive_get_json(const achar_archive *archive, achar_scope scope,
                                    const char *name, char **json, achar_error *err)
{
    return get(archive, scope, name, to_json, json, err);
}
