/* Reads the format of torch before 1.6. It has five pickles in a row: a magic number, a version,
 * system information, the object, and the list of storage keys. Each storage follows, as an 8-byte
 * element count and the data. */
#include "base/checked.h"
#include "base/cursor.h"
#include "base/memory.h"
#include "formats/torch/write.h"
#include "read/torch/file.h"
#include "read/torch/pickle.h"
#include "syntax/pickle/opcodes.h"

enum {
    PREAMBLE_PICKLES = 3,
    FIRST_WINDOW = 4096,
    COUNT_SIZE = 8,
    TAR_TYPE_AT = 156,
    TAR_MAGIC_AT = 257,
    TAR_BLOCK = 512,
};

/* Detects torch's first format, a tar file that may begin with an extended header. */
static bool is_oldest_format(const achar_reader *reader)
{
    static const char *const records[] = {"sys_info", "pickle", "tensors", "storages"};
    char name[16];
    if (memcmp(reader->head + TAR_MAGIC_AT, "ustar", strlen("ustar")) != 0 ||
        achar_input_read(&reader->input, reader->head[TAR_TYPE_AT] == 'x' ? 2 * TAR_BLOCK : 0, name,
                         sizeof name, NULL) != ACHAR_OK)
        return false;
    for (size_t i = 0; i < ACHAR_COUNT(records); i++)
        if (memcmp(name, records[i], strlen(records[i]) + 1) == 0)
            return true;
    return false;
}

static bool has_magic_number(const achar_reader *reader)
{
    static const char binary[] = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    achar_op_reader ops = achar_op_reader_over(reader->head, sizeof reader->head);
    achar_op op = {0};
    do {
        if (achar_op_next(&ops, &op, NULL) != ACHAR_OK)
            return false;
    } while (op.code == ACHAR_OP_PROTO || op.code == ACHAR_OP_FRAME);
    achar_text magic = {(const char *)op.data, op.size};
    return (op.code == ACHAR_OP_LONG1 && achar_text_is(magic, binary)) ||
           (op.code == ACHAR_OP_LONG && achar_text_is(magic, "119547037146038801333356L"));
}

static bool probe(const achar_reader *reader)
{
    return has_magic_number(reader) || is_oldest_format(reader);
}

/* A pickle has no length field, so this doubles the bytes read until it finds STOP. */
static achar_status fetch_pickle(const achar_input *input, uint64_t offset, unsigned char **bytes,
                                 size_t *size, achar_error *err)
{
    uint64_t left = input->size - offset;
    size_t held = 0, decoded = 0;
    for (;;) {
        size_t wanted = achar_min(achar_max((uint64_t)held * 2, FIRST_WINDOW), left);
        unsigned char *window = achar_realloc(*bytes, wanted);
        if (!window)
            return achar_fail_memory(err);
        *bytes = window;
        achar_status status =
            achar_input_read(input, offset + held, window + held, wanted - held, err);
        if (status != ACHAR_OK)
            return status;
        held = wanted;

        achar_op_reader ops = achar_op_reader_over(window, held);
        achar_op op;
        for (ops.at += decoded; achar_op_finish(&ops, achar_op_begin(&ops), &op);) {
            if (op.code == ACHAR_OP_STOP) {
                *size = achar_op_consumed(&ops);
                return ACHAR_OK;
            }
        }
        decoded = achar_op_offset(&ops);
        if (held == left || (decoded < held && !achar_op_name(window[decoded])))
            return achar_op_explain(ops, err);
    }
}

/* Reads the pickle at `*offset` and steps over it. The caller frees `*bytes` in any case. */
static achar_status next_pickle(const achar_reader *reader, uint64_t *offset, unsigned char **bytes,
                                achar_pickle *pickle, achar_error *err)
{
    size_t size = 0;
    achar_status status = fetch_pickle(&reader->input, *offset, bytes, &size, err);
    if (status == ACHAR_OK)
        status = achar_pickle_read(pickle, *bytes, size, err);
    if (status == ACHAR_E_CORRUPT && err && err->offset != ACHAR_NO_OFFSET)
        err->offset += *offset;
    *offset += size;
    return status;
}

static achar_status skip_preamble(const achar_reader *reader, uint64_t *offset, achar_error *err)
{
    achar_status status = ACHAR_OK;
    for (int i = 0; i < PREAMBLE_PICKLES && status == ACHAR_OK; i++) {
        unsigned char *bytes = NULL;
        achar_pickle pickle = {0};
        status = next_pickle(reader, offset, &bytes, &pickle, err);
        achar_pickle_free(&pickle);
        achar_free(bytes);
    }
    return status;
}

/* Maps each key to its first persistent id, since only the ids give element sizes. */
static bool index_ids(const achar_pickle *pickle, achar_map *ids)
{
    for (size_t i = 0; i < pickle->persistents.count; i++) {
        achar_torch_storage storage;
        if (!achar_as_torch_storage(pickle->persistents.at[i], &storage))
            continue;
        size_t *place = achar_map_place(ids, storage.key.data, storage.key.size);
        if (!place)
            return false;
        if (*place == ACHAR_NONE)
            *place = i;
    }
    return true;
}

static achar_status add_storage(achar_reader *reader, const achar_torch_storage *storage,
                                uint64_t *offset, achar_error *err)
{
    int key_size = (int)achar_min(storage->key.size, 64);
    uint64_t start = *offset + COUNT_SIZE;
    if (!achar_within(start, storage->size, reader->input.size))
        return achar_fail(err, ACHAR_E_CORRUPT, *offset,
                          "the file is cut off: it ends at byte %ju, but storage '%.*s' has %ju "
                          "bytes from byte %ju",
                          (uintmax_t)reader->input.size, key_size, storage->key.data,
                          (uintmax_t)storage->size, (uintmax_t)start);
    unsigned char count[COUNT_SIZE];
    achar_status status = achar_input_read(&reader->input, *offset, count, sizeof count, err);
    if (status != ACHAR_OK)
        return status;
    if (achar_load_le(count, sizeof count) != storage->size / storage->dtype->size)
        return achar_fail(err, ACHAR_E_CORRUPT, *offset,
                          "storage '%.*s' has %ju elements, but the pickle says %ju", key_size,
                          storage->key.data, (uintmax_t)achar_load_le(count, sizeof count),
                          (uintmax_t)(storage->size / storage->dtype->size));

    achar_torch_file *file = reader->state;
    achar_member *member = achar_table_add_member(&reader->table);
    size_t *place = achar_map_place(&file->storages, storage->key.data, storage->key.size);
    if (!member || !place)
        return achar_fail_memory(err);
    *member = (achar_member){.offset = start, .stored_size = storage->size, .size = storage->size};
    *place = reader->table.member_count - 1;
    *offset = start + storage->size;
    return ACHAR_OK;
}

static achar_status add_storages(achar_reader *reader, const achar_pickle *object, uint64_t offset,
                                 achar_error *err)
{
    unsigned char *bytes = NULL;
    achar_pickle keys = {0};
    achar_map ids = {0};
    achar_status status = index_ids(object, &ids) ? next_pickle(reader, &offset, &bytes, &keys, err)
                                                  : achar_fail_memory(err);
    const achar_value *key;
    for (size_t i = 0; status == ACHAR_OK && (key = achar_value_item(keys.root, i)); i++) {
        size_t id = achar_value_is_text(key) ? achar_map_get(&ids, key->text.data, key->text.size)
                                             : ACHAR_NONE;
        achar_torch_storage storage;
        if (id != ACHAR_NONE && achar_as_torch_storage(object->persistents.at[id], &storage))
            status = add_storage(reader, &storage, &offset, err);
        else
            status = achar_fail(err, ACHAR_E_CORRUPT, offset,
                                "storage %zu in the list of keys is not one that the pickle "
                                "describes",
                                i);
    }
    if (status == ACHAR_OK)
        reader->trailing = reader->input.size - offset;
    achar_map_free(&ids);
    achar_pickle_free(&keys);
    achar_free(bytes);
    /* The storages before the damage are still good. */
    return reader->salvaging && status == ACHAR_E_CORRUPT ? ACHAR_OK : status;
}

static achar_status read_index(achar_reader *reader, achar_error *err)
{
    if (!has_magic_number(reader))
        return achar_fail(err, ACHAR_E_FORMAT, 0,
                          "not a checkpoint that achar reads: the file is in the tar format of the "
                          "first releases of torch (load it with torch.load and save it again)");
    achar_torch_file *file = achar_torch_attach(reader);
    if (!file)
        return achar_fail_memory(err);
    uint64_t offset = 0;
    achar_status status = skip_preamble(reader, &offset, err);
    if (status == ACHAR_OK)
        status = next_pickle(reader, &offset, &file->pickle_bytes, &file->pickle, err);
    if (status != ACHAR_OK)
        return status;

    reader->pickle = reader->table.member_count;
    achar_member *member = achar_table_add_member(&reader->table);
    if (!member)
        return achar_fail_memory(err);
    size_t size = file->pickle.size;
    *member = (achar_member){.bytes = file->pickle_bytes, .stored_size = size, .size = size};
    status = add_storages(reader, &file->pickle, offset, err);
    return status == ACHAR_OK ? achar_torch_list_tensors(reader, err) : status;
}

const achar_format achar_torch_legacy_format = {
    .name = "torch-legacy",
    .pickle_kind = ACHAR_PICKLE_OF_STORAGES,
    .nests = true,
    .target = &achar_torch_target,
    .probe = probe,
    .read_index = read_index,
};
