/* Implements the reading functions of achar.h. */
#include <inttypes.h>
#include <stdatomic.h>

#include "api/archive.h"
#include "api/dtype_id.h"
#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "formats/open.h"
#include "read/verify.h"
#include "tensor/numbers.h"

/* Where the first version of achar_tensor_info ends. */
#define FIRST_INFO_SIZE (offsetof(achar_tensor_info, flags) + sizeof(uint32_t))

static size_t file_count(const achar_reader *reader)
{
    return reader->shard_count + 1;
}

static achar_status start_opening(achar_archive **archive, achar_error *err)
{
    *archive = achar_alloc_array(1, sizeof **archive);
    return *archive ? ACHAR_OK : achar_fail_memory(err);
}

/* A name as it was saved comes first, so that "a%2Fb" is not taken for the escaped "a/b". */
static achar_status look_up(const achar_reader *reader, const char *name, size_t *index,
                            achar_error *err)
{
    achar_buffer escaped = {0};
    *index = ACHAR_NONE;
    if (reader->format->escapes_names) {
        achar_put_escaped(&escaped, achar_text_over(name), true);
        if (achar_buffer_text(&escaped))
            *index = achar_reader_find(reader, (const char *)escaped.data, escaped.size);
    }
    if (*index == ACHAR_NONE)
        *index = achar_reader_find(reader, name, strlen(name));
    achar_status status = escaped.failed ? achar_fail_memory(err) : ACHAR_OK;
    achar_buffer_free(&escaped);
    return status;
}

static achar_status list_names(achar_archive *archive, achar_error *err)
{
    const achar_reader *reader = archive->reader;
    achar_name_list *list = &archive->name_list;
    achar_status status = achar_name_list_read(list, reader, err);
    archive->names = achar_arena_array(&list->arena, list->count, sizeof *archive->names);
    archive->first_rows =
        achar_arena_array(&list->arena, reader->table.entry_count, sizeof *archive->first_rows);
    if (!archive->names || !archive->first_rows)
        return achar_fail_memory(err);
    for (size_t i = list->count; status == ACHAR_OK && i--;) {
        const achar_row *row = &list->rows[i];
        size_t index = (size_t)(row->entry - reader->table.entries), found = index;
        if (row->key != row->name)
            status = look_up(reader, row->name, &found, err);
        /* An escaped name that would find another tensor is not given out. */
        archive->names[i] = found == index ? row->name : row->key;
        archive->first_rows[index] = i;
    }
    return status;
}

static achar_status finish_opening(achar_archive **archive, achar_status status, achar_error *err)
{
    if (status == ACHAR_OK) {
        achar_archive *made = *archive;
        achar_arena *arena = &made->reader->table.arena;
        achar_text metadata = made->reader->metadata;
        made->metadata =
            metadata.data ? achar_arena_text(arena, metadata.data, metadata.size) : "{}";
        made->mappings = achar_arena_array(arena, file_count(made->reader), sizeof *made->mappings);
        status = made->metadata && made->mappings ? list_names(made, err) : achar_fail_memory(err);
    }
    if (status != ACHAR_OK) {
        achar_archive_close(*archive);
        *archive = NULL;
    }
    return status;
}

achar_status achar_archive_open(achar_archive **archive, const char *path, achar_error *err)
{
    achar_status status = start_opening(archive, err);
    if (status == ACHAR_OK)
        status = achar_reader_open_path(&(*archive)->reader, path, err);
    return finish_opening(archive, status, err);
}

achar_status achar_archive_open_memory(achar_archive **archive, const void *data, size_t size,
                                       achar_error *err)
{
    achar_status status = start_opening(archive, err);
    if (status == ACHAR_OK)
        status = achar_reader_open_memory(&(*archive)->reader, data, size, err);
    return finish_opening(archive, status, err);
}

static achar_status call_back(void *context, uint64_t offset, void *dst, size_t size,
                              achar_error *err)
{
    const achar_archive *archive = context;
    int cause = archive->read(archive->context, offset, dst, size);
    return cause ? achar_fail_system(err, cause, "the read callback failed") : ACHAR_OK;
}

achar_status achar_archive_open_callback(achar_archive **archive, achar_read_callback read,
                                         void *context, uint64_t size, achar_error *err)
{
    achar_status status = start_opening(archive, err);
    if (status == ACHAR_OK) {
        (*archive)->read = read;
        (*archive)->context = context;
        achar_source source = {.read = call_back, .context = *archive};
        status = achar_reader_open_callback(&(*archive)->reader, source, size, err);
    }
    return finish_opening(archive, status, err);
}

static void drop_mapping(achar_mapping *mapping)
{
    if (mapping)
        achar_mapping_free(mapping);
    achar_free(mapping);
}

void achar_archive_close(achar_archive *archive)
{
    if (!archive)
        return;
    for (size_t i = 0; archive->mappings && i < file_count(archive->reader); i++)
        drop_mapping(archive->mappings[i]);
    if (archive->object)
        achar_saved_object_free(archive->object);
    achar_free(archive->object);
    achar_name_list_free(&archive->name_list);
    achar_reader_close(archive->reader);
    achar_free(archive);
}

void achar_archive_set_progress(achar_archive *archive, achar_progress_callback progress,
                                void *context)
{
    archive->listener = (achar_listener){.callback = progress, .context = context};
}

const char *achar_archive_format(const achar_archive *archive)
{
    return archive->reader->format->name;
}

const char *achar_archive_metadata(const achar_archive *archive)
{
    return archive->metadata;
}

size_t achar_archive_count(const achar_archive *archive)
{
    return archive->reader->table.entry_count;
}

achar_status achar_archive_find(const achar_archive *archive, const char *name, size_t *index,
                                achar_error *err)
{
    achar_status status = look_up(archive->reader, name, index, err);
    if (status == ACHAR_OK && *index == ACHAR_NONE)
        return achar_fail(err, ACHAR_E_RANGE, ACHAR_NO_OFFSET, "the file has no tensor '%s'", name);
    return status;
}

static achar_status get_entry(const achar_archive *archive, size_t index, const achar_entry **entry,
                              achar_error *err)
{
    const achar_table *table = &archive->reader->table;
    if (index >= table->entry_count)
        return achar_fail(err, ACHAR_E_RANGE, ACHAR_NO_OFFSET,
                          "the file has %zu tensors, so none is number %zu", table->entry_count,
                          index);
    *entry = &table->entries[index];
    return ACHAR_OK;
}

static uint32_t flags_of(const achar_reader *reader, const achar_entry *entry)
{
    const achar_view *view = &entry->view;
    uint32_t flags = view->dtype->big_endian ? ACHAR_TENSOR_BIG_ENDIAN : 0;
    if (achar_entry_is_absent(entry))
        return flags | ACHAR_TENSOR_ABSENT;
    if (view->dtype->type == ACHAR_OBJECT)
        return flags | ACHAR_TENSOR_OBJECTS;
    bool mappable = achar_member_is_mappable(reader, entry->member) &&
                    achar_view_is_dense(view, false) && !achar_view_is_lazy(view);
    return flags | (mappable ? ACHAR_TENSOR_MAPPABLE : 0);
}

achar_status achar_tensor_describe(const achar_archive *archive, size_t index,
                                   achar_tensor_info *info, achar_error *err)
{
    if (info->struct_size < FIRST_INFO_SIZE)
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "struct_size has to be set to sizeof(achar_tensor_info)");
    const achar_entry *entry;
    achar_status status = get_entry(archive, index, &entry, err);
    if (status != ACHAR_OK)
        return status;
    const achar_view *view = &entry->view;
    size_t first_row = archive->first_rows[index];
    const achar_row *row = &archive->name_list.rows[first_row];
    achar_tensor_info known = {
        .struct_size = info->struct_size,
        .name = archive->names[first_row],
        .aliases = &archive->names[first_row + 1],
        .alias_count = entry->alias_count,
        .dtype = view->dtype->name,
        .descr = view->dtype->descr,
        .device = entry->traits.device ? entry->traits.device : "cpu",
        .shape = view->shape,
        .ndim = view->ndim,
        .item_size = view->dtype->size,
        .nbytes = achar_view_nbytes(view),
        .flags = flags_of(archive->reader, entry) | (row->tied_to ? ACHAR_TENSOR_TIED : 0),
        .key = row->key,
        .tied_to =
            row->tied_to ? (size_t)(row->tied_to->entry - archive->reader->table.entries) : index,
        .dtype_id = achar_dtype_id_of(view->dtype),
    };
    /* A caller built against a later header gets zeros in the fields added since. */
    memset(info, 0, known.struct_size);
    memcpy(info, &known, achar_min(known.struct_size, sizeof known));
    return ACHAR_OK;
}

achar_status achar_tensor_read(const achar_archive *archive, size_t index, uint64_t offset,
                               void *dst, size_t size, achar_error *err)
{
    const achar_entry *entry;
    achar_status status = get_entry(archive, index, &entry, err);
    if (status != ACHAR_OK)
        return status;
    achar_listener listener = archive->listener;
    achar_progress *progress = achar_listener_start(&listener);
    achar_progress_restart(progress, size);
    status = achar_progress_report(progress, err);
    return status == ACHAR_OK
               ? achar_read_values(archive->reader, entry, offset, dst, size, progress, err)
               : status;
}

/* `src` may lie at the end of `dst`, since no float overtakes the element that it comes from. */
static void convert_to_floats(const achar_dtype *dtype, const unsigned char *src, float *dst,
                              size_t count)
{
    if (achar_dtype_is_integral(dtype)) {
        for (size_t i = 0; i < count; i++) {
            achar_integer value = achar_to_integer(dtype, src + i * dtype->size);
            dst[i] = value.negative ? -(float)value.magnitude : (float)value.magnitude;
        }
    } else if (dtype->type != ACHAR_FLOAT32) {
        achar_cast(dtype, src, achar_dtype_of(ACHAR_FLOAT32), dst, count);
    }
}

/* Elements that fit in `dst` are read there at once, which lets threads read and check a tensor in
 * one pass. Wider ones go through a buffer. */
static achar_status read_floats(const achar_reader *reader, achar_entry entry, uint64_t first,
                                float *dst, size_t count, achar_progress *progress,
                                achar_error *err)
{
    achar_view_make_little_endian(&entry.view);
    size_t width = entry.view.dtype->size;
    bool fits = width <= sizeof *dst;
    size_t most = fits ? count : achar_min(count, achar_view_piece_size(&entry.view) / width);
    unsigned char *raw =
        fits ? (unsigned char *)(dst + count) - count * width : achar_alloc(most * width);
    if (!raw)
        return achar_fail_memory(err);
    achar_status status = ACHAR_OK;
    for (size_t done = 0; done < count && status == ACHAR_OK; done += most) {
        size_t step = achar_min(most, count - done);
        status = achar_read_values(reader, &entry, (first + done) * width, raw, step * width,
                                   progress, err);
        if (status == ACHAR_OK)
            convert_to_floats(entry.view.dtype, raw, dst + done, step);
    }
    if (!fits)
        achar_free(raw);
    return status;
}

achar_status achar_tensor_read_float32(const achar_archive *archive, size_t index, uint64_t first,
                                       float *dst, size_t count, achar_error *err)
{
    const achar_entry *entry;
    achar_status status = get_entry(archive, index, &entry, err);
    if (status != ACHAR_OK)
        return status;
    const achar_dtype *dtype = entry->view.dtype;
    if (achar_numbers_per_element(dtype) != 1)
        return achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                          "tensor '%s' is %s, which does not convert to float32", entry->name,
                          dtype->name);
    uint64_t elements = achar_view_elements(&entry->view);
    if (!achar_within(first, count, elements))
        return achar_fail(err, ACHAR_E_RANGE, ACHAR_NO_OFFSET,
                          "tensor '%s' has %" PRIu64 " elements, so not %zu from element %" PRIu64,
                          entry->name, elements, count, first);
    achar_listener listener = archive->listener;
    achar_progress *progress = achar_listener_start(&listener);
    achar_progress_restart(progress, count * dtype->size);
    status = achar_progress_report(progress, err);
    return status == ACHAR_OK && count
               ? read_floats(archive->reader, *entry, first, dst, count, progress, err)
               : status;
}

static achar_status map_file(const achar_archive *archive, const achar_member *member,
                             achar_mapping **mapping, achar_error *err)
{
    _Atomic(achar_mapping *) *slot = &archive->mappings[member->file];
    if ((*mapping = *slot))
        return ACHAR_OK;
    achar_mapping *made = achar_alloc_array(1, sizeof *made);
    if (!made)
        return achar_fail_memory(err);
    achar_status status = achar_input_map(achar_reader_input(archive->reader, member), made, err);
    if (status == ACHAR_OK && atomic_compare_exchange_strong(slot, mapping, made))
        *mapping = made;
    else
        drop_mapping(made);
    return status;
}

achar_status achar_tensor_map(const achar_archive *archive, size_t index, const void **data,
                              achar_error *err)
{
    const achar_reader *reader = archive->reader;
    const achar_entry *entry;
    achar_status status = get_entry(archive, index, &entry, err);
    if (status != ACHAR_OK)
        return status;
    if (!(flags_of(reader, entry) & ACHAR_TENSOR_MAPPABLE))
        return achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                          "tensor '%s' does not lie in a file uncompressed and in C order",
                          entry->name);
    uint64_t offset;
    achar_mapping *mapping = NULL;
    status = achar_member_locate(reader, entry->member, &offset, err);
    if (status == ACHAR_OK)
        status = map_file(archive, &reader->table.members[entry->member], &mapping, err);
    if (status == ACHAR_OK)
        *data = mapping->data + offset + (achar_view_nbytes(&entry->view) ? entry->offset : 0);
    return status;
}

achar_status achar_archive_verify(const achar_archive *archive, achar_fault_callback report,
                                  void *context, achar_error *err)
{
    achar_verdict verdict;
    achar_listener listener = archive->listener;
    achar_status status =
        achar_reader_verify(archive->reader, &verdict, achar_listener_start(&listener), err);
    for (size_t i = 0; status == ACHAR_OK && report && i < verdict.finding_count; i++)
        report(context, verdict.findings[i].tensor, verdict.findings[i].message);
    if (status == ACHAR_OK && verdict.finding_count)
        status = achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET, "%s (faults in all: %zu)",
                            verdict.findings[0].message, verdict.finding_count);
    achar_verdict_free(&verdict);
    return status;
}

int achar_archive_has_checksums(const achar_archive *archive)
{
    return achar_reader_has_checksums(archive->reader);
}
