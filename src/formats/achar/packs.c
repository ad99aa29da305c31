#include "formats/achar/packs.h"

#include <errno.h>
#include <inttypes.h>

#include "base/error.h"
#include "base/error_context.h"
#include "base/memory.h"
#include "formats/achar/constants.h"
#include "syntax/limits.h"

#define ADVICE                                                                                     \
    "An incremental checkpoint needs the folder '" ACHAR_PACK_FOLDER "' beside it. Where it has "  \
    "that, `achar convert STEP.npz OUT.npz` makes a self-contained copy"

enum {
    DIGEST_DIGITS = 32
};

typedef struct pack {
    const achar_reader *reader; /* NULL if its tensors are to be absent */
    size_t file;                /* the `file` of its members in the step's table */
    size_t *rows;               /* for each of its members, the step's copy; 0 until there is one */
} pack;

typedef struct joiner {
    achar_reader *step;
    pack *packs;
    size_t count;
} joiner;

static bool is_pack_name(const char *name)
{
    size_t folder = strlen(ACHAR_PACK_FOLDER "/");
    return strncmp(name, ACHAR_PACK_FOLDER "/", folder) == 0 &&
           strspn(name + folder, "0123456789abcdef") == DIGEST_DIGITS &&
           strcmp(name + folder + DIGEST_DIGITS, ".npz") == 0;
}

static achar_status check_identity(achar_reader *opened, const char *name, achar_error *err)
{
    achar_json json =
        achar_json_over(achar_json_find(opened->manifest, "pack"), &opened->table.arena);
    if (achar_text_is(achar_json_string(&json), name))
        return ACHAR_OK;
    return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET, "another file has taken its place");
}

static achar_status open_pack(const achar_reader *step, const char *name, achar_reader **opened,
                              achar_error *err)
{
    if (!achar_reader_has_folder(step))
        return achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                          "its tensors are in '%s', so open it by its path. " ADVICE, name);
    achar_status status = step->packs.open
                              ? step->packs.open(step->packs.context, step, name, opened, err)
                              : step->open_named(step, name, ACHAR_NAMED_PACK, opened, err);
    if (status == ACHAR_E_IO && err->system_errno == ENOENT)
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET, "'%s' is missing. " ADVICE, name);
    if (status == ACHAR_OK && *opened)
        status = check_identity(*opened, name, err);
    if (status == ACHAR_E_FORMAT)
        status = achar_error_as_damage(status, err);
    return achar_error_in(status, "pack", name, err);
}

static achar_status add_pack(joiner *j, const char *name, achar_error *err)
{
    achar_reader *step = j->step, *opened = NULL;
    if (!is_pack_name(name))
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "the manifest names '%.200s', which is not a pack in its folder", name);
    pack *added = &j->packs[j->count++];
    achar_status status = open_pack(step, name, &opened, err);
    if (status != ACHAR_OK || !opened) {
        achar_reader_close(opened);
        return step->salvaging && achar_is_file_fault(status) ? ACHAR_OK : status;
    }
    if (!opened->path)
        opened->path = name;
    step->shards[step->shard_count++] = opened;
    *added = (pack){
        opened, step->shard_count,
        achar_arena_array(&step->table.arena, opened->table.member_count, sizeof *added->rows)};
    return added->rows ? ACHAR_OK : achar_fail_memory(err);
}

static achar_status open_packs(joiner *j, achar_text list, achar_error *err)
{
    achar_arena *arena = &j->step->table.arena;
    achar_json json = achar_json_over(list, arena);
    size_t count = achar_json_count_items(json);
    if (count > ACHAR_LIMIT_SHARDS)
        return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                          "the manifest names %zu packs; the limit is %u", count,
                          ACHAR_LIMIT_SHARDS);
    j->packs = achar_arena_array(arena, count, sizeof *j->packs);
    j->step->shards = (achar_reader **)achar_arena_array(arena, count, sizeof(achar_reader *));
    achar_status status = j->packs && j->step->shards ? ACHAR_OK : achar_fail_memory(err);
    for (achar_json_array(&json); status == ACHAR_OK && achar_json_item(&json);) {
        const char *name = achar_json_name(&json);
        if (json.status == ACHAR_OK)
            status = add_pack(j, name, err);
    }
    return status == ACHAR_OK
               ? achar_json_check(&json, "the manifest's 'packs'", ACHAR_NO_OFFSET, err)
               : status;
}

static achar_status find_member(void *context, achar_entry *entry, achar_pack_place place,
                                achar_error *err)
{
    joiner *j = context;
    const pack *from = place.pack < j->count ? &j->packs[place.pack] : NULL;
    if (from && !from->reader)
        return ACHAR_OK;
    if (!from || place.entry >= from->reader->table.entry_count)
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "tensor '%s' is entry %" PRIu64 " of pack %" PRIu64
                          ", which does not exist",
                          entry->name, place.entry, place.pack);
    size_t member = from->reader->table.entries[place.entry].member;
    if (member == ACHAR_NONE)
        return ACHAR_OK;
    if (!from->rows[member]) {
        achar_member *row = achar_table_add_member(&j->step->table);
        if (!row)
            return achar_fail_memory(err);
        *row = from->reader->table.members[member];
        row->file = from->file;
        from->rows[member] = j->step->table.member_count - 1;
    }
    entry->member = from->rows[member];
    return ACHAR_OK;
}

achar_status achar_packs_read(achar_reader *reader, const achar_manifest *manifest,
                              achar_error *err)
{
    achar_table *table = &reader->table;
    if (manifest->table == ACHAR_NONE)
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "the archive is damaged: it has lost the table of its tensors");
    uint64_t size = achar_member_data_size(&table->members[manifest->table]);
    if (size > ACHAR_LIMIT_MANIFEST)
        return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                          "the table of tensors has %" PRIu64 " bytes; the limit is %" PRIu64, size,
                          ACHAR_LIMIT_MANIFEST);
    joiner j = {.step = reader};
    achar_error cause;
    unsigned char *text = NULL;
    size_t length = 0;
    achar_status status = achar_read_member(reader, manifest->table, &text, &length, &cause);
    if (status == ACHAR_OK)
        status = open_packs(&j, manifest->packs, &cause);
    if (status == ACHAR_OK)
        status = achar_manifest_read_table((achar_text){(const char *)text, length}, table,
                                           find_member, &j, &cause);
    achar_free(text);
    if (status != ACHAR_OK && err)
        *err = cause;
    return status;
}
