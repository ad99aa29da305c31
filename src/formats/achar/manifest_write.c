#include "formats/achar/manifest_write.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/error_context.h"
#include "formats/achar/constants.h"
#include "syntax/json/write.h"

#define SUFFIX_LENGTH (sizeof ACHAR_MEMBER_SUFFIX - 1)

static void put_flag(achar_buffer *out, const char *key, bool set)
{
    if (set)
        achar_json_add_bool(out, key, true);
}

static void put_place(achar_buffer *out, const achar_entry *entry, const achar_member *member,
                      const achar_placement *placement)
{
    size_t length = strlen(entry->name), ndim = entry->view.ndim;
    const achar_pack_place *packed = placement->packed;
    if (packed)
        achar_json_add_unsigned_array(out, "pack", (uint64_t[]){packed->pack, packed->entry}, 2);
    else if (strlen(member->name) != length + SUFFIX_LENGTH ||
             memcmp(member->name, entry->name, length) != 0)
        achar_json_add_text(out, "member", member->name);
    put_flag(out, "fortran", placement->fortran);
    if (placement->order) {
        achar_json_begin(out, "order", '[');
        for (size_t i = 0; i < ndim; i++)
            achar_json_add_unsigned(out, NULL, placement->order[i]);
        achar_json_end(out, "]");
    }
    if (!placement->dense) {
        achar_json_add_unsigned(out, "offset", entry->offset);
        achar_json_begin(out, "strides", '[');
        for (size_t i = 0; i < ndim; i++)
            achar_buffer_printf(achar_json_add(out, NULL), "%" PRId64, entry->view.strides[i]);
        achar_json_end(out, "]");
    }
}

static void put_entry(achar_buffer *out, const achar_table *table, const achar_entry *entry,
                      const achar_placement *placement)
{
    achar_json_begin(out, NULL, '{');
    achar_json_add_text(out, "name", entry->name);
    if (entry->alias_count)
        achar_json_add_text_array(out, "aliases", entry->aliases, entry->alias_count);
    if (achar_dtype_is_static(entry->view.dtype))
        achar_json_add_text(out, "dtype", entry->view.dtype->name);
    else
        achar_json_add_text(out, "descr", entry->view.dtype->descr);
    achar_json_add_unsigned_array(out, "shape", entry->view.shape, entry->view.ndim);
    if (entry->traits.kind == ACHAR_KIND_TORCH)
        achar_json_add_text(out, "kind", "torch");
    if (entry->traits.device)
        achar_json_add_text(out, "device", entry->traits.device);
    put_flag(out, "readonly", entry->traits.readonly);
    put_flag(out, "conj", entry->traits.conj);
    put_flag(out, "neg", entry->traits.neg);
    if (achar_entry_is_absent(entry))
        put_flag(out, "absent", true);
    else
        put_place(out, entry, &table->members[entry->member], placement);
    achar_json_end(out, "}");
}

void achar_manifest_put_table(achar_buffer *out, const achar_table *table,
                              const achar_placement *placements)
{
    achar_json_begin(out, NULL, '[');
    for (size_t i = 0; i < table->entry_count; i++)
        put_entry(out, table, &table->entries[i], &placements[i]);
    achar_json_end(out, "]");
}

static void put_attachment(achar_buffer *out, const achar_member *member)
{
    const char *name = member->name + strlen(ACHAR_ATTACHMENT_PREFIX);
    achar_json_add_key(out, (achar_text){name, strlen(name) - SUFFIX_LENGTH});
    achar_json_add_text(out, NULL, member->name);
}

static void put_span(achar_buffer *out, const achar_member *member)
{
    achar_json_add_key(out, achar_text_over(member->name));
    achar_json_add_unsigned(out, NULL, achar_member_data_size(member));
}

/* Writes an object with a pair for each member under `prefix`, or nothing if there is none. */
static void put_members(achar_buffer *out, const achar_table *table, const char *key,
                        const char *prefix, void (*put_pair)(achar_buffer *, const achar_member *))
{
    bool any = false;
    for (size_t i = 0; i < table->member_count; i++) {
        if (strncmp(table->members[i].name, prefix, strlen(prefix)) != 0)
            continue;
        if (!any)
            achar_json_begin(out, key, '{');
        put_pair(out, &table->members[i]);
        any = true;
    }
    if (any)
        achar_json_end(out, "}");
}

static void put_if_present(achar_buffer *out, const achar_table *table, const char *key,
                           const char *name)
{
    for (size_t i = 0; i < table->member_count; i++)
        if (strcmp(table->members[i].name, name) == 0)
            achar_json_add_text(out, key, name);
}

/* These keys describe the archive's own members. Any other key is the caller's. */
static bool is_structural(achar_text key)
{
    static const char *const keys[] = {"format",  "version",     "requires", "pickle",
                                       "modules", "attachments", "spans",    "checksums",
                                       "tensors", "packs",       "table"};
    for (size_t i = 0; i < ACHAR_COUNT(keys); i++)
        if (achar_text_is(key, keys[i]))
            return true;
    return false;
}

static achar_status put_extra(achar_buffer *out, const achar_manifest_draft *draft,
                              achar_error *err)
{
    achar_arena arena = {0};
    achar_json json = achar_json_over(draft->extra, &arena);
    achar_text key;
    for (achar_json_object(&json); achar_json_key(&json, &key);) {
        if (is_structural(key) && !draft->extra_is_manifest)
            achar_json_reject(&json, ACHAR_E_ARGUMENT, "a key is reserved");
        achar_text value = achar_json_skip(&json);
        /* A pack's name vouches for its contents, which a rewrite may change. */
        if (!is_structural(key) && !(draft->extra_is_manifest && achar_text_is(key, "pack"))) {
            achar_json_add_key(out, key);
            achar_json_add_raw(out, NULL, value);
        }
    }
    achar_arena_free(&arena);
    return achar_error_as_argument(achar_json_finish(&json, "the metadata", ACHAR_NO_OFFSET, err),
                                   err);
}

static void put_requirements(achar_buffer *out, const achar_manifest_draft *draft)
{
    achar_json_begin(out, "requires", '[');
    if (draft->pack_count)
        achar_json_add_text(out, NULL, ACHAR_FEATURE_PACKS);
    achar_json_end(out, "]");
}

achar_status achar_manifest_put(achar_buffer *out, const achar_manifest_draft *draft,
                                achar_error *err)
{
    const achar_table *table = draft->table;
    achar_json_begin(out, NULL, '{');
    achar_json_add_text(out, "format", "achar");
    achar_json_add_unsigned(out, "version", ACHAR_FORMAT_VERSION);
    put_requirements(out, draft);
    if (draft->pack_count)
        achar_json_add_text_array(out, "packs", draft->packs, draft->pack_count);
    put_if_present(out, table, "table", ACHAR_TABLE_MEMBER);
    put_if_present(out, table, "pickle", ACHAR_PICKLE_MEMBER);
    put_if_present(out, table, "modules", ACHAR_MODULES_MEMBER);
    achar_json_add_text(out, "checksums", ACHAR_CHECKSUMS_MEMBER);
    put_members(out, table, "attachments", ACHAR_ATTACHMENT_PREFIX, put_attachment);
    put_members(out, table, "spans", ACHAR_SPAN_PREFIX, put_span);
    achar_status status = draft->extra.size ? put_extra(out, draft, err) : ACHAR_OK;
    if (status != ACHAR_OK)
        return status;
    achar_json_add_key(out, achar_text_over("tensors"));
    achar_manifest_put_table(out, table, draft->placements);
    achar_json_end(out, "}");
    return out->failed ? achar_fail_memory(err) : ACHAR_OK;
}

void achar_manifest_require(achar_buffer *text, const char *feature)
{
    /* No other array comes before this one. */
    const unsigned char *list = (const unsigned char *)memchr(text->data, '[', text->size) + 1;
    size_t at = (size_t)(list - text->data), rest = text->size - at;
    char item[64];
    size_t size = (size_t)snprintf(item, sizeof item, "\"%s\"%s", feature, *list == ']' ? "" : ",");
    if (memcmp(list, item, strlen(feature) + 2) == 0 || !achar_buffer_extend(text, size))
        return;
    memmove(text->data + at + size, text->data + at, rest);
    memcpy(text->data + at, item, size);
}
