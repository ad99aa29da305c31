/* Implements the reading functions of achar.h. */
#include <stdatomic.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "formats/open.h"
#include "read/verify.h"

/* Where the first version of achar_tensor_info ends. */
#define FIRST_INFO_SIZE (offsetof(achar_tensor_info, flags) + sizeof(uint32_t))

struct achar_archive {
    achar_reader *reader;
    const char *metadata;
    _Atomic(achar_mapping *) *mappings; /* one for each file, created on first use */
    achar_read_callback read;
    void *context;
};

static size_t file_count(const achar_reader *reader)
{
    return reader->shard_count + 1;
}

static achar_status start_opening(achar_archive **archive, achar_error *err)
{
    *archive = achar_alloc_array(1, sizeof **archive);
    return *archive ? ACHAR_OK : achar_fail_memory(err);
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
        if (made->metadata && made->mappings)
            return ACHAR_OK;
        status = achar_fail_memory(err);
    }
    achar_archive_close(*archive);
    *archive = NULL;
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
    achar_reader_close(archive->reader);
    achar_free(archive);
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
    *index = achar_reader_find(archive->reader, name, strlen(name));
    if (*index == ACHAR_NONE)
        return achar_fail(err, ACHAR_E_RANGE, ACHAR_NO_OFFSET, "the file has no tensor '%s'", name);
    return ACHAR_OK;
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
    achar_tensor_info known = {
        .struct_size = info->struct_size,
        .name = entry->name,
        .aliases = entry->aliases,
        .alias_count = entry->alias_count,
        .dtype = view->dtype->name,
        .descr = view->dtype->descr,
        .device = entry->traits.device ? entry->traits.device : "cpu",
        .shape = view->shape,
        .ndim = view->ndim,
        .item_size = view->dtype->size,
        .nbytes = achar_view_nbytes(view),
        .flags = flags_of(archive->reader, entry),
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
    return achar_read_values(archive->reader, entry, offset, dst, size, NULL, err);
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
    achar_status status = achar_reader_verify(archive->reader, &verdict, NULL, err);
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
