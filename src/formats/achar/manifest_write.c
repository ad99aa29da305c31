#include "formats/achar/manifest_write.h"

#include <string.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/error_context.h"
#include "formats/achar/constants.h"
#include "syntax/json/write.h"

#define SUFFIX_LENGTH (sizeof ACHAR_MEMBER_SUFFIX - 1)

/* Never an object's first key, so it begins with a comma. */
static void put_key(achar_buffer *out, const char *key)
{
    achar_buffer_put_text(out, ",\"");
    achar_buffer_put_text(out, key);
    achar_buffer_put_text(out, "\":");
}

static void put_text(achar_buffer *out, const char *key, const char *text)
{
    put_key(out, key);
    achar_json_put_text(out, text);
}

static void put_flag(achar_buffer *out, const char *key, bool set)
{
    if (!set)
        return;
    put_key(out, key);
    achar_buffer_put_text(out, "true");
}

static void put_texts(achar_buffer *out, const char *key, const char *const *texts, size_t count)
{
    put_key(out, key);
    achar_buffer_put_byte(out, '[');
    for (size_t i = 0; i < count; i++) {
        if (i)
            achar_buffer_put_byte(out, ',');
        achar_json_put_text(out, texts[i]);
    }
    achar_buffer_put_byte(out, ']');
}

static void put_place(achar_buffer *out, const achar_entry *entry, const achar_member *member,
                      const achar_placement *placement)
{
    size_t length = strlen(entry->name), ndim = entry->view.ndim;
    if (strlen(member->name) != length + SUFFIX_LENGTH ||
        memcmp(member->name, entry->name, length) != 0)
        put_text(out, "member", member->name);
    put_flag(out, "fortran", placement->fortran);
    if (placement->order) {
        uint64_t order[ACHAR_MAX_DIMS];
        for (size_t i = 0; i < ndim; i++)
            order[i] = placement->order[i];
        put_key(out, "order");
        achar_json_put_unsigned_array(out, order, ndim);
    }
    if (!placement->packed) {
        put_key(out, "offset");
        achar_buffer_put_decimal(out, entry->offset);
        put_key(out, "strides");
        achar_json_put_signed_array(out, entry->view.strides, ndim);
    }
}

static void put_entry(achar_buffer *out, const achar_table *table, const achar_entry *entry,
                      const achar_placement *placement)
{
    achar_buffer_put_text(out, "{\"name\":");
    achar_json_put_text(out, entry->name);
    if (entry->alias_count)
        put_texts(out, "aliases", entry->aliases, entry->alias_count);
    if (achar_dtype_is_static(entry->view.dtype))
        put_text(out, "dtype", entry->view.dtype->name);
    else
        put_text(out, "descr", entry->view.dtype->descr);
    put_key(out, "shape");
    achar_json_put_unsigned_array(out, entry->view.shape, entry->view.ndim);
    if (entry->traits.kind == ACHAR_KIND_TORCH)
        put_text(out, "kind", "torch");
    if (entry->traits.device)
        put_text(out, "device", entry->traits.device);
    put_flag(out, "readonly", entry->traits.readonly);
    put_flag(out, "conj", entry->traits.conj);
    put_flag(out, "neg", entry->traits.neg);
    if (achar_entry_is_absent(entry))
        put_flag(out, "absent", true);
    else
        put_place(out, entry, &table->members[entry->member], placement);
    achar_buffer_put_byte(out, '}');
}

static void put_attachment(achar_buffer *out, const achar_member *member)
{
    const char *name = member->name + strlen(ACHAR_ATTACHMENT_PREFIX);
    achar_json_put_string(out, name, strlen(name) - SUFFIX_LENGTH);
    achar_buffer_put_byte(out, ':');
    achar_json_put_text(out, member->name);
}

static void put_span(achar_buffer *out, const achar_member *member)
{
    achar_json_put_text(out, member->name);
    achar_buffer_put_byte(out, ':');
    achar_buffer_put_decimal(out, achar_member_data_size(member));
}

/* An object with a pair for each member under `prefix`, if there is any. */
static void put_members(achar_buffer *out, const achar_table *table, const char *key,
                        const char *prefix, void (*put_pair)(achar_buffer *, const achar_member *))
{
    bool any = false;
    for (size_t i = 0; i < table->member_count; i++) {
        if (strncmp(table->members[i].name, prefix, strlen(prefix)) != 0)
            continue;
        if (!any)
            put_key(out, key);
        achar_buffer_put_byte(out, any ? ',' : '{');
        put_pair(out, &table->members[i]);
        any = true;
    }
    if (any)
        achar_buffer_put_byte(out, '}');
}

static void put_if_present(achar_buffer *out, const achar_table *table, const char *key,
                           const char *name)
{
    for (size_t i = 0; i < table->member_count; i++)
        if (strcmp(table->members[i].name, name) == 0)
            put_text(out, key, name);
}

static achar_status put_extra(achar_buffer *out, achar_text extra, achar_error *err)
{
    static const char *const structural[] = {"format", "version",   "requires",
                                             "pickle", "modules",   "attachments",
                                             "spans",  "checksums", "tensors"};
    achar_arena arena = {0};
    achar_json json = achar_json_over(extra, &arena);
    achar_text key;
    for (achar_json_object(&json); achar_json_key(&json, &key);) {
        for (size_t i = 0; i < ACHAR_COUNT(structural); i++)
            if (achar_text_is(key, structural[i]))
                achar_json_reject(&json, ACHAR_E_ARGUMENT, "a key is reserved");
        achar_text value = achar_json_skip(&json);
        achar_buffer_put_byte(out, ',');
        achar_json_put_string(out, key.data, key.size);
        achar_buffer_put_byte(out, ':');
        achar_buffer_put(out, value.data, value.size);
    }
    achar_arena_free(&arena);
    return achar_error_as_argument(achar_json_finish(&json, "the metadata", ACHAR_NO_OFFSET, err),
                                   err);
}

achar_status achar_manifest_put(achar_buffer *out, const achar_manifest_draft *draft,
                                achar_error *err)
{
    const achar_table *table = draft->table;
    achar_buffer_put_text(out, "{\"format\":\"achar\",\"version\":");
    achar_buffer_put_decimal(out, ACHAR_FORMAT_VERSION);
    put_texts(out, "requires", draft->requirements, draft->requirement_count);
    put_if_present(out, table, "pickle", ACHAR_PICKLE_MEMBER);
    put_if_present(out, table, "modules", ACHAR_MODULES_MEMBER);
    put_text(out, "checksums", ACHAR_CHECKSUMS_MEMBER);
    put_members(out, table, "attachments", ACHAR_ATTACHMENT_PREFIX, put_attachment);
    put_members(out, table, "spans", ACHAR_SPAN_PREFIX, put_span);
    achar_status status = draft->extra.size ? put_extra(out, draft->extra, err) : ACHAR_OK;
    if (status != ACHAR_OK)
        return status;
    put_key(out, "tensors");
    achar_buffer_put_byte(out, '[');
    for (size_t i = 0; i < table->entry_count; i++) {
        if (i)
            achar_buffer_put_byte(out, ',');
        put_entry(out, table, &table->entries[i], &draft->placements[i]);
    }
    achar_buffer_put_text(out, "]}");
    return out->failed ? achar_fail_memory(err) : ACHAR_OK;
}
