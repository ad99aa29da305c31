/* Reads the format of torch.save since 1.6: a ZIP whose members lie in one folder of any name.
 * data.pkl is the pickled object, whose persistent ids name the storages in data/KEY. byteorder
 * says "little" or "big". */
#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "formats/torch/write.h"
#include "read/torch/file.h"
#include "syntax/limits.h"

/* Returns the folder of the first member, with its slash. */
static achar_text folder_of(const achar_reader *reader)
{
    const char *name = reader->table.member_count ? reader->table.members[0].name : "";
    const char *slash = strchr(name, '/');
    return (achar_text){name, slash ? (size_t)(slash - name) + 1 : 0};
}

static const char *name_in_folder(const achar_member *member, achar_text folder)
{
    bool inside = member->name && !strncmp(member->name, folder.data, folder.size);
    return inside ? member->name + folder.size : "";
}

static size_t find_record(const achar_reader *reader, const char *name)
{
    achar_text folder = folder_of(reader);
    for (size_t i = 0; folder.size && i < reader->table.member_count; i++)
        if (!strcmp(name_in_folder(&reader->table.members[i], folder), name))
            return i;
    return ACHAR_NONE;
}

static bool probe(const achar_reader *reader)
{
    /* TorchScript has a data.pkl too, beside its constants. */
    return reader->is_zip && find_record(reader, "data.pkl") != ACHAR_NONE &&
           find_record(reader, "constants.pkl") == ACHAR_NONE;
}

/* torch can be told to skip checksums, and then writes 0 for all of them. */
static void forget_blank_checksums(achar_table *table)
{
    for (size_t i = 0; i < table->member_count; i++)
        if (table->members[i].crc)
            return;
    for (size_t i = 0; i < table->member_count; i++)
        table->members[i].has_crc = false;
}

static achar_status read_byte_order(const achar_reader *reader, bool *big_endian, achar_error *err)
{
    size_t member = find_record(reader, "byteorder"), size = 0;
    if (member == ACHAR_NONE)
        return ACHAR_OK;
    unsigned char *word = NULL;
    if (reader->table.members[member].size <= strlen("little")) {
        achar_status status = achar_read_member(reader, member, &word, &size, err);
        if (status != ACHAR_OK)
            return status;
    }
    achar_text text = {(const char *)word, size};
    *big_endian = achar_text_is(text, "big");
    bool known = *big_endian || achar_text_is(text, "little");
    achar_free(word);
    return known ? ACHAR_OK
                 : achar_fail(err, ACHAR_E_CORRUPT, reader->table.members[member].header_offset,
                              "the byteorder record says neither 'little' nor 'big'");
}

static achar_status read_pickle(achar_reader *reader, achar_torch_file *file, achar_error *err)
{
    reader->pickle = find_record(reader, "data.pkl");
    const achar_member *member = &reader->table.members[reader->pickle];
    uint64_t inflated = achar_min(member->stored_size, ACHAR_LIMIT_TORCH_PICKLE) *
                        ACHAR_LIMIT_TORCH_PICKLE_INFLATION;
    uint64_t limit = achar_min(achar_max(inflated, 16 * ACHAR_MIB), ACHAR_LIMIT_TORCH_PICKLE);
    if (member->size > limit)
        return achar_fail(err, ACHAR_E_LIMIT, member->header_offset,
                          "data.pkl is past the limit of %ju bytes for a pickle stored in %ju",
                          (uintmax_t)limit, (uintmax_t)member->stored_size);
    size_t size;
    achar_status status =
        achar_read_member(reader, reader->pickle, &file->pickle_bytes, &size, err);
    return status == ACHAR_OK ? achar_pickle_read(&file->pickle, file->pickle_bytes, size, err)
                              : status;
}

static bool find_storages(const achar_reader *reader, achar_map *storages)
{
    static const char prefix[] = "data/";
    achar_text folder = folder_of(reader);
    for (size_t i = 0; i < reader->table.member_count; i++) {
        const char *name = name_in_folder(&reader->table.members[i], folder);
        if (strncmp(name, prefix, strlen(prefix)) != 0)
            continue;
        const char *key = name + strlen(prefix);
        size_t *place = achar_map_place(storages, key, strlen(key));
        if (!place)
            return false;
        *place = i;
    }
    return true;
}

static achar_status read_index(achar_reader *reader, achar_error *err)
{
    achar_torch_file *file = achar_torch_attach(reader);
    if (!file || !find_storages(reader, &file->storages))
        return achar_fail_memory(err);
    forget_blank_checksums(&reader->table);
    achar_status status = read_byte_order(reader, &file->big_endian, err);
    if (status == ACHAR_OK)
        status = read_pickle(reader, file, err);
    return status == ACHAR_OK ? achar_torch_list_tensors(reader, err) : status;
}

const achar_format achar_torch_zip_format = {
    .name = "torch",
    .pickle_kind = ACHAR_PICKLE_OF_STORAGES,
    .target = &achar_torch_target,
    .probe = probe,
    .read_index = read_index,
};
