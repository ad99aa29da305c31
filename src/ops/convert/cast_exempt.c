#include "ops/convert/cast_exempt.h"

#include <stdlib.h>

#include "base/checked.h"
#include "ops/convert/rewrite.h"
#include "ops/saved_object.h"
#include "read/torch/file.h"
#include "read/torch/pickle.h"
#include "tensor/overlap.h"
#include "tensor/ties.h"
#include "write/casting.h"

enum {
    DEEPEST_STATE = 64 /* steps from an optimizer to one of its tensors */
};

typedef struct search {
    const achar_reader *reader;
    achar_exemption *exempt;
    achar_saved_object object;
    achar_ties entries; /* from a view to the first entry that has it */
} search;

static size_t first_with_view(search *s, const achar_entry *entry, size_t index)
{
    return achar_entry_is_absent(entry)
               ? index
               : achar_ties_first(&s->entries, &entry->view,
                                  achar_member_source(s->reader, entry->member), entry->offset,
                                  index);
}

static bool is_optax_state(const achar_value *value)
{
    const achar_value *class =
        achar_value_is(value, ACHAR_VALUE_OBJECT) ? value->object->callable : NULL;
    return achar_value_is(class, ACHAR_VALUE_GLOBAL) &&
           achar_text_starts(class->global->module, "optax.");
}

/* A torch optimizer and its state_dict both have the keys "state" and "param_groups". The
 * parameters themselves are the keys of the first, and the "params" of the second. */
static bool is_in_optimizer(const search *s, achar_visit *visit, const achar_path *path)
{
    bool is_parameter = false;
    for (int steps = 0; path && steps < DEEPEST_STATE; path = path->parent, steps++) {
        if (path->is_key || !achar_visit_spend(visit, 0))
            return false;
        const achar_value *key = path->mapping ? path->slot[-1] : NULL;
        if (achar_value_is_string(key, "state") &&
            achar_visit_get(visit, path->mapping, "param_groups"))
            return true;
        if (achar_value_is_string(key, "param_groups"))
            return !is_parameter;
        if (path->slot && is_optax_state(*path->slot))
            return true;
        is_parameter |= achar_value_is_string(key, "params");
    }
    return is_optax_state(s->object.pickle.root);
}

/* In our archives, only the pickle shows which entries are parts of these tensors. */
static void mark_exact_parts(const search *s, const achar_value *value)
{
    const achar_value *part;
    bool has_exact_parts = achar_value_is_rebuilt(value, "tensor_quantized") ||
                           (achar_value_is_rebuilt(value, "array_view") &&
                            !achar_value_is(achar_value_argument(value, 1), ACHAR_VALUE_NONE));
    for (size_t i = 0; has_exact_parts && (part = achar_value_argument(value, i)); i++) {
        size_t entry = achar_value_entry(part, s->reader);
        if (entry != ACHAR_NONE)
            s->exempt[entry] = ACHAR_EXEMPT_PART;
    }
}

static achar_status visit(achar_visit *visit, const achar_site *site, void *context,
                          achar_error *err)
{
    search *s = context;
    size_t count = s->reader->table.entry_count, index = achar_value_entry(site->value, s->reader);
    achar_torch_call call;
    if (achar_torch_file_of(s->reader) && achar_as_torch_tensor(site->value, &call)) {
        achar_entry entry;
        achar_status status =
            achar_torch_describe(s->reader, site->value, &s->entries.arena, &entry, err);
        if (status != ACHAR_OK)
            return status;
        if ((index = first_with_view(s, &entry, count)) == ACHAR_NONE)
            return achar_fail_memory(err);
    }
    if (!achar_visit_tensor_parts(visit, site) && achar_visit_enter(visit, site))
        mark_exact_parts(s, site->value);
    if (index < count) {
        achar_visit_found(visit);
        if (!s->exempt[index] && is_in_optimizer(s, visit, site->path))
            s->exempt[index] = ACHAR_EXEMPT_OPTIMIZER;
    }
    return ACHAR_OK;
}

/* In a torch file, the parts are named after the quantized tensor. */
static bool is_part_of_quantized(const achar_reader *reader, const char *name)
{
    const char *dot = strrchr(name, '.');
    size_t owner = dot ? achar_reader_find(reader, name, (size_t)(dot - name)) : ACHAR_NONE;
    if (owner == ACHAR_NONE)
        return false;
    achar_type type = reader->table.entries[owner].view.dtype->type;
    return type >= ACHAR_QINT8 && type <= ACHAR_QUINT2X4;
}

static achar_status mark_by_role(search *s, achar_error *err)
{
    const achar_table *table = &s->reader->table;
    for (size_t i = 0; i < table->entry_count; i++) {
        const achar_entry *entry = &table->entries[i];
        if (first_with_view(s, entry, i) == ACHAR_NONE)
            return achar_fail_memory(err);
        if (is_part_of_quantized(s->reader, entry->name))
            s->exempt[i] = ACHAR_EXEMPT_PART;
        else if (achar_names_optimizer_state(achar_text_over(entry->name)))
            s->exempt[i] = ACHAR_EXEMPT_OPTIMIZER;
    }
    achar_status status = achar_saved_object_read(&s->object, s->reader, s->reader->pickle, err);
    return status == ACHAR_OK && s->object.pickle.root
               ? achar_pickle_visit(&s->object.pickle, false, visit, s, err)
               : status;
}

static achar_status mark_overflows(search *s, const achar_name_list *name_list, const bool *taken,
                                   const achar_export_options *options, achar_error *err)
{
    const achar_casting casting = {.to = options->dtype};
    const achar_entry *entries = s->reader->table.entries;
    bool *checked = achar_arena_array(&s->entries.arena, name_list->count, sizeof *checked);
    achar_status status = checked ? ACHAR_OK : achar_fail_memory(err);
    achar_progress_restart(options->write.progress, name_list->nbytes);
    uint64_t total = 0;
    for (size_t i = 0; i < name_list->count && status == ACHAR_OK; i++) {
        const achar_row *row = &name_list->rows[i];
        size_t first = (size_t)((row->tied_to ? row->tied_to : row)->entry - entries);
        achar_tensor tensor = achar_entry_tensor(s->reader, row->entry);
        achar_extent extent = {0};
        bool overflows = false;
        if (taken[i] && !checked[first] && !s->exempt[first] &&
            achar_view_measure(&tensor.view, &extent)) {
            checked[first] = true;
            status = achar_name_list_spend_bytes(name_list, achar_min(extent.nbytes, extent.size),
                                                 &total, err);
            if (status == ACHAR_OK)
                status = achar_casting_overflows(&casting, &tensor, &overflows,
                                                 options->write.progress, err);
        }
        if (overflows)
            s->exempt[first] = ACHAR_EXEMPT_OVERFLOW;
        if (!s->exempt[row->entry - entries])
            s->exempt[row->entry - entries] = s->exempt[first];
    }
    return status;
}

/* A region's view is a field of its entry. */
static const achar_entry *entry_of(const achar_region *region)
{
    return (const achar_entry *)((const char *)region->view - offsetof(achar_entry, view));
}

static int by_start(const void *left, const void *right)
{
    const achar_region *a = left, *b = right;
    int order = achar_compare(entry_of(a)->member, entry_of(b)->member);
    return order ? order : achar_compare(a->low, b->low);
}

/* Of regions whose spans overlap, exempts those that share bytes if one of them is exempt. */
static achar_status mark_group(search *s, achar_region *regions, size_t count, achar_error *err)
{
    achar_status status = count > 1 ? achar_find_overlaps(regions, count, err) : ACHAR_OK;
    const achar_entry *entries = s->reader->table.entries;
    bool any = false;
    for (size_t i = 0; i < count; i++)
        any |= regions[i].overlaps && s->exempt[entry_of(&regions[i]) - entries];
    for (size_t i = 0; any && i < count; i++) {
        achar_exemption *exempt = &s->exempt[entry_of(&regions[i]) - entries];
        if (regions[i].overlaps && !*exempt)
            *exempt = ACHAR_EXEMPT_SHARED;
    }
    return status;
}

static achar_status mark_shared(search *s, const achar_name_list *name_list, const bool *taken,
                                achar_error *err)
{
    achar_region *regions = achar_arena_array(&s->entries.arena, name_list->count, sizeof *regions);
    if (!regions)
        return achar_fail_memory(err);
    size_t count = 0;
    for (size_t i = 0; i < name_list->count; i++) {
        const achar_entry *entry = name_list->rows[i].entry;
        achar_extent extent;
        if (!taken[i] || achar_entry_is_absent(entry) ||
            !achar_view_measure(&entry->view, &extent) || !extent.size ||
            (count && regions[count - 1].view == &entry->view))
            continue;
        uint64_t low = entry->offset - extent.before;
        regions[count++] =
            (achar_region){.view = &entry->view, .low = low, .high = low + extent.size};
    }
    qsort(regions, count, sizeof *regions, by_start);
    achar_status status = ACHAR_OK;
    for (size_t first = 0, end = 0; first < count && status == ACHAR_OK; first = end) {
        size_t member = entry_of(&regions[first])->member;
        for (uint64_t high = regions[first].high;
             end < count && entry_of(&regions[end])->member == member && regions[end].low < high;
             end++)
            high = achar_max(high, regions[end].high);
        status = mark_group(s, regions + first, end - first, err);
    }
    return status;
}

achar_status achar_find_cast_exempt(const achar_name_list *name_list, const bool *taken,
                                    const achar_export_options *options, bool keeps_object,
                                    achar_exemption *exempt, achar_error *err)
{
    search s = {.reader = name_list->reader};
    s.exempt = exempt;
    achar_status status = mark_by_role(&s, err);
    if (status == ACHAR_OK)
        status = mark_overflows(&s, name_list, taken, options, err);
    if (status == ACHAR_OK && keeps_object)
        status = mark_shared(&s, name_list, taken, err);
    achar_saved_object_free(&s.object);
    achar_ties_free(&s.entries);
    return status;
}
