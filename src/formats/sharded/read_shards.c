/* Reads a sharded model. Its index is the JSON {"metadata": {...}, "weight_map": {tensor: file}}.
 * Each file gets its own reader, and their tables are joined. */
#include <stdlib.h>

#include "base/error.h"
#include "base/error_context.h"
#include "base/memory.h"
#include "formats/sharded/shard_index.h"
#include "read/reader.h"
#include "syntax/limits.h"
#include "tensor/names.h"

static bool probe(const achar_reader *reader)
{
    return reader->head[achar_head_text_start(reader)] == '{';
}

static int by_name(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Lists the distinct files in the arena, sorted by name. */
static achar_status list_files(const achar_shard_index *index, achar_arena *arena,
                               const char ***files, size_t *count, achar_error *err)
{
    const char **names = *files = achar_arena_array(arena, index->count, sizeof *names);
    if (!names)
        return achar_fail_memory(err);
    for (size_t i = 0; i < index->count; i++)
        names[i] = index->placements[i].file;
    qsort((void *)names, index->count, sizeof *names, by_name);
    for (size_t i = 0; i < index->count; i++)
        if (*count == 0 || strcmp(names[*count - 1], names[i]) != 0)
            names[(*count)++] = names[i];
    if (*count > ACHAR_LIMIT_SHARDS)
        return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                          "the index names %zu shards; the limit is %u", *count,
                          ACHAR_LIMIT_SHARDS);
    return ACHAR_OK;
}

/* An archive stores "a/b" as "a%2Fb". The index may have either, and then "a%2Fb" may also be
 * another tensor's name. Returns NULL when memory runs out. */
static const char *name_in_index(const achar_shard_index *index, const char *file,
                                 const char *stored, achar_arena *arena)
{
    const char *name = achar_unescape_name(stored, arena);
    size_t placement = name ? achar_map_get(&index->by_tensor, name, strlen(name)) : ACHAR_NONE;
    if (placement != ACHAR_NONE && strcmp(index->placements[placement].file, file) == 0)
        return name;
    return achar_map_get(&index->by_tensor, stored, strlen(stored)) != ACHAR_NONE ? stored : name;
}

/* Keeps those of an entry's names that the index places in `file`. Like transformers, it also keeps
 * the first occurrence of a name that the index omits. */
static achar_status choose_names(achar_entry *entry, const achar_shard_index *index,
                                 const char *file, bool escaped, achar_map *unplaced,
                                 achar_arena *arena, achar_error *err)
{
    const char **kept = achar_arena_array(arena, entry->alias_count + 1, sizeof *kept);
    if (!kept)
        return achar_fail_memory(err);
    size_t count = 0;
    for (size_t i = 0; i <= entry->alias_count; i++) {
        const char *name = i ? entry->aliases[i - 1] : entry->name;
        if (escaped && !(name = name_in_index(index, file, name, arena)))
            return achar_fail_memory(err);
        size_t placement = achar_map_get(&index->by_tensor, name, strlen(name));
        size_t *met =
            placement == ACHAR_NONE ? achar_map_place(unplaced, name, strlen(name)) : NULL;
        if (placement == ACHAR_NONE && !met)
            return achar_fail_memory(err);
        if (met ? *met != ACHAR_NONE : strcmp(index->placements[placement].file, file) != 0)
            continue;
        kept[count++] = name;
        if (met)
            *met = 0;
        else
            index->placements[placement].found = true;
    }
    entry->name = kept[0];
    entry->aliases = kept + 1;
    entry->alias_count = count ? count - 1 : 0;
    return ACHAR_OK;
}

/* Copies a shard's members and entries, which still point into the shard's arena. */
static achar_status join_shard(achar_reader *reader, size_t number, const achar_shard_index *index,
                               const char *file, achar_map *unplaced, achar_error *err)
{
    achar_table *table = &reader->table;
    const achar_table *own = &reader->shards[number]->table;
    bool escaped = reader->shards[number]->format->escapes_names;
    size_t first_member = table->member_count;
    if (reader->shards[number]->shard_count)
        return achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                          "shard '%s' is an incremental checkpoint: `achar convert` makes it "
                          "self-contained",
                          file);
    for (size_t i = 0; i < own->member_count; i++) {
        achar_member *member = achar_table_add_member(table);
        if (!member)
            return achar_fail_memory(err);
        *member = own->members[i];
        member->file = number + 1;
    }
    for (size_t i = 0; i < own->entry_count; i++) {
        achar_entry entry = own->entries[i];
        achar_status status =
            choose_names(&entry, index, file, escaped, unplaced, &table->arena, err);
        if (status != ACHAR_OK)
            return status;
        if (!entry.name)
            continue;
        if (!achar_entry_is_absent(&entry))
            entry.member += first_member;
        achar_entry *row = achar_table_add_entry(table);
        if (!row)
            return achar_fail_memory(err);
        *row = entry;
    }
    return ACHAR_OK;
}

static achar_status check_placements(const achar_shard_index *index, achar_error *err)
{
    for (size_t i = 0; i < index->count; i++) {
        const achar_shard_placement *p = &index->placements[i];
        if (!p->found)
            return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                              "the index places tensor '%s' in shard '%s', which lacks it",
                              p->tensor, p->file);
    }
    return ACHAR_OK;
}

static achar_status open_shards(achar_reader *reader, const achar_shard_index *index,
                                achar_error *err)
{
    const char **files;
    size_t count = 0;
    achar_status status = list_files(index, &reader->table.arena, &files, &count, err);
    if (status != ACHAR_OK || count == 0)
        return status;
    if (!(reader->shards = achar_arena_array(&reader->table.arena, count, sizeof(achar_reader *))))
        return achar_fail_memory(err);
    achar_map unplaced = {0};
    for (size_t i = 0; status == ACHAR_OK && i < count; i++)
        if ((status = achar_reader_add_shard(reader, files[i], ACHAR_NAMED_SHARD, err)) == ACHAR_OK)
            status = join_shard(reader, i, index, files[i], &unplaced, err);
    achar_map_free(&unplaced);
    return status == ACHAR_OK ? check_placements(index, err) : status;
}

static achar_status read_index(achar_reader *reader, achar_error *err)
{
    achar_text text;
    achar_shard_index index = {0};
    achar_status status = achar_reader_keep_text(
        reader, 0, reader->input.size, ACHAR_LIMIT_SHARD_INDEX, "the shard index", &text, err);
    if (status == ACHAR_OK)
        status = achar_shard_index_read(&index, text, &reader->table.arena, err);
    if (status == ACHAR_OK)
        status = open_shards(reader, &index, err);
    reader->metadata = index.metadata;
    achar_shard_index_free(&index);
    return status;
}

const achar_format achar_shards_format = {
    .name = "shards",
    .is_index = true,
    .metadata_in_shards = true,
    .probe = probe,
    .read_index = read_index,
};
