/* Keeps the bytes of a torch file's storages that no tensor covers out of the output. */
#include <stdlib.h>

#include "base/checked.h"
#include "ops/convert/rewrite.h"
#include "read/torch/file.h"
#include "read/torch/pickle.h"
#include "tensor/coverage.h"

/* The part of a storage that one persistent id uses. */
typedef struct use {
    achar_tensor tensor; /* first, so that a pointer to it is also one to the use */
    size_t storage;
} use;

typedef struct search {
    const achar_reader *reader;
    achar_entry **views; /* by the id of a persistent id's value: the tensor over it, or NULL */
    achar_arena *arena;
} search;

size_t achar_storage_number(achar_text key)
{
    achar_json json = achar_json_over(key, NULL);
    return achar_json_unsigned(&json);
}

static achar_status visit(achar_visit *visit, const achar_site *site, void *context,
                          achar_error *err)
{
    const search *s = context;
    achar_torch_call call;
    if (!achar_visit_tensor_parts(visit, site))
        (void)achar_visit_enter(visit, site);
    if (!achar_as_torch_tensor(site->value, &call) || !call.storage || call.storage->shared ||
        s->views[call.storage->id])
        return ACHAR_OK;
    achar_entry *entry = s->views[call.storage->id] = achar_arena_array(s->arena, 1, sizeof *entry);
    return entry ? achar_torch_describe(s->reader, site->value, s->arena, entry, err)
                 : achar_fail_memory(err);
}

static size_t storage_of(const achar_tensor *tensor)
{
    return ((const use *)tensor)->storage;
}

static int by_storage(const void *a, const void *b)
{
    return achar_compare(storage_of(*(const achar_tensor *const *)a),
                         storage_of(*(const achar_tensor *const *)b));
}

achar_status achar_torch_zero_gaps(const achar_reader *reader, const achar_pickle *pickle,
                                   achar_tensor *storages, achar_arena *arena, achar_error *err)
{
    search s = {reader, achar_arena_array(arena, pickle->value_count, sizeof(achar_entry *)),
                arena};
    use *uses = achar_arena_array(arena, pickle->persistents.count, sizeof *uses);
    const achar_tensor **sorted =
        achar_arena_array(arena, pickle->persistents.count, sizeof(achar_tensor *));
    if (!s.views || !uses || !sorted)
        return achar_fail_memory(err);
    achar_status status = achar_pickle_visit(pickle, false, visit, &s, err);
    size_t count = 0;
    for (size_t i = 0; status == ACHAR_OK && i < pickle->persistents.count; i++) {
        achar_torch_storage storage;
        if (!achar_as_torch_storage(pickle->persistents.at[i], &storage))
            continue;
        /* An id that is not in a known tensor's call, such as a bare storage, uses every byte. */
        size_t number = achar_storage_number(storage.key);
        const achar_entry *entry = s.views[pickle->persistents.at[i]->id];
        uses[count] = (use){storages[number], number};
        if (entry) {
            uses[count].tensor.view = entry->view;
            uses[count].tensor.address += entry->offset;
        }
        sorted[count] = &uses[count].tensor;
        count++;
    }
    qsort((void *)sorted, count, sizeof(achar_tensor *), by_storage);
    for (size_t first = 0, end = 0; first < count; first = end) {
        achar_tensor *data = &storages[storage_of(sorted[first])];
        while (end < count && storage_of(sorted[end]) == storage_of(sorted[first]))
            end++;
        if (!achar_zero_uncovered(&data->source, sorted + first, end - first, data->address,
                                  data->address + achar_view_nbytes(&data->view), arena))
            return achar_fail_memory(err);
    }
    return status;
}
