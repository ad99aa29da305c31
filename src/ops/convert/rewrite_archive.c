/* Rewrites one of our archives. A pickle is copied byte for byte unless it has to change. */
#include "base/checked.h"
#include "base/error.h"
#include "formats/achar/constants.h"
#include "formats/achar/writer.h"
#include "ops/convert/rewrite.h"
#include "ops/saved_object.h"
#include "syntax/json/merge.h"
#include "syntax/json/write.h"
#include "syntax/pickle/write.h"
#include "write/casting.h"

enum {
    MOST_WRAPPINGS = 4 /* calls around a tensor's persistent id */
};

/* How an entry is written. */
typedef struct outcome {
    size_t first_row, names; /* `names` counts its selected rows */
    bool referenced;
    size_t new_index; /* or ACHAR_NONE */
} outcome;

typedef struct stream {
    achar_saved_object object;
    achar_buffer rewritten;
    bool changed;
} stream;

typedef struct rewriter {
    const achar_rewrite *job;
    const achar_reader *reader;
    outcome *outcomes;
    stream pickle, modules;
    achar_buffer manifest;
    achar_contents contents;
    achar_casting casting;
    achar_arena arena;
} rewriter;

static outcome *outcome_of(const rewriter *r, const achar_value *value)
{
    size_t entry = achar_value_entry(value, r->reader);
    return entry == ACHAR_NONE ? NULL : &r->outcomes[entry];
}

static bool drops(void *context, achar_value *tensor, const char *name)
{
    const rewriter *r = context;
    /* For a tensor of several parts, such as a sparse one, the first part decides. */
    const outcome *result = outcome_of(r, tensor);
    for (unsigned depth = 0; !result && tensor && depth < MOST_WRAPPINGS; depth++) {
        for (size_t i = 0; !result && achar_value_argument(tensor, i) && i < ACHAR_MAX_DIMS; i++)
            result = outcome_of(r, achar_value_argument(tensor, i));
        tensor = achar_value_argument(tensor, 0);
    }
    if (!result)
        return false;
    const achar_row *rows = r->job->name_list->rows;
    size_t count = rows[result->first_row].entry->alias_count + 1;
    for (size_t i = result->first_row;
         result->names && result->names < count && i < result->first_row + count; i++)
        if (strcmp(rows[i].key, name) == 0)
            return !r->job->taken[i];
    return !result->names;
}

/* Strips the prefix from the module names that key the modules' metadata. Drops the modules above
 * the prefix, such as `a` for the prefix `a.b.`. */
static achar_status rename_modules(rewriter *r, achar_error *err)
{
    const achar_renaming *renaming = r->job->renaming;
    achar_pickle *pickle = &r->modules.object.pickle;
    achar_values *pairs = achar_value_pairs(pickle->root);
    if (!pairs || renaming->place == ACHAR_PREFIX_NOWHERE)
        return ACHAR_OK;
    achar_text prefix = achar_text_over(renaming->prefix);
    uint32_t kept = 0;
    for (size_t i = 0; i < pairs->count; i += 2) {
        achar_value *key = pairs->at[i];
        if (!achar_value_is_text(key))
            continue;
        achar_text name = key->text;
        bool agrees = memcmp(name.data, prefix.data, achar_min(name.size, prefix.size)) == 0;
        if (!name.size || (agrees && prefix.size > name.size + 1 && prefix.data[name.size] == '.'))
            continue;
        if (agrees && (prefix.size <= name.size || prefix.data[name.size] == '.')) {
            size_t cut = achar_min(prefix.size, name.size);
            if (!(key =
                      achar_value_new_str(pickle, (achar_text){name.data + cut, name.size - cut})))
                return achar_fail_memory(err);
        }
        pairs->at[kept++] = key;
        pairs->at[kept++] = pairs->at[i + 1];
    }
    pairs->count = kept;
    r->modules.changed = true;
    return ACHAR_OK;
}

static void free_stream(stream *s)
{
    achar_saved_object_free(&s->object);
    achar_buffer_free(&s->rewritten);
}

static achar_status write_stream(stream *s, achar_error *err)
{
    s->rewritten.size = 0;
    return achar_pickle_write(&s->object.pickle, s->object.pickle.root, &s->rewritten, err);
}

/* Marks the entries that the pickle still refers to. An edited pickle is read back to find out. */
static achar_status mark_references(rewriter *r, stream *s, achar_error *err)
{
    achar_pickle reread = {0};
    achar_status status = s->changed ? write_stream(s, err) : ACHAR_OK;
    if (status == ACHAR_OK && s->changed)
        status = achar_pickle_read(&reread, s->rewritten.data, s->rewritten.size, err);
    const achar_values *ids = s->changed ? &reread.persistents : &s->object.pickle.persistents;
    for (size_t i = 0; i < ids->count; i++)
        if (outcome_of(r, ids->at[i]))
            outcome_of(r, ids->at[i])->referenced = true;
    achar_pickle_free(&reread);
    return status;
}

static achar_status renumber(rewriter *r, stream *s, achar_bytes *bytes, achar_error *err)
{
    achar_pickle *pickle = &s->object.pickle;
    bool moved = false;
    for (size_t i = 0; i < pickle->persistents.count; i++) {
        achar_value *id = pickle->persistents.at[i];
        const outcome *result = outcome_of(r, id);
        if (!result || result->new_index == ACHAR_NONE ||
            result->new_index == (size_t)(result - r->outcomes))
            continue;
        if (!(id->persistent_id = achar_value_new_int(pickle, (int64_t)result->new_index)))
            return achar_fail_memory(err);
        moved = true;
    }
    achar_status status = moved ? write_stream(s, err) : ACHAR_OK;
    *bytes = moved || s->changed ? (achar_bytes){s->rewritten.data, s->rewritten.size}
                                 : (achar_bytes){s->object.bytes, s->object.size};
    return status;
}

static achar_status edit_pickles(rewriter *r, achar_error *err)
{
    achar_pickle *pickle = &r->pickle.object.pickle;
    const achar_renaming *renaming = r->job->renaming;
    achar_key_editing editing = {.renaming = renaming, .drops = drops, .context = r};
    achar_status status =
        achar_saved_object_read(&r->pickle.object, r->reader, r->reader->pickle, err);
    if (status == ACHAR_OK)
        status = achar_saved_object_read(&r->modules.object, r->reader, r->reader->modules, err);
    if (status == ACHAR_OK && pickle->root &&
        (renaming->unwrap || renaming->prefix || r->job->selection->count))
        status = achar_edit_keys(pickle, &editing, err);
    r->pickle.changed = editing.changed;
    if (status == ACHAR_OK)
        status = rename_modules(r, err);
    if (status == ACHAR_OK)
        status = mark_references(r, &r->pickle, err);
    return status == ACHAR_OK ? mark_references(r, &r->modules, err) : status;
}

/* Whether the entry's member is named after it. A member that tied tensors share keeps its name. */
static bool names_its_member(const achar_reader *reader, const achar_entry *entry)
{
    size_t size = strlen(entry->name);
    const char *member = reader->table.members[entry->member].name;
    return strncmp(member, entry->name, size) == 0 && !strcmp(member + size, ACHAR_MEMBER_SUFFIX);
}

static bool make_tensor(rewriter *r, const achar_entry *entry, const outcome *result,
                        achar_tensor *tensor)
{
    *tensor = achar_entry_tensor(r->reader, entry);
    achar_bytes *names = achar_arena_array(&r->arena, entry->alias_count + 1, sizeof *names);
    if (!names)
        return false;
    tensor->names = names;
    tensor->absent |= !result->names;
    tensor->rank = tensor->absent ? 2 : !names_its_member(r->reader, entry);
    for (size_t row = result->first_row; row <= result->first_row + entry->alias_count; row++) {
        achar_text name = achar_text_over(r->job->renaming->names[row]);
        const achar_row *old = &r->job->name_list->rows[row];
        /* A key with a NUL or a surrogate is still escaped, and the writer escapes it again. */
        if (old->key == old->name && strchr(name.data, '%')) {
            char *raw = achar_arena_array(&r->arena, name.size, 1);
            if (!raw)
                return false;
            name = (achar_text){raw, achar_percent_decode(raw, name)};
        }
        if (r->job->taken[row] || !result->names)
            names[tensor->name_count++] = (achar_bytes){name.data, name.size};
    }
    return tensor->absent || r->job->cast_exempt[result - r->outcomes] ||
           achar_casting_apply(&r->casting, tensor);
}

static achar_status make_tensors(rewriter *r, achar_error *err)
{
    const achar_table *table = &r->reader->table;
    achar_tensor *tensors = achar_arena_array(&r->arena, table->entry_count, sizeof *tensors);
    if (!(r->contents.tensors = tensors))
        return achar_fail_memory(err);
    for (size_t i = 0; i < table->entry_count; i++) {
        outcome *result = &r->outcomes[i];
        result->new_index =
            result->names || result->referenced ? r->contents.tensor_count++ : ACHAR_NONE;
        if (result->new_index != ACHAR_NONE &&
            !make_tensor(r, &table->entries[i], result, &tensors[result->new_index]))
            return achar_fail_memory(err);
    }
    achar_status status = renumber(r, &r->pickle, &r->contents.pickle, err);
    return status == ACHAR_OK ? renumber(r, &r->modules, &r->contents.modules, err) : status;
}

static achar_status copy_attachments(rewriter *r, achar_error *err)
{
    const achar_reader *reader = r->reader;
    achar_attachment *copies =
        achar_arena_array(&r->arena, reader->attachment_count, sizeof *copies);
    achar_status status = copies ? ACHAR_OK : achar_fail_memory(err);
    for (size_t i = 0; i < reader->attachment_count && status == ACHAR_OK; i++) {
        size_t member = reader->attachments[i].member;
        size_t size = achar_member_data_size(&reader->table.members[member]);
        void *data = achar_arena_array(&r->arena, size, 1);
        copies[i] = (achar_attachment){reader->attachments[i].name, {data, size}};
        status = data ? achar_read_members(reader, &(achar_request){member, data}, 1, NULL, err)
                      : achar_fail_memory(err);
    }
    r->contents.attachments = copies;
    r->contents.attachment_count = reader->attachment_count;
    return status;
}

static achar_status make_manifest(rewriter *r, achar_error *err)
{
    achar_text manifest = r->reader->manifest;
    achar_buffer change = {0};
    if (r->job->options->metadata.data) {
        achar_json_begin(&change, NULL, '{');
        (void)achar_json_merge(achar_json_add(&change, "metadata"), r->reader->metadata,
                               r->job->options->metadata);
        achar_json_end(&change, "}");
        r->manifest.failed = change.failed;
        manifest = achar_json_merge(&r->manifest, manifest,
                                    (achar_text){(const char *)change.data, change.size});
    }
    achar_buffer_free(&change);
    r->contents.extra_json = (achar_bytes){manifest.data, manifest.size};
    r->contents.extra_is_manifest = true;
    return r->manifest.failed ? achar_fail_memory(err) : ACHAR_OK;
}

static achar_status gather_contents(rewriter *r, achar_error *err)
{
    const achar_table *table = &r->reader->table;
    if (!(r->outcomes = achar_arena_array(&r->arena, table->entry_count, sizeof *r->outcomes)))
        return achar_fail_memory(err);
    for (size_t row = r->job->name_list->count; row-- > 0;) {
        outcome *result = &r->outcomes[r->job->name_list->rows[row].entry - table->entries];
        result->first_row = row;
        result->names += r->job->taken[row];
    }
    achar_status status = edit_pickles(r, err);
    if (status == ACHAR_OK)
        status = make_tensors(r, err);
    if (status == ACHAR_OK)
        status = make_manifest(r, err);
    return status == ACHAR_OK ? copy_attachments(r, err) : status;
}

achar_status achar_rewrite_archive(const achar_rewrite *rewrite, achar_error *err)
{
    rewriter r = {.job = rewrite,
                  .reader = rewrite->name_list->reader,
                  .casting.to = rewrite->options->dtype};
    achar_plan *plan = NULL;
    achar_status status = gather_contents(&r, err);
    if (status == ACHAR_OK)
        status = achar_plan_new(&plan, &r.contents, err);
    /* Views of a span are stored as views, so only dense entries can expand. */
    uint64_t total = 0;
    const achar_table *table = plan ? achar_plan_table(plan) : &(achar_table){0};
    for (size_t i = 0; i < table->member_count && status == ACHAR_OK; i++)
        status =
            achar_name_list_spend_bytes(rewrite->name_list, table->members[i].size, &total, err);
    if (status == ACHAR_OK && !rewrite->options->dry_run)
        status = achar_plan_write_path(plan, rewrite->path, &rewrite->options->write, err);
    achar_plan_free(plan);
    achar_buffer_free(&r.manifest);
    free_stream(&r.pickle);
    free_stream(&r.modules);
    achar_casting_free(&r.casting);
    achar_arena_free(&r.arena);
    return status;
}
