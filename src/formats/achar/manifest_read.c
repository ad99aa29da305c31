#include "formats/achar/manifest_read.h"

#include <inttypes.h>

#include "base/buffer.h"
#include "base/checked.h"
#include "base/error.h"
#include "formats/achar/constants.h"
#include "syntax/limits.h"

#define WHAT "the manifest"

typedef struct parser {
    achar_json json;
    achar_table *table;
    const achar_map *member_names;
    bool lenient;
    achar_pack_finder find_packed; /* takes the place of `member_names` if it is set */
    void *context;
    achar_buffer list; /* the items of the array being read, or a member's name */
    achar_error *err;
} parser;

/* An entry's keys as they were written, before they are checked against each other. */
typedef struct entry_keys {
    achar_text dtype, descr, member;
    bool has_shape, has_strides, has_order, has_place, absent, fortran;
    achar_pack_place place;
    size_t stride_count, order_count;
    uint8_t order[ACHAR_MAX_DIMS];
} entry_keys;

static achar_status check_json(const parser *p)
{
    return achar_json_check(&p->json, WHAT, ACHAR_NO_OFFSET, p->err);
}

static achar_status refuse_entry(const parser *p, const achar_entry *entry, const char *fault)
{
    return achar_fail(p->err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET, "in " WHAT ", tensor '%s' %s",
                      entry->name ? entry->name : "", fault);
}

/* Runs before the rest is read, since another version may give any key another meaning. */
static achar_status check_version(achar_text text, achar_arena *arena, achar_error *err)
{
    achar_json format = achar_json_over(achar_json_find(text, "format"), arena);
    achar_json number = achar_json_over(achar_json_find(text, "version"), arena);
    uint64_t version = achar_json_unsigned(&number);
    if (!achar_text_is(achar_json_string(&format), "achar") || version == 0)
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          WHAT " does not state its format and version");
    if (version > ACHAR_FORMAT_VERSION)
        return achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                          "the archive has format version %" PRIu64
                          ", and achar %s reads up to version %d: upgrade achar",
                          version, achar_version(), ACHAR_FORMAT_VERSION);
    return ACHAR_OK;
}

static bool is_known_feature(const char *feature)
{
    static const char *const known[] = {ACHAR_FEATURE_FLOATS, ACHAR_FEATURE_PACKS};
    for (size_t i = 0; i < ACHAR_COUNT(known); i++)
        if (strcmp(feature, known[i]) == 0)
            return true;
    return false;
}

static achar_status check_requirements(achar_text list, achar_arena *arena, achar_error *err)
{
    if (!list.data)
        return ACHAR_OK;
    achar_json json = achar_json_over(list, arena);
    for (achar_json_array(&json); achar_json_item(&json);) {
        const char *feature = achar_json_name(&json);
        if (json.status == ACHAR_OK && !is_known_feature(feature))
            return achar_fail(
                err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                "the archive requires the feature '%.200s', which achar %s lacks: upgrade achar",
                feature, achar_version());
    }
    return achar_json_check(&json, WHAT "'s 'requires'", ACHAR_NO_OFFSET, err);
}

/* Members. */

static achar_status find_member(const parser *p, achar_text name, size_t *member)
{
    achar_status status = check_json(p);
    *member = achar_map_get(p->member_names, name.data, name.size);
    if (status != ACHAR_OK || *member != ACHAR_NONE || p->lenient)
        return status;
    return achar_fail(p->err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                      WHAT " names member '%.*s', which the ZIP directory lacks",
                      (int)achar_min(name.size, 300), name.data);
}

static bool is_same_array(const achar_view *a, const achar_view *b)
{
    if (!achar_dtype_equal(a->dtype, b->dtype) || a->ndim != b->ndim)
        return false;
    for (size_t i = 0; i < a->ndim; i++)
        if (a->shape[i] != b->shape[i])
            return false;
    return achar_view_is_dense(a, true) == achar_view_is_dense(b, true);
}

/* Records that a member is an NPY header followed by `array`, whose shape and strides it
 * borrows. */
static achar_status expect_array(achar_member *member, const achar_view *array, achar_arena *arena,
                                 achar_error *err)
{
    uint64_t size = achar_view_nbytes(array);
    if (member->array ? !is_same_array(member->array, array)
                      : size >= member->size || member->size - size > ACHAR_LIMIT_NPY_HEADER)
        return achar_fail(err, ACHAR_E_CORRUPT, member->header_offset,
                          "member '%s' has %" PRIu64 " bytes, and cannot be the array of %" PRIu64
                          " bytes that " WHAT " describes",
                          member->name, member->size, size);
    member->data_offset = member->size - size;
    if (!member->array && !(member->array = achar_arena_copy(arena, array, sizeof *array)))
        return achar_fail_memory(err);
    return ACHAR_OK;
}

achar_status achar_member_expect_bytes(achar_member *member, uint64_t size, achar_arena *arena,
                                       achar_error *err)
{
    static const int64_t stride = 1;
    size = achar_min(size, INT64_MAX);
    achar_view bytes = {.dtype = achar_dtype_of(ACHAR_UINT8),
                        .ndim = 1,
                        .shape = achar_arena_copy(arena, &size, sizeof size),
                        .strides = &stride};
    return bytes.shape ? expect_array(member, &bytes, arena, err) : achar_fail_memory(err);
}

/* Moves the items collected in `list` to the arena, and empties it. */
static void *keep_list(parser *p, size_t item_size, size_t *count)
{
    void *items =
        p->list.failed ? NULL : achar_arena_copy(&p->table->arena, p->list.data, p->list.size);
    *count = items ? p->list.size / item_size : 0;
    p->list.size = 0;
    if (!items)
        achar_json_reject(&p->json, ACHAR_E_MEMORY, "out of memory");
    return items;
}

static achar_status read_attachments(parser *p, achar_manifest *manifest)
{
    achar_text key;
    for (achar_json_object(&p->json); achar_json_key(&p->json, &key);) {
        achar_named_member attachment = {.name = achar_json_keep(&p->json, key)};
        achar_status status = find_member(p, achar_json_string(&p->json), &attachment.member);
        if (status != ACHAR_OK)
            return status;
        if (attachment.member != ACHAR_NONE)
            achar_buffer_put(&p->list, &attachment, sizeof attachment);
    }
    manifest->attachments = keep_list(p, sizeof(achar_named_member), &manifest->attachment_count);
    return ACHAR_OK;
}

static achar_status read_spans(parser *p)
{
    achar_status status = ACHAR_OK;
    achar_text key;
    for (achar_json_object(&p->json); status == ACHAR_OK && achar_json_key(&p->json, &key);) {
        uint64_t size = achar_json_unsigned(&p->json);
        size_t member;
        status = find_member(p, key, &member);
        if (status == ACHAR_OK && member != ACHAR_NONE)
            status = achar_member_expect_bytes(&p->table->members[member], size, &p->table->arena,
                                               p->err);
    }
    return status;
}

/* Entries. */

static void read_aliases(parser *p, achar_entry *entry)
{
    for (achar_json_array(&p->json); achar_json_item(&p->json);) {
        const char *alias = achar_json_name(&p->json);
        achar_buffer_put(&p->list, (const void *)&alias, sizeof alias);
    }
    entry->aliases = keep_list(p, sizeof(const char *), &entry->alias_count);
}

static const int64_t *read_strides(parser *p, size_t *count)
{
    for (achar_json_array(&p->json); achar_json_item(&p->json);) {
        int64_t stride = achar_json_signed(&p->json);
        achar_buffer_put(&p->list, &stride, sizeof stride);
    }
    return keep_list(p, sizeof(int64_t), count);
}

static void read_order(achar_json *json, entry_keys *keys)
{
    keys->has_order = true;
    keys->order_count = 0;
    for (achar_json_array(json); achar_json_item(json); keys->order_count++) {
        uint64_t dimension = achar_json_unsigned(json);
        if (keys->order_count < ACHAR_MAX_DIMS)
            keys->order[keys->order_count] = (uint8_t)achar_min(dimension, UINT8_MAX);
    }
}

static void read_place(achar_json *json, entry_keys *keys)
{
    size_t count = 0;
    for (achar_json_array(json); achar_json_item(json); count++)
        *(count ? &keys->place.entry : &keys->place.pack) = achar_json_unsigned(json);
    keys->has_place = count == 2;
}

static achar_kind read_kind(achar_json *json)
{
    achar_text kind = achar_json_string(json);
    if (achar_text_is(kind, "torch"))
        return ACHAR_KIND_TORCH;
    if (!achar_text_is(kind, "numpy"))
        achar_json_reject(json, ACHAR_E_UNSUPPORTED, "a tensor is of a new kind: upgrade achar");
    return ACHAR_KIND_NUMPY;
}

static void read_entry_key(parser *p, achar_text key, achar_entry *entry, entry_keys *keys)
{
    achar_json *json = &p->json;
    if (achar_text_is(key, "name")) {
        entry->name = achar_json_name(json);
    } else if (achar_text_is(key, "dtype")) {
        keys->dtype = achar_json_string(json);
    } else if (achar_text_is(key, "shape")) {
        entry->view.shape = achar_json_shape(json, &entry->view.ndim);
        keys->has_shape = true;
    } else if (achar_text_is(key, "kind")) {
        entry->traits.kind = read_kind(json);
    } else if (achar_text_is(key, "aliases")) {
        read_aliases(p, entry);
    } else if (achar_text_is(key, "descr")) {
        keys->descr = achar_json_string(json);
    } else if (achar_text_is(key, "device")) {
        entry->traits.device = achar_json_name(json);
    } else if (achar_text_is(key, "readonly")) {
        entry->traits.readonly = achar_json_boolean(json);
    } else if (achar_text_is(key, "conj")) {
        entry->traits.conj = achar_json_boolean(json);
    } else if (achar_text_is(key, "neg")) {
        entry->traits.neg = achar_json_boolean(json);
    } else if (achar_text_is(key, "absent")) {
        keys->absent = achar_json_boolean(json);
    } else if (achar_text_is(key, "member")) {
        keys->member = achar_json_string(json);
    } else if (achar_text_is(key, "pack") && p->find_packed) {
        read_place(json, keys);
    } else if (achar_text_is(key, "fortran")) {
        keys->fortran = achar_json_boolean(json);
    } else if (achar_text_is(key, "order")) {
        read_order(json, keys);
    } else if (achar_text_is(key, "offset")) {
        entry->offset = achar_json_unsigned(json);
    } else if (achar_text_is(key, "strides")) {
        entry->view.strides = read_strides(p, &keys->stride_count);
        keys->has_strides = true;
    } else {
        (void)achar_json_skip(json);
    }
}

static achar_status resolve_dtype(parser *p, achar_entry *entry, const entry_keys *keys)
{
    if (!keys->dtype.data == !keys->descr.data)
        return refuse_entry(p, entry, "needs either 'dtype' or 'descr'");
    if (keys->dtype.data) {
        if ((entry->view.dtype = achar_dtype_named(keys->dtype.data, keys->dtype.size)))
            return ACHAR_OK;
        return achar_fail(p->err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                          "tensor '%s' has the type '%.*s', which achar %s lacks: upgrade achar",
                          entry->name, (int)achar_min(keys->dtype.size, 64), keys->dtype.data,
                          achar_version());
    }
    achar_status status = achar_dtype_from_descr(&entry->view.dtype, &p->table->arena,
                                                 keys->descr.data, keys->descr.size, NULL, p->err);
    if (status == ACHAR_OK && entry->view.dtype->type == ACHAR_OBJECT)
        return refuse_entry(p, entry, "has a type that holds Python objects");
    return status;
}

static achar_status resolve_layout(parser *p, achar_entry *entry, const entry_keys *keys)
{
    if (keys->has_strides) {
        entry->view.conj = entry->traits.conj;
        entry->view.neg = entry->traits.neg;
        if (keys->stride_count != entry->view.ndim || keys->has_order || keys->fortran)
            return refuse_entry(p, entry, "has strides that do not suit its shape or order");
        return ACHAR_OK;
    }
    if (entry->offset || (keys->has_order && keys->order_count != entry->view.ndim))
        return refuse_entry(p, entry, "has an offset or an order that does not suit its shape");
    return achar_entry_make_dense(entry, &p->table->arena, keys->fortran,
                                  keys->has_order ? keys->order : NULL, p->err);
}

static achar_status resolve_member(parser *p, achar_entry *entry, const entry_keys *keys)
{
    achar_text name = keys->member;
    if (!name.data) {
        achar_buffer_put_text(&p->list, entry->name);
        achar_buffer_put_text(&p->list, ACHAR_MEMBER_SUFFIX);
        if (p->list.failed)
            return achar_fail_memory(p->err);
        name = (achar_text){(const char *)p->list.data, p->list.size};
        p->list.size = 0;
    }
    achar_status status = find_member(p, name, &entry->member);
    if (status != ACHAR_OK || entry->member == ACHAR_NONE || keys->has_strides)
        return status;
    return expect_array(&p->table->members[entry->member], &entry->view, &p->table->arena, p->err);
}

static achar_status resolve_place(parser *p, achar_entry *entry, const entry_keys *keys)
{
    if (!keys->has_place)
        return refuse_entry(p, entry, "lacks its place in a pack");
    achar_status status = p->find_packed(p->context, entry, keys->place, p->err);
    if (status == ACHAR_OK && !achar_entry_is_absent(entry) && !keys->has_strides &&
        achar_view_nbytes(&entry->view) !=
            achar_member_data_size(&p->table->members[entry->member]))
        return refuse_entry(p, entry, "has another size than its data in the pack");
    return status;
}

static achar_status read_entry(parser *p)
{
    achar_entry *entry = achar_table_add_entry(p->table);
    if (!entry)
        return achar_fail_memory(p->err);
    entry->member = ACHAR_NONE;
    entry_keys keys = {0};
    achar_text key;
    for (achar_json_object(&p->json); achar_json_key(&p->json, &key);)
        read_entry_key(p, key, entry, &keys);

    achar_status status = check_json(p);
    if (status == ACHAR_OK && (!entry->name || !keys.has_shape))
        return refuse_entry(p, entry, "lacks its name or its shape");
    if (status == ACHAR_OK)
        status = resolve_dtype(p, entry, &keys);
    if (status == ACHAR_OK)
        status = resolve_layout(p, entry, &keys);
    if (status == ACHAR_OK && !keys.absent)
        status = (p->find_packed ? resolve_place : resolve_member)(p, entry, &keys);
    return status;
}

static achar_status read_entries(parser *p)
{
    achar_status status = ACHAR_OK;
    for (achar_json_array(&p->json); status == ACHAR_OK && achar_json_item(&p->json);)
        status = read_entry(p);
    return status;
}

static achar_status read_key(parser *p, achar_text key, achar_manifest *manifest)
{
    achar_json *json = &p->json;
    achar_status status = ACHAR_OK;
    if (achar_text_is(key, "tensors")) {
        status = read_entries(p);
    } else if (achar_text_is(key, "table")) {
        status = find_member(p, achar_json_string(json), &manifest->table);
    } else if (achar_text_is(key, "packs")) {
        manifest->packs = achar_json_skip(json);
    } else if (achar_text_is(key, "pickle")) {
        status = find_member(p, achar_json_string(json), &manifest->pickle);
    } else if (achar_text_is(key, "modules")) {
        status = find_member(p, achar_json_string(json), &manifest->modules);
    } else if (achar_text_is(key, "checksums")) {
        status = find_member(p, achar_json_string(json), &manifest->checksums);
    } else if (achar_text_is(key, "attachments")) {
        status = read_attachments(p, manifest);
    } else if (achar_text_is(key, "spans")) {
        status = read_spans(p);
    } else if (achar_text_is(key, "metadata") && achar_json_peek(json) == ACHAR_JSON_OBJECT) {
        manifest->metadata = achar_json_skip(json);
    } else {
        (void)achar_json_skip(json);
    }
    return status;
}

achar_status achar_manifest_read(achar_manifest *manifest, achar_text text, achar_table *table,
                                 const achar_map *member_names, bool lenient, achar_error *err)
{
    *manifest = (achar_manifest){
        .pickle = ACHAR_NONE, .modules = ACHAR_NONE, .checksums = ACHAR_NONE, .table = ACHAR_NONE};
    parser p = {.json = achar_json_over(text, &table->arena),
                .table = table,
                .member_names = member_names,
                .lenient = lenient,
                .err = err};
    achar_status status = check_version(text, &table->arena, err);
    if (status == ACHAR_OK)
        status = check_requirements(achar_json_find(text, "requires"), &table->arena, err);
    achar_text key;
    for (achar_json_object(&p.json); status == ACHAR_OK && achar_json_key(&p.json, &key);)
        status = read_key(&p, key, manifest);
    achar_buffer_free(&p.list);
    return status == ACHAR_OK ? achar_json_finish(&p.json, WHAT, ACHAR_NO_OFFSET, err) : status;
}

achar_status achar_manifest_read_table(achar_text text, achar_table *table, achar_pack_finder find,
                                       void *context, achar_error *err)
{
    parser p = {.json = achar_json_over(text, &table->arena),
                .table = table,
                .find_packed = find,
                .context = context,
                .err = err};
    achar_status status = read_entries(&p);
    achar_buffer_free(&p.list);
    return status == ACHAR_OK ? achar_json_finish(&p.json, WHAT, ACHAR_NO_OFFSET, err) : status;
}
