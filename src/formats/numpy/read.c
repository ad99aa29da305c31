/* Reads NumPy's files. An .npy is a magic number, a text header with the dtype, order and shape,
 * and then the data. An .npz is a ZIP with one .npy member for each array, stored or deflated. */
#include "syntax/npy/read.h"
#include "base/checked.h"
#include "base/error.h"
#include "base/error_context.h"
#include "read/reader.h"
#include "syntax/npz.h"

static achar_status add_array(achar_table *table, const char *name, size_t member,
                              const achar_npy_header *header, achar_error *err)
{
    achar_entry *entry = achar_table_add_entry(table);
    const uint64_t *shape =
        achar_arena_copy(&table->arena, header->shape, header->ndim * sizeof *shape);
    if (!entry || !shape || !name)
        return achar_fail_memory(err);
    entry->name = name;
    entry->member = member;
    entry->view = (achar_view){.dtype = header->dtype, .ndim = header->ndim, .shape = shape};
    return achar_entry_make_dense(entry, &table->arena, header->fortran, NULL, err);
}

static achar_status read_header(achar_reader *reader, achar_stream *stream, achar_member *member,
                                achar_npy_header *header, achar_error *err)
{
    achar_status status = achar_stream_open(stream, &reader->input, member, err);
    if (status == ACHAR_OK)
        status = achar_npy_read_header(stream, header, &reader->table.arena, err);
    if (status == ACHAR_OK)
        member->data_offset = stream->position;
    return status;
}

static bool npy_probe(const achar_reader *reader)
{
    return memcmp(reader->head, ACHAR_NPY_MAGIC, ACHAR_NPY_MAGIC_SIZE) == 0;
}

static achar_status npy_read_index(achar_reader *reader, achar_error *err)
{
    achar_member *member = achar_table_add_member(&reader->table);
    if (!member)
        return achar_fail_memory(err);
    member->name = "arr_0";
    member->size = member->stored_size = reader->input.size;
    achar_stream stream = {0};
    achar_npy_header header;
    achar_status status = read_header(reader, &stream, member, &header, err);
    achar_stream_free(&stream);
    if (status == ACHAR_OK)
        status = add_array(&reader->table, member->name, 0, &header, err);
    if (status != ACHAR_OK)
        return status;
    if (header.dtype->type == ACHAR_OBJECT) /* its data is a pickle of unknown length */
        return ACHAR_OK;
    /* Like numpy.load, ignore whatever follows the array. */
    uint64_t size = member->data_offset + achar_view_nbytes(&reader->table.entries[0].view);
    member->size = member->stored_size = achar_min(size, member->size);
    reader->trailing = reader->input.size - member->size;
    return ACHAR_OK;
}

static bool npz_probe(const achar_reader *reader)
{
    for (size_t i = 0; i < reader->table.member_count; i++)
        if (achar_ends_with(reader->table.members[i].name, ACHAR_MEMBER_SUFFIX))
            return true;
    return reader->is_zip && reader->table.member_count == 0;
}

/* Returns the member's key in numpy.load: its name without ".npy", unless that name is taken. */
static const char *key_of(achar_reader *reader, const char *name)
{
    if (!achar_ends_with(name, ACHAR_MEMBER_SUFFIX))
        return name;
    size_t length = strlen(name) - strlen(ACHAR_MEMBER_SUFFIX);
    if (achar_reader_find_member(reader, name, length) != ACHAR_NONE)
        return name;
    return achar_arena_text(&reader->table.arena, name, length);
}

/* Excludes folders, and members that a later one with the same name hides. */
static bool is_listed(const achar_reader *reader, size_t index)
{
    const char *name = reader->table.members[index].name;
    return !achar_ends_with(name, "/") &&
           achar_reader_find_member(reader, name, strlen(name)) == index;
}

static achar_status check_member(const achar_reader *reader, size_t index, achar_error *err)
{
    return achar_read_members(reader, &(achar_request){.member = index}, 1, NULL, err);
}

static achar_status add_member(achar_reader *reader, achar_stream *stream, size_t index,
                               achar_error *err)
{
    achar_member *member = &reader->table.members[index];
    achar_npy_header header;
    achar_status status = read_header(reader, stream, member, &header, err);
    if (status == ACHAR_E_FORMAT) {
        /* numpy.load returns a non-NPY member as bytes. If it is named *.npy it may be damaged, so
         * check its CRC. */
        header = (achar_npy_header){
            .dtype = achar_dtype_of(ACHAR_UINT8), .shape = {member->size}, .ndim = 1};
        status = achar_ends_with(member->name, ACHAR_MEMBER_SUFFIX)
                     ? check_member(reader, index, err)
                     : ACHAR_OK;
    }
    if (status == ACHAR_OK)
        status = add_array(&reader->table, key_of(reader, member->name), index, &header, err);
    if (status != ACHAR_OK)
        return status;
    /* Nothing reads an empty array, so check the CRC here in case damage zeroed its shape. */
    const achar_view *view = &reader->table.entries[reader->table.entry_count - 1].view;
    bool is_suspect = !achar_view_nbytes(view) && achar_member_data_size(member);
    return is_suspect ? check_member(reader, index, err) : ACHAR_OK;
}

static achar_status npz_read_index(achar_reader *reader, achar_error *err)
{
    achar_stream stream = {0};
    achar_status status = ACHAR_OK;
    for (size_t i = 0; status == ACHAR_OK && i < reader->table.member_count; i++) {
        size_t entry_count = reader->table.entry_count;
        if (is_listed(reader, i))
            status = add_member(reader, &stream, i, err);
        if (reader->salvaging && achar_is_file_fault(status)) {
            reader->table.entry_count = entry_count;
            status = achar_reader_note_loss(reader, reader->table.members[i].name, err,
                                            "its NPY header cannot be read");
        }
    }
    achar_stream_free(&stream);
    return status;
}

const achar_format achar_npy_format = {
    .name = "npy",
    .is_single_array = true,
    .probe = npy_probe,
    .read_index = npy_read_index,
};

const achar_format achar_npz_format = {
    .name = "npz",
    .is_plain_npz = true,
    .probe = npz_probe,
    .read_index = npz_read_index,
};
