#include "read/torch/records.h"

#include "base/error.h"
#include "base/memory.h"
#include "read/torch/file.h"

/* The folder is that of the first member. */
const char *achar_torch_record_name(const achar_reader *reader, size_t member, const char *start)
{
    const char *name = reader->table.members[member].name;
    const char *slash = reader->is_zip && name ? strchr(name, '/') : NULL;
    bool matches = slash &&
                   !strncmp(name, reader->table.members[0].name, (size_t)(slash + 1 - name)) &&
                   !strncmp(slash + 1, start, strlen(start));
    return matches ? slash + 1 + strlen(start) : NULL;
}

size_t achar_torch_find_record(const achar_reader *reader, const char *name)
{
    for (size_t i = 0; i < reader->table.member_count; i++) {
        const char *rest = achar_torch_record_name(reader, i, name);
        if (rest && !*rest)
            return i;
    }
    return ACHAR_NONE;
}

bool achar_torch_map_records(const achar_reader *reader, const char *start, achar_map *records)
{
    for (size_t i = 0; i < reader->table.member_count; i++) {
        const char *key = achar_torch_record_name(reader, i, start);
        if (!key)
            continue;
        size_t *place = achar_map_place(records, key, strlen(key));
        if (!place)
            return false;
        *place = i;
    }
    return true;
}

static bool is_storage(const achar_member *member)
{
    const char *slash = strchr(member->name, '/');
    return slash && strncmp(slash, "/data/", strlen("/data/")) == 0 && member->size;
}

void achar_torch_forget_blank_checksums(achar_table *table)
{
    bool any = false, any_storage = false;
    for (size_t i = 0; i < table->member_count; i++) {
        any |= table->members[i].crc != 0;
        any_storage |= table->members[i].crc != 0 && is_storage(&table->members[i]);
    }
    for (size_t i = 0; i < table->member_count; i++)
        if (!any || (!any_storage && is_storage(&table->members[i])))
            table->members[i].has_crc = false;
}

achar_status achar_torch_read_settings(achar_reader *reader, bool *big_endian, achar_error *err)
{
    achar_torch_forget_blank_checksums(&reader->table);
    size_t member = achar_torch_find_record(reader, "byteorder"), size = 0;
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

static achar_status read_pickle(achar_reader *reader, const char *name, achar_torch_file *file,
                                achar_error *err)
{
    size_t index = achar_torch_find_record(reader, name), size;
    achar_status status = achar_read_member(reader, index, &file->pickle_bytes, &size, err);
    return status == ACHAR_OK ? achar_pickle_read(&file->pickle, file->pickle_bytes, size, err)
                              : status;
}

achar_status achar_torch_read_records(achar_reader *reader, const char *pickle,
                                      const char *storages, achar_error *err)
{
    achar_torch_file *file = achar_torch_attach(reader);
    if (!file || !achar_torch_map_records(reader, storages, &file->storages))
        return achar_fail_memory(err);
    achar_status status = achar_torch_read_settings(reader, &file->big_endian, err);
    return status == ACHAR_OK ? read_pickle(reader, pickle, file, err) : status;
}
