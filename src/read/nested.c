#include "read/nested.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/error_context.h"
#include "base/memory.h"
#include "tensor/names.h"

static achar_status read_place(void *context, uint64_t address, void *dst, size_t size,
                               achar_error *err)
{
    const achar_nested *nested = context;
    return achar_input_read(achar_reader_input(nested->outer, &nested->place),
                            nested->place.offset + address, dst, size, err);
}

achar_status achar_nested_open(achar_nested *nested, achar_error *err)
{
    achar_input input;
    achar_source source = {.read = read_place, .context = nested};
    achar_status status = achar_input_open_callback(&input, source, nested->place.size, err);
    if (status == ACHAR_OK)
        status = nested->outer->open_nested(&nested->reader, input, err);
    if (!err || !achar_is_file_fault(status))
        return status;
    err->offset = nested->place.assembled ? ACHAR_NO_OFFSET : nested->place.offset;
    /* Repair does not look inside a nested file. */
    return achar_error_past_repair(status, err);
}

/* Returns the index of the copy, or ACHAR_NONE when memory runs out. */
static size_t copy_member(const achar_nested *nested, size_t index)
{
    achar_table *table = &nested->outer->table;
    achar_member member = nested->reader->table.members[index];
    if (member.name &&
        !(member.name = achar_arena_text(&table->arena, member.name, strlen(member.name))))
        return ACHAR_NONE;
    if (member.bytes) {
        if (!(member.bytes = achar_arena_copy(&table->arena, member.bytes, member.size)))
            return ACHAR_NONE;
    } else {
        member.file = nested->place.file;
        member.assembled = nested->place.assembled;
        member.header_offset += nested->place.offset;
        member.end += nested->place.offset;
        if (member.offset != ACHAR_NO_OFFSET)
            member.offset += nested->place.offset;
    }
    achar_member *row = achar_table_add_member(table);
    if (!row)
        return ACHAR_NONE;
    *row = member;
    return table->member_count - 1;
}

/* `member` is the index of its member's copy. */
static achar_status copy_entry(achar_arena *arena, const achar_entry *entry, size_t member,
                               achar_entry *copy, achar_error *err)
{
    *copy = (achar_entry){
        .view = entry->view, .member = member, .offset = entry->offset, .traits = entry->traits};
    achar_view *view = &copy->view;
    const char *device = entry->traits.device, *descr = view->dtype->descr;
    view->shape = achar_arena_copy(arena, view->shape, view->ndim * sizeof *view->shape);
    view->strides = achar_arena_copy(arena, view->strides, view->ndim * sizeof *view->strides);
    if (member == ACHAR_NONE || !view->shape || !view->strides ||
        (device && !(copy->traits.device = achar_arena_text(arena, device, strlen(device)))))
        return achar_fail_memory(err);
    return achar_dtype_is_static(view->dtype)
               ? ACHAR_OK
               : achar_dtype_from_descr(&view->dtype, arena, descr, strlen(descr), NULL, err);
}

achar_status achar_nested_copy_entry(const achar_nested *nested, const achar_entry *entry,
                                     achar_entry *copy, achar_error *err)
{
    return copy_entry(&nested->outer->table.arena, entry, copy_member(nested, entry->member), copy,
                      err);
}

achar_status achar_reader_attach(achar_reader *reader, const char *name, size_t member,
                                 achar_error *err)
{
    size_t count = reader->attachment_count;
    achar_named_member *rows = (achar_named_member *)reader->attachments;
    /* The array is full whenever its count is 0 or a power of two. */
    if (!(count & (count - 1))) {
        if (!(rows = achar_arena_array(&reader->table.arena, count ? count * 2 : 1, sizeof *rows)))
            return achar_fail_memory(err);
        if (count)
            memcpy(rows, reader->attachments, count * sizeof *rows);
    }
    rows[reader->attachment_count++] = (achar_named_member){name, member};
    reader->attachments = rows;
    return ACHAR_OK;
}

/* `copies` has the index of each member's copy plus 1, or 0. */
static achar_status adopt_entry(const achar_nested *nested, const achar_entry *entry,
                                const char *prefix, size_t *copies, achar_error *err)
{
    achar_table *table = &nested->outer->table;
    if (!copies[entry->member])
        copies[entry->member] = copy_member(nested, entry->member) + 1;
    achar_entry *copy = achar_table_add_entry(table);
    const char **names = achar_arena_array(&table->arena, entry->alias_count + 1, sizeof *names);
    if (!copy || !names)
        return achar_fail_memory(err);
    bool is_root =
        *prefix && nested->reader->entry_names.count == 1 && !strcmp(entry->name, "arr_0");
    for (size_t i = 0; i <= entry->alias_count; i++) {
        const char *name = i ? entry->aliases[i - 1] : entry->name;
        if (!(names[i] = achar_join_names(prefix, is_root ? "" : name, &table->arena)))
            return achar_fail_memory(err);
    }
    achar_status status = copy_entry(&table->arena, entry, copies[entry->member] - 1, copy, err);
    copy->name = names[0];
    copy->aliases = names + 1;
    copy->alias_count = entry->alias_count;
    return status;
}

static achar_status adopt_contents(const achar_nested *nested, const char *prefix, achar_error *err)
{
    const achar_table *own = &nested->reader->table;
    size_t pickle = copy_member(nested, nested->reader->pickle);
    size_t *copies = achar_alloc_array(own->member_count, sizeof *copies);
    achar_status status = copies && pickle != ACHAR_NONE
                              ? achar_reader_attach(nested->outer, prefix, pickle, err)
                              : achar_fail_memory(err);
    for (size_t i = 0; status == ACHAR_OK && i < own->entry_count; i++)
        status = adopt_entry(nested, &own->entries[i], prefix, copies, err);
    achar_free(copies);
    return status;
}

achar_status achar_adopt_range(achar_reader *reader, achar_member place, const char *prefix,
                               achar_error *err)
{
    achar_nested nested = {.outer = reader, .place = place};
    achar_status status = achar_nested_open(&nested, err);
    if (status == ACHAR_OK)
        status = adopt_contents(&nested, prefix, err);
    achar_reader_close(nested.reader);
    return status;
}

static achar_status unpack(achar_reader *reader, size_t member, achar_member *place,
                           achar_error *err)
{
    achar_text bytes;
    achar_status status = achar_reader_keep_member(reader, member, &bytes, err);
    if (status != ACHAR_OK)
        return status;
    achar_input input = achar_input_over(bytes.data, bytes.size);
    place->assembled = achar_arena_copy(&reader->table.arena, &input, sizeof input);
    return place->assembled ? ACHAR_OK : achar_fail_memory(err);
}

/* A stored ZIP is read where it lies. torch's older format has no checksums of its own, so like a
 * compressed file it is read now, which checks the member's. */
static achar_status locate(achar_reader *reader, size_t member, achar_member *place,
                           achar_error *err)
{
    const achar_member *row = &reader->table.members[member];
    achar_zip_local local = {0};
    achar_status status = achar_zip_locate(&reader->input, row, &local, err);
    uint64_t offset = local.member.offset;
    achar_buffer_free(&local.room);
    char magic[4] = {0};
    if (status == ACHAR_OK && row->method == ACHAR_STORED)
        status = achar_input_read(&reader->input, offset, magic, achar_min(row->size, sizeof magic),
                                  err);
    if (status != ACHAR_OK)
        return status;
    *place = (achar_member){.size = row->size};
    if (memcmp(magic, ACHAR_ZIP_LOCAL_MAGIC, sizeof magic) != 0)
        return unpack(reader, member, place, err);
    place->offset = offset;
    return ACHAR_OK;
}

achar_status achar_adopt_member(achar_reader *reader, size_t member, const char *prefix,
                                achar_error *err)
{
    achar_member place;
    achar_status status = locate(reader, member, &place, err);
    if (status != ACHAR_OK)
        return status;
    status = achar_adopt_range(reader, place, prefix, err);
    return achar_error_in(status, "member", reader->table.members[member].name, err);
}
