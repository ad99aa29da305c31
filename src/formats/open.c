#include "formats/open.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/budget.h"
#include "base/checked.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/error_context.h"
#include "base/memory.h"
#include "formats/achar/read.h"
#include "formats/delegated/delegate.h"
#include "formats/rezipped.h"
#include "io/file.h"
#include "io/reopen.h"
#include "read/read_range.h"
#include "syntax/limits.h"

static achar_status new_for_file(achar_reader **reader, const char *path, achar_error *err)
{
    achar_input input;
    *reader = NULL;
    achar_status status = achar_input_open_path(&input, path, err);
    return status == ACHAR_OK ? achar_reader_new(reader, input, path, err) : status;
}

/* Where a file lies, which limits the formats that it may have. */
typedef enum file_role {
    ALONE,
    SHARD,
    NESTED,
} file_role;

static achar_status check_role(const achar_reader *reader, file_role role, achar_error *err)
{
    if (role == SHARD && reader->format->is_index)
        return achar_fail(err, ACHAR_E_FORMAT, 0, "it is an index, not a file of tensors");
    if (role == NESTED && !reader->format->nests)
        return achar_fail(err, ACHAR_E_FORMAT, 0, "it is not a file of torch.save");
    /* torch.save does not compress, and each of many small files could inflate a long way. */
    for (size_t i = 0; role == NESTED && i < reader->table.member_count; i++)
        if (reader->table.members[i].method != ACHAR_STORED)
            return achar_fail(
                err, ACHAR_E_UNSUPPORTED, 0,
                "it has compressed members, which a file inside another may not have");
    return ACHAR_OK;
}

/* TorchScript and .pt2 start with storages, so one that is cut off has nothing to describe them. */
static bool starts_with_storage(const achar_reader *reader)
{
    size_t size =
        achar_min(achar_load_le(reader->head + 26, 2), ACHAR_HEAD_SIZE - ACHAR_ZIP_LOCAL_SIZE);
    return memmem(reader->head + ACHAR_ZIP_LOCAL_SIZE, size, "/data/", strlen("/data/")) != NULL;
}

static achar_status read_contents(achar_reader *reader, file_role role, achar_error *err)
{
    achar_status status = ACHAR_OK;
    if (reader->is_zip)
        status = achar_zip_read_directory(&reader->input, &reader->table, &reader->directory, err);
    if (status != ACHAR_OK && (starts_with_storage(reader) || achar_starts_as_keras(reader)))
        return achar_error_past_repair(status, err);
    reader->trailing = reader->directory.outside;
    if (status == ACHAR_OK)
        status = achar_reader_recognize(reader, err);
    if (status == ACHAR_OK)
        status = check_role(reader, role, err);
    return status == ACHAR_OK ? achar_reader_index(reader, err) : status;
}

/* Returns the path that achar_input_open_beside opens, or NULL when memory runs out. */
static const char *find_pack(achar_buffer *found, const char *path, const char *name)
{
    char target[PATH_MAX];
    const char *text = achar_path_beside(found, path, name);
    if (text && access(text, F_OK) != 0 && realpath(path, target))
        return achar_path_beside(found, target, name);
    return text;
}

achar_status achar_input_open_beside(achar_input *input, const char *path, const char *name,
                                     achar_buffer *found, achar_error *err)
{
    const char *text = find_pack(found, path, name);
    return text ? achar_input_open_among(input, text, 0, err) : achar_fail_memory(err);
}

/* Whether the path stands for an open file, so that its folder holds the process's other ones. */
static bool names_a_descriptor(const char *path)
{
    achar_text text = achar_text_over(path);
    return achar_text_starts(text, "/proc/") || achar_text_starts(text, "/dev/fd/") ||
           achar_text_is(text, "/dev/stdin");
}

/* Except for a pack, the folder is the one in the path as given, even if that is a link. */
static achar_status new_beside_path(const achar_reader *reader, const char *own, const char *name,
                                    achar_named_role role, achar_reader **file, achar_error *err)
{
    achar_input input;
    achar_buffer joined = {0};
    const char *path = role == ACHAR_NAMED_PACK ? find_pack(&joined, own, name)
                                                : achar_path_beside(&joined, own, name);
    achar_status status;
    if (!path)
        status = achar_fail_memory(err);
    else if (role == ACHAR_NAMED_BYTES && achar_leads_outside(path, own))
        status = achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                            "it is a link to a file outside the checkpoint's folder; put the file "
                            "itself there");
    else if ((status = achar_input_open_among(&input, path, reader->shard_count, err)) == ACHAR_OK)
        status = achar_reader_new(file, input, path, err);
    achar_buffer_free(&joined);
    return status;
}

static achar_status new_in_folder(achar_folder folder, const char *name, achar_named_role role,
                                  achar_reader **file, achar_error *err)
{
    achar_status status = folder.open(folder.context, name, file, err);
    if (status == ACHAR_OK && !*file && role != ACHAR_NAMED_PACK)
        return achar_fail_system(err, ENOENT, "cannot open '%s'", name);
    /* A file in a subfolder would name files that are beside itself. */
    if (status == ACHAR_OK && *file && !strchr(name, '/'))
        (*file)->folder = folder;
    return status;
}

static achar_status new_named(const achar_reader *reader, const char *name, achar_named_role role,
                              achar_reader **file, achar_error *err)
{
    if (!achar_stays_in_folder(name))
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "it is not a file inside its folder");
    if (reader->folder.open)
        return new_in_folder(reader->folder, name, role, file, err);
    char target[PATH_MAX];
    const char *own = reader->path;
    if (own && names_a_descriptor(own))
        own = realpath(own, target) && achar_is_same_file(own, target) ? target : NULL;
    if (own)
        return new_beside_path(reader, own, name, role, file, err);
    return achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                      "a checkpoint of several files can be opened only by its path or URL");
}

static achar_status read_named(achar_reader *file, const char *name, achar_named_role role,
                               achar_error *err)
{
    const char *path = file->path;
    if (role == ACHAR_NAMED_PACK) /* A pack has no packs, so there are no chains. */
        file->path = NULL;
    achar_status status = role == ACHAR_NAMED_BYTES ? ACHAR_OK : read_contents(file, SHARD, err);
    /* Only now does a bare name stand in for the path, since nothing may be opened beside it. */
    file->path = path ? path : achar_arena_text(&file->table.arena, name, strlen(name));
    return status == ACHAR_OK && !file->path ? achar_fail_memory(err) : status;
}

static achar_status open_named(const achar_reader *reader, const char *name, achar_named_role role,
                               achar_reader **file, achar_error *err)
{
    achar_error cause;
    *file = NULL;
    achar_status status = new_named(reader, name, role, file, &cause);
    if (status == ACHAR_OK && *file)
        status = read_named(*file, name, role, &cause);
    if (status == ACHAR_OK)
        return ACHAR_OK;
    achar_reader_close(*file);
    *file = NULL;
    if (err)
        *err = cause;
    return status;
}

static achar_status open_nested(achar_reader **nested, achar_input input, achar_error *err)
{
    achar_status status = achar_reader_new(nested, input, NULL, err);
    return status == ACHAR_OK ? read_contents(*nested, NESTED, err) : status;
}

achar_status achar_reader_new(achar_reader **reader, achar_input input, const char *path,
                              achar_error *err)
{
    achar_reader *made = *reader = achar_alloc_array(1, sizeof *made);
    if (!made) {
        achar_input_close(&input);
        return achar_fail_memory(err);
    }
    made->input = input;
    made->open_named = open_named;
    made->open_nested = open_nested;
    made->pickle = made->modules = ACHAR_NONE;
    if (path && !(made->path = achar_arena_text(&made->table.arena, path, strlen(path))))
        return achar_fail_memory(err);
    achar_status status =
        achar_input_read(&input, 0, made->head, achar_min(input.size, ACHAR_HEAD_SIZE), err);
    made->is_zip = memcmp(made->head, ACHAR_ZIP_LOCAL_MAGIC, 4) == 0 ||
                   memcmp(made->head, ACHAR_ZIP_END_MAGIC, 4) == 0 || achar_own_starts(made);
    return status;
}

achar_status achar_reader_recognize(achar_reader *reader, achar_error *err)
{
    achar_tidy_members(&reader->table);
    for (size_t i = 0; i < reader->table.member_count; i++) {
        const char *name = reader->table.members[i].name;
        size_t *place = achar_map_place(&reader->member_names, name, strlen(name));
        if (!place)
            return achar_fail_memory(err);
        *place = i;
    }
    reader->format = achar_format_of(reader);
    return reader->format ? ACHAR_OK : achar_format_refuse(reader, err);
}

/* The checks below apply to the table of every format. */

static achar_status check_member(const achar_reader *reader, achar_member *member, achar_error *err)
{
    uint64_t file_size = achar_reader_input(reader, member)->size;
    bool lies_in_file = member->bytes || member->in_zip ||
                        ((member->method != ACHAR_STORED || member->size == member->stored_size) &&
                         achar_within(member->offset, member->stored_size, file_size));
    if (lies_in_file && member->data_offset <= member->size)
        return ACHAR_OK;
    if (reader->salvaging) {
        *member = (achar_member){.name = member->name}; /* no tensor fits, so each will be absent */
        return ACHAR_OK;
    }
    return achar_fail(err, ACHAR_E_CORRUPT, file_size,
                      "the file is cut short: it has %" PRIu64 " bytes, and '%s' needs %" PRIu64
                      " at byte %" PRIu64 " (`achar repair` can recover the valid parts)",
                      file_size, member->name ? member->name : "a storage", member->size,
                      member->offset);
}

static achar_status check_entry(const achar_reader *reader, achar_entry *entry, achar_error *err)
{
    achar_extent extent;
    if (!achar_view_measure(&entry->view, &extent))
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "the shape of tensor '%s' describes more than 2^63 bytes", entry->name);
    if (achar_entry_is_absent(entry) || entry->view.dtype->type == ACHAR_OBJECT)
        return ACHAR_OK;
    const achar_member *member = &reader->table.members[entry->member];
    if (achar_view_fits(&entry->view, entry->offset, achar_member_data_size(member)))
        return ACHAR_OK;
    if (reader->salvaging) {
        entry->member = ACHAR_NONE;
        return ACHAR_OK;
    }
    return achar_fail(err, ACHAR_E_CORRUPT, member->offset,
                      "tensor '%s' spans %" PRIu64 " bytes from offset %" PRIu64
                      ", but its storage has %" PRIu64,
                      entry->name, extent.size, entry->offset, achar_member_data_size(member));
}

static achar_status map_names(achar_reader *reader, size_t index, achar_error *err)
{
    const achar_entry *entry = &reader->table.entries[index];
    for (size_t i = 0; i <= entry->alias_count; i++) {
        const char *name = i ? entry->aliases[i - 1] : entry->name;
        size_t *place = achar_map_place(&reader->entry_names, name, strlen(name));
        if (!place)
            return achar_fail_memory(err);
        if (*place != ACHAR_NONE)
            return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET, "two tensors are named '%s'",
                              name);
        *place = index;
    }
    return ACHAR_OK;
}

achar_status achar_reader_index(achar_reader *reader, achar_error *err)
{
    achar_table *table = &reader->table;
    achar_status status = reader->format->read_index(reader, err);
    if (status == ACHAR_OK && table->entry_count > ACHAR_LIMIT_TENSORS)
        return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                          "the file has %zu tensors; the limit is %u", table->entry_count,
                          ACHAR_LIMIT_TENSORS);
    for (size_t i = 0; status == ACHAR_OK && i < table->member_count; i++)
        status = check_member(reader, &table->members[i], err);
    for (size_t i = 0; status == ACHAR_OK && i < table->entry_count; i++)
        if ((status = check_entry(reader, &table->entries[i], err)) == ACHAR_OK)
            status = map_names(reader, i, err);
    return status == ACHAR_OK ? achar_cache_new(&reader->cache, reader, err) : status;
}

/* Continues after achar_reader_new, which returned `status`. Closes the reader on failure. */
static achar_status finish_opening(achar_reader **reader, achar_status status, achar_error *err)
{
    if (status == ACHAR_OK) {
        achar_budget_begin();
        achar_budget_add_file((*reader)->input.fd, (*reader)->input.size);
        status = read_contents(*reader, ALONE, err);
        (*reader)->file_bytes = achar_budget_file_bytes();
        status = achar_budget_end(status, err);
    }
    if (status != ACHAR_OK) {
        achar_reader_close(*reader);
        *reader = NULL;
    }
    return status;
}

achar_status achar_reader_open_path(achar_reader **reader, const char *path, achar_error *err)
{
    achar_error cause;
    achar_status status = new_for_file(reader, path, &cause);
    if (status == ACHAR_E_IO && cause.system_errno == EISDIR && !*reader) {
        char *model = NULL;
        status = achar_folder_find_model(path, &model, err);
        if (status == ACHAR_OK)
            status = new_for_file(reader, model, err);
        achar_free(model);
    } else if (status != ACHAR_OK && err) {
        *err = cause;
    }
    return finish_opening(reader, status, err);
}

achar_status achar_reader_open_input(achar_reader **reader, achar_input input, achar_folder folder,
                                     achar_error *err)
{
    achar_status status = achar_reader_new(reader, input, NULL, err);
    if (status == ACHAR_OK)
        (*reader)->folder = folder;
    return finish_opening(reader, status, err);
}

achar_status achar_reader_open_folder(achar_reader **reader, achar_folder folder, achar_error *err)
{
    achar_status status = achar_folder_guess_model(folder, reader, err);
    if (status == ACHAR_OK)
        (*reader)->folder = folder;
    return finish_opening(reader, status, err);
}

achar_status achar_reader_open_first(achar_reader **reader, achar_input input, const char *path,
                                     achar_error *err)
{
    achar_status status = achar_reader_new(reader, input, path, err);
    if (status == ACHAR_OK)
        (*reader)->reads_first = true;
    return finish_opening(reader, status, err);
}

achar_status achar_reader_open_memory(achar_reader **reader, const void *data, size_t size,
                                      achar_error *err)
{
    return finish_opening(reader, achar_reader_new(reader, achar_input_over(data, size), NULL, err),
                          err);
}

achar_status achar_reader_open_callback(achar_reader **reader, achar_source callback, uint64_t size,
                                        achar_error *err)
{
    achar_input input;
    *reader = NULL;
    achar_status status = achar_input_open_callback(&input, callback, size, err);
    if (status == ACHAR_OK)
        status = achar_reader_new(reader, input, NULL, err);
    return finish_opening(reader, status, err);
}
