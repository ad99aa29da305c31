#include "ops/convert/scalars.h"

#include "base/error.h"
#include "base/error_context.h"
#include "base/utf8.h"
#include "ops/saved_object.h"
#include "syntax/json/write.h"
#include "syntax/pickle/json.h"

enum {
    LONGEST_STRING = 1000 /* as in the index that achar writes */
};

static bool takes_string(const achar_selection *strings, const char *name)
{
    return strings && achar_selection_takes(strings, name, name);
}

static bool is_infinite_or_nan(achar_text json)
{
    return achar_text_is(json, "\"inf\"") || achar_text_is(json, "\"-inf\"") ||
           achar_text_is(json, "\"nan\"");
}

static bool is_number(achar_text json)
{
    return !strchr("\"[{", json.data[0]) || is_infinite_or_nan(json);
}

/* Our own index has its scalars as metadata. */
static void add_indexed(achar_buffer *out, achar_text metadata, const achar_selection *strings)
{
    achar_arena arena = {0};
    achar_json json = achar_json_over(metadata, &arena);
    achar_text key;
    for (achar_json_object(&json); achar_json_key(&json, &key);) {
        const char *name = achar_arena_text(&arena, key.size ? key.data : "", key.size);
        achar_text value = achar_json_skip(&json);
        out->failed |= !name || json.status != ACHAR_OK;
        if (!out->failed && (is_number(value) || takes_string(strings, name))) {
            achar_json_add_key(out, key);
            achar_json_add_raw(out, NULL, value);
        }
    }
    out->failed |= json.status != ACHAR_OK;
    achar_arena_free(&arena);
}

static void add_pickled(achar_buffer *out, const char *name, const achar_value *value,
                        const achar_selection *strings)
{
    achar_buffer json = {0};
    bool is_plain = achar_json_put_plain(&json, value) && !json.failed;
    achar_text text = {(const char *)json.data, json.size};
    bool is_short_string = value->kind == ACHAR_VALUE_STR && value->text.size <= LONGEST_STRING &&
                           achar_utf8_is_valid(value->text.data, value->text.size);
    /* A string such as "inf" would be taken for the number, so it stays behind. */
    if (is_plain && (is_number(text) ? !achar_value_is_text(value)
                                     : is_short_string && takes_string(strings, name))) {
        achar_json_add_key(out, achar_text_over(name));
        achar_json_add_raw(out, NULL, text);
    }
    out->failed |= json.failed;
    achar_buffer_free(&json);
}

/* torch's checkpoint has a pickle for each value. */
static achar_status add_attachment(achar_buffer *out, const achar_reader *reader,
                                   achar_named_member attachment, const achar_selection *strings,
                                   achar_error *err)
{
    achar_saved_object object;
    achar_status status = achar_saved_object_read(&object, reader, attachment.member, err);
    if (status == ACHAR_OK && object.pickle.root)
        add_pickled(out, attachment.name, object.pickle.root, strings);
    achar_saved_object_free(&object);
    return achar_error_in(status, "entry", attachment.name, err);
}

/* Moves the object into the arena. */
static achar_status end_object(achar_buffer *out, achar_arena *arena, achar_text *text,
                               achar_error *err)
{
    achar_json_end(out, "}");
    *text =
        (achar_text){out->failed ? NULL : achar_arena_copy(arena, out->data, out->size), out->size};
    achar_buffer_free(out);
    return text->data ? ACHAR_OK : achar_fail_memory(err);
}

achar_status achar_gather_scalars(const achar_reader *reader, const achar_selection *strings,
                                  achar_arena *arena, achar_text *scalars, achar_error *err)
{
    achar_buffer out = {0};
    achar_status status = ACHAR_OK;
    achar_json_begin(&out, NULL, '{');
    if (reader->metadata.data)
        add_indexed(&out, reader->metadata, strings);
    for (size_t i = 0; status == ACHAR_OK && i < reader->attachment_count; i++)
        status = add_attachment(&out, reader, reader->attachments[i], strings, err);
    achar_status ended = end_object(&out, arena, scalars, status == ACHAR_OK ? err : NULL);
    return status == ACHAR_OK ? ended : status;
}

static bool claims(achar_map *names, const void *name, size_t size, achar_buffer *out)
{
    size_t *mark = achar_map_place(names, name, size);
    bool is_free = mark && *mark == ACHAR_NONE;
    if (mark)
        *mark = 0;
    out->failed |= !mark;
    return is_free;
}

achar_status achar_place_scalars(const achar_selection *selection, const achar_renaming *renaming,
                                 const achar_bytes *tensor_names, size_t tensor_count,
                                 achar_arena *arena, achar_text *scalars, achar_text *renamed,
                                 achar_error *err)
{
    achar_buffer by_old = {0}, by_new = {0}, name = {0};
    achar_map names = {0};
    for (size_t i = 0; i < tensor_count; i++)
        (void)claims(&names, tensor_names[i].data, tensor_names[i].size, &by_new);
    achar_json_begin(&by_old, NULL, '{');
    achar_json_begin(&by_new, NULL, '{');
    achar_json json = achar_json_over(*scalars, arena);
    achar_text key;
    for (achar_json_object(&json); !by_new.failed && achar_json_key(&json, &key);) {
        (void)achar_rename(renaming, key, 0, &name);
        const char *from = achar_json_keep(&json, key);
        const char *to = achar_arena_text(arena, name.size ? (char *)name.data : "", name.size);
        achar_text value = achar_json_skip(&json);
        by_new.failed |= name.failed || !to || json.status != ACHAR_OK;
        if (by_new.failed || !achar_selection_takes(selection, from, to) ||
            !claims(&names, to, name.size, &by_new))
            continue;
        achar_json_add_key(&by_old, key);
        achar_json_add_raw(&by_old, NULL, value);
        achar_json_add_key(&by_new, achar_text_over(to));
        achar_json_add_raw(&by_new, NULL, value);
    }
    achar_map_free(&names);
    achar_buffer_free(&name);
    achar_status status = end_object(&by_old, arena, scalars, err);
    return end_object(&by_new, arena, renamed, err) == ACHAR_OK ? status : ACHAR_E_MEMORY;
}
