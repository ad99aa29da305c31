#include "ops/repair/repair.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/error_context.h"
#include "formats/achar/constants.h"
#include "formats/achar/read.h"
#include "formats/open.h"
#include "ops/foreign_members.h"
#include "ops/repair/repair_zip.h"
#include "ops/saved_object.h"
#include "read/name_list.h"

/* Without the manifest, the tensors that have members of their own are still a plain npz. */
static achar_status do_without_manifest(achar_reader *reader, achar_error *err)
{
    achar_table *table = &reader->table;
    size_t count = table->member_count;
    for (size_t i = 0; i < count; i++)
        if (strcmp(table->members[i].name, ACHAR_MANIFEST_MEMBER) == 0)
            return ACHAR_OK;
    table->member_count = 0;
    for (size_t i = 0; i < count; i++)
        if (!achar_is_own_member(table->members[i].name))
            table->members[table->member_count++] = table->members[i];
    if (table->member_count == count && !achar_own_starts(reader))
        return ACHAR_OK;
    /* A plain npz's names are escaped when they are written, so ours must not be already. */
    for (size_t i = 0; i < table->member_count; i++)
        if (!(table->members[i].name = achar_unescape_name(table->members[i].name, &table->arena)))
            return achar_fail_memory(err);
    /* The first header still names the manifest, which would make the probes choose our format. */
    memset(reader->head, 0, sizeof reader->head);
    reader->lost_manifest = true;
    return achar_reader_note_loss(reader, NULL, err,
                                  "the manifest, and with it the saved object, the metadata, "
                                  "tied names and tensors that overlapped");
}

/* A format with a pickle lists its own tensors, even those that have lost their member. So the only
 * members to report are the foreign ones, damaged or not, since none of them is written. */
static achar_status note_foreign_members(achar_reader *reader, achar_error *err)
{
    size_t count = reader->loss_count;
    reader->loss_count = 0;
    for (size_t i = 0; i < count; i++)
        if (reader->losses[i].tensor && achar_is_foreign_member(reader, reader->losses[i].tensor))
            reader->losses[reader->loss_count++] = reader->losses[i];
    achar_status status = ACHAR_OK;
    for (size_t i = 0; status == ACHAR_OK && i < reader->table.member_count; i++) {
        const char *name = reader->table.members[i].name;
        if (name && !reader->table.members[i].file && achar_is_foreign_member(reader, name))
            status = achar_reader_note_loss(
                reader, NULL, err, "the member '%s', which is no part of the checkpoint", name);
    }
    return status;
}

static achar_status index_members(achar_reader *reader, achar_error *err)
{
    achar_status status = do_without_manifest(reader, err);
    if (status == ACHAR_OK)
        status = achar_reader_recognize(reader, err);
    if (status == ACHAR_OK)
        status = achar_reader_index(reader, err);
    if (status == ACHAR_OK && reader->format->pickle_kind != ACHAR_NO_PICKLE)
        status = note_foreign_members(reader, err);
    else if (reader->loss_count &&
             (status == ACHAR_E_FORMAT || (status == ACHAR_OK && !reader->table.entry_count)))
        return achar_fail(
            err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
            "nothing can be recovered: no tensor has both valid data and a valid header");
    for (size_t i = 0; status == ACHAR_OK && i < reader->loss_count; i++) {
        achar_finding *loss = &reader->losses[i];
        if (achar_is_own_member(loss->tensor))
            loss->tensor = NULL;
        else if (loss->tensor && achar_ends_with(loss->tensor, ACHAR_MEMBER_SUFFIX) &&
                 !(loss->tensor =
                       achar_arena_text(&reader->table.arena, loss->tensor,
                                        strlen(loss->tensor) - strlen(ACHAR_MEMBER_SUFFIX))))
            return achar_fail_memory(err);
    }
    return status;
}

static achar_status note_lost_blobs(achar_reader *reader, achar_error *err)
{
    achar_status status = ACHAR_OK;
    if (achar_json_find(reader->manifest, "pickle").data && reader->pickle == ACHAR_NONE)
        status = achar_reader_note_loss(reader, NULL, err, "the saved object, all but its tensors");
    if (status == ACHAR_OK && achar_json_find(reader->manifest, "modules").data &&
        reader->modules == ACHAR_NONE)
        status = achar_reader_note_loss(reader, NULL, err, "the modules' metadata and extra state");
    achar_json json =
        achar_json_over(achar_json_find(reader->manifest, "attachments"), &reader->table.arena);
    for (achar_json_object(&json); status == ACHAR_OK && achar_json_key(&json, NULL);) {
        const char *member = achar_json_name(&json);
        if (achar_reader_find_member(reader, member, strlen(member)) == ACHAR_NONE)
            status = achar_reader_note_loss(reader, NULL, err, "the attachment '%s'", member);
    }
    return json.status == ACHAR_E_MEMORY ? achar_fail_memory(err) : status;
}

static achar_status note_absent_tensors(achar_reader *reader, achar_error *err)
{
    const char *cause = achar_json_find(reader->manifest, "packs").data
                            ? "its pack in '" ACHAR_PACK_FOLDER "' is missing or damaged"
                            : "its data is cut off or damaged";
    achar_status status = ACHAR_OK;
    for (size_t i = 0; i < reader->table.entry_count; i++) {
        const achar_entry *entry = &reader->table.entries[i];
        for (size_t j = 0;
             status == ACHAR_OK && achar_entry_is_absent(entry) && j <= entry->alias_count; j++)
            status = achar_reader_note_loss(reader, j ? entry->aliases[j - 1] : entry->name, err,
                                            "%s", cause);
    }
    return status;
}

static achar_status salvage_pack(void *step_path, const achar_reader *step, const char *name,
                                 achar_reader **pack, achar_error *err)
{
    (void)step;
    achar_input input;
    achar_buffer path = {0};
    achar_status status = achar_input_open_beside(&input, step_path, name, &path, err);
    achar_buffer_free(&path);
    if (status != ACHAR_OK)
        return status;
    status = achar_reader_salvage(pack, &input, NULL, NULL, err);
    if (status == ACHAR_OK)
        (*pack)->input.borrowed = false;
    else
        achar_input_close(&input);
    return status;
}

static achar_status attempt(achar_reader **made, const achar_input *input, const char *path,
                            achar_member_record record, achar_progress *progress, achar_error *err)
{
    achar_input borrowed = *input;
    borrowed.borrowed = true;
    achar_status status = achar_reader_new(made, borrowed, path, err);
    if (status != ACHAR_OK)
        return status;
    achar_reader *reader = *made;
    reader->salvaging = true;
    reader->packs = (achar_pack_opener){path ? salvage_pack : NULL, (void *)(uintptr_t)path};
    reader->format = reader->is_zip ? NULL : achar_format_of(reader);
    if (reader->format && reader->format->lacks_repair)
        return achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                          "a %s checkpoint cannot be repaired", reader->format->name);
    if (reader->format && reader->format->is_index)
        return achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                          "it is JSON text; to repair a sharded model, name each damaged shard");
    if (reader->format) {
        status = achar_reader_index(reader, err);
    } else {
        /* A file of no known format may be a ZIP whose start is damaged. */
        status = achar_salvage_members(reader, record, progress, err);
        if (!reader->is_zip && !reader->table.member_count &&
            (status == ACHAR_OK || achar_is_file_fault(status)))
            return achar_format_refuse(reader, err);
        reader->is_zip = true;
        if (status == ACHAR_OK)
            status = index_members(reader, err);
    }
    if (status == ACHAR_OK)
        status = note_absent_tensors(reader, err);
    if (status == ACHAR_OK && reader->trailing)
        status = achar_reader_note_loss(
            reader, NULL, err,
            "%" PRIu64 " bytes outside the recovered checkpoint, which may hold others",
            reader->trailing);
    return status == ACHAR_OK ? note_lost_blobs(reader, err) : status;
}

static size_t count_recovered(const achar_reader *reader)
{
    size_t count = (reader->manifest.data != NULL) + (reader->pickle != ACHAR_NONE) +
                   (reader->modules != ACHAR_NONE) + reader->attachment_count;
    for (size_t i = 0; i < reader->table.entry_count; i++)
        count += !achar_entry_is_absent(&reader->table.entries[i]);
    return count;
}

/* A pickle names every tensor, so with one, fewer losses cannot mean that a loss went unnoticed. */
static bool is_better(const achar_reader *reader, const achar_reader *best)
{
    size_t count = count_recovered(reader), best_count = count_recovered(best);
    if (count != best_count)
        return count > best_count;
    return reader->pickle != ACHAR_NONE && reader->loss_count < best->loss_count &&
           reader->trailing >= best->trailing;
}

achar_status achar_reader_salvage(achar_reader **reader, const achar_input *input, const char *path,
                                  achar_progress *progress, achar_error *err)
{
    achar_status status = ACHAR_OK;
    *reader = NULL;
    for (achar_member_record record = ACHAR_BY_DIRECTORY; record <= ACHAR_BY_LOCAL_HEADERS;
         record++) {
        achar_reader *made, *best = *reader;
        status = attempt(&made, input, path, record, progress, err);
        if (status == ACHAR_OK && (!best || is_better(made, best))) {
            *reader = made;
            made = best;
        }
        achar_reader_close(made);
        if (status != ACHAR_OK && !achar_is_file_fault(status)) {
            achar_reader_close(*reader);
            *reader = NULL;
            break;
        }
        if (*reader && (!(*reader)->loss_count || !(*reader)->is_zip))
            break;
    }
    return *reader ? ACHAR_OK : status;
}

/* Whether writing the tensors alone keeps all of the object. */
static bool is_flat_dict(achar_value *root)
{
    const achar_values *pairs = achar_value_is_mapping(root) ? achar_value_pairs(root) : NULL;
    for (size_t i = 0; pairs && i < pairs->count; i += 2)
        if (!achar_value_is_text(pairs->at[i]) || !achar_value_is_tensor(pairs->at[i + 1]))
            return false;
    return pairs != NULL;
}

/* safetensors' "format" key only names the library. */
static bool has_metadata(achar_reader *reader)
{
    achar_json json = achar_json_over(reader->metadata, &reader->table.arena);
    achar_text key;
    for (achar_json_object(&json); achar_json_key(&json, &key); (void)achar_json_skip(&json))
        if (!achar_text_is(key, "format"))
            return true;
    return false;
}

achar_status achar_note_unwritten(achar_reader *reader, bool kept_object, bool kept_metadata,
                                  achar_error *err)
{
    achar_saved_object object;
    achar_status status =
        achar_saved_object_read(&object, reader, kept_object ? ACHAR_NONE : reader->pickle, err);
    bool loses_object = (object.pickle.root && !is_flat_dict(object.pickle.root)) ||
                        (!kept_object && reader->attachment_count && !reader->format->also_holds);
    achar_saved_object_free(&object);
    /* The tensors are already written, and an unreadable object is one more loss. */
    if (loses_object || achar_is_file_fault(status))
        status = achar_reader_note_loss(
            reader, NULL, err,
            "the saved object, all but its tensors: only the input's own format can hold it");
    if (status == ACHAR_OK && reader->format->also_holds)
        status = achar_reader_note_loss(reader, NULL, err, "%s: the output cannot hold them",
                                        reader->format->also_holds);
    if (status == ACHAR_OK && !kept_metadata && has_metadata(reader))
        status =
            achar_reader_note_loss(reader, NULL, err, "the metadata: the output cannot hold it");
    return status;
}
