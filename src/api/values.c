/* Implements the functions of achar.h that get plain values. Each value becomes JSON first, so that
 * an object's values and metadata share one set of conversions. */
#include <stdatomic.h>
#include <stdlib.h>

#include "api/archive.h"
#include "api/plain.h"
#include "base/budget.h"
#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "read/torch/file.h"
#include "syntax/decimal.h"

/* A value that was found. */
typedef struct plain {
    const char *name;
    achar_text json;
    bool is_text;
    achar_text content; /* the decoded string, or else the JSON; a NUL follows it */
} plain;

typedef achar_status (*converter)(const plain *value, void *output, achar_error *err);

/* `*pickle` is NULL after a failure. */
static achar_status pickle_of(const achar_archive *archive, const achar_pickle **pickle,
                              achar_error *err)
{
    const achar_torch_file *torch = achar_torch_file_of(archive->reader);
    achar_saved_object *object = archive->object;
    if (torch || object) {
        *pickle = torch ? &torch->pickle : &object->pickle;
        return ACHAR_OK;
    }
    *pickle = NULL;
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

/* Sets `value->json`, unless the pickle has nothing at `path`. */
static achar_status find_in_pickle(const achar_pickle *pickle, const char *path, plain *value,
                                   achar_arena *arena, achar_error *err)
{
    achar_value *found;
    achar_status status = achar_plain_in_pickle(pickle, path, &found, err);
    if (status != ACHAR_OK || !found)
        return status;
    achar_buffer out = {0};
    status = achar_plain_put_json(&out, pickle, found, value->name, err);
    if (status == ACHAR_OK) {
        value->json = (achar_text){achar_arena_copy(arena, out.data, out.size), out.size};
        status = value->json.data ? ACHAR_OK : achar_fail_memory(err);
    }
    achar_buffer_free(&out);
    return status;
}

/* Returns the path from `outer` to `name`, or NULL if that is neither it nor a part of it. */
static const char *path_within(const char *name, const char *outer)
{
    if (!*outer)
        return name;
    const char *rest = achar_plain_after(name, achar_text_over(outer));
    return rest && *rest ? (rest[1] ? rest + 1 : NULL) : rest;
}

static achar_status find_in_nested(const achar_reader *reader, const achar_named_member *nested,
                                   plain *value, achar_arena *arena, achar_error *err)
{
    const char *path = path_within(value->name, nested->name);
    if (!path)
        return ACHAR_OK;
    if (nested->member == ACHAR_NONE)
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "'%.200s' is bytes, which is not a plain value", nested->name);
    achar_saved_object object;
    achar_status status = achar_saved_object_read(&object, reader, nested->member, err);
    if (status == ACHAR_OK)
        status = find_in_pickle(&object.pickle, path, value, arena, err);
    achar_saved_object_free(&object);
    return status;
}

/* Without one pickle, an object is the file's tensors and the pickles that are nested in it. What
 * is there but cannot be given must not pass for missing, or the caller would use its default. */
static achar_status find_in_parts(const achar_archive *archive, plain *value, achar_arena *arena,
                                  achar_error *err)
{
    const achar_reader *reader = archive->reader;
    for (size_t i = 0; i < archive->name_list.count; i++) {
        const char *path = path_within(archive->name_list.rows[i].key, value->name);
        if (path)
            return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                              "'%.200s' %s a tensor, which is not a plain value", value->name,
                              *path ? "holds" : "is");
    }
    size_t count = reader->format->pickle_kind == ACHAR_NO_PICKLE ? reader->attachment_count : 0;
    if (!count && reader->format->also_holds)
        return achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                          "achar reads no plain values from a %s file", reader->format->name);
    achar_status status = ACHAR_OK;
    for (size_t i = 0; i < count && status == ACHAR_OK && !value->json.data; i++)
        status = find_in_nested(reader, &reader->attachments[i], value, arena, err);
    for (size_t i = 0; i < count && status == ACHAR_OK && !value->json.data; i++)
        if (path_within(reader->attachments[i].name, value->name))
            status =
                achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                           "'%.200s' is stored in parts; get each by its name, such as '%.200s'",
                           value->name, reader->attachments[i].name);
    return status;
}

static achar_status find_in_object(const achar_archive *archive, plain *value, achar_arena *arena,
                                   achar_error *err)
{
    const achar_pickle *pickle;
    achar_status status = pickle_of(archive, &pickle, err);
    if (!pickle)
        return status;
    return pickle->root ? find_in_pickle(pickle, value->name, value, arena, err)
                        : find_in_parts(archive, value, arena, err);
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
    achar_arena arena = {0};
    plain value = {.name = name};
    bool in_object = scope == ACHAR_IN_OBJECT;
    achar_budget_begin();
    achar_budget_add_file(-1, archive->reader->file_bytes);
    achar_status status = in_object ? find_in_object(archive, &value, &arena, err)
                                    : achar_plain_in_json(achar_text_over(archive->metadata), name,
                                                          &arena, &value.json, err);
    status = achar_budget_end(status, err);
    if (status == ACHAR_OK && !value.json.data)
        status = achar_fail(err, ACHAR_E_RANGE, ACHAR_NO_OFFSET, "the file's %s has no value '%s'",
                            in_object ? "object" : "metadata", name);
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
