#include "formats/achar/plan_sharing.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/error.h"
#include "tensor/overlap.h"

typedef struct item {
    const achar_tensor *tensor;
    uint64_t low, high;
    bool apart; /* may share a member with an identical view, but never a span */
} item;

/* A tie is a run of identical views among the sorted items. Its best-ranked view comes first. */
typedef struct sorter {
    const achar_tensor *tensors;
    achar_share *shares;
    achar_group *groups;
    size_t group_count;
    const achar_tensor **grouped; /* the free part of the array that the groups' lists share */
    item *items;
    size_t *ties; /* where each starts in `items`, and then where the last one ends */
    achar_region *regions;
} sorter;

/* A span is copied as raw memory, so it cannot hold a view whose bytes have to be converted. */
static bool must_be_dense(const achar_tensor *t)
{
    return t->order || t->view.swapped || t->view.conj != t->traits.conj ||
           t->view.neg != t->traits.neg;
}

static unsigned bits_of(const achar_tensor *t)
{
    return t->view.conj | t->view.neg << 1 | t->view.swapped << 2 | t->traits.conj << 3 |
           t->traits.neg << 4 | (t->order != NULL) << 5;
}

/* Finding overlaps needs views in address order, and that sort finds ties without tensor/ties.h. */
static int compare_views(const item *x, const item *y)
{
    const achar_tensor *a = x->tensor, *b = y->tensor;
    size_t ndim = a->view.ndim;
    int order;
    if ((order = achar_compare((uintptr_t)a->source, (uintptr_t)b->source)) ||
        (order = achar_compare(x->apart, y->apart)) || (order = achar_compare(x->low, y->low)) ||
        (order = achar_compare(a->address, b->address)) ||
        (order = achar_compare(bits_of(a), bits_of(b))) ||
        (order = achar_compare(ndim, b->view.ndim)) ||
        (order = strcmp(a->view.dtype->descr, b->view.dtype->descr)) || !ndim ||
        (order = memcmp(a->view.shape, b->view.shape, ndim * sizeof *a->view.shape)) ||
        (order = memcmp(a->view.strides, b->view.strides, ndim * sizeof *a->view.strides)))
        return order;
    return a->order ? memcmp(a->order, b->order, ndim) : 0;
}

static int compare_ranks(const achar_tensor *a, const achar_tensor *b)
{
    return a->rank != b->rank ? achar_compare(a->rank, b->rank) : achar_compare(a, b);
}

static int compare_items(const void *left, const void *right)
{
    const item *a = left, *b = right;
    int order = compare_views(a, b);
    return order ? order : compare_ranks(a->tensor, b->tensor);
}

static const item *leader(const sorter *s, size_t tie)
{
    return &s->items[s->ties[tie]];
}

static void join_newest_group(sorter *s, size_t tie, bool dense)
{
    achar_group *group = &s->groups[s->group_count - 1];
    if (!group->count)
        group->tensors = s->grouped;
    for (size_t i = s->ties[tie]; i < s->ties[tie + 1]; i++, s->grouped++) {
        group->tensors[group->count++] = s->items[i].tensor;
        s->shares[s->items[i].tensor - s->tensors] =
            (achar_share){.group = s->group_count - 1, .dense = dense};
    }
}

static void store_alone(sorter *s, size_t tie)
{
    const item *it = leader(s, tie);
    s->groups[s->group_count++] =
        (achar_group){.owner = (size_t)(it->tensor - s->tensors), .low = it->low, .high = it->high};
    join_newest_group(s, tie, true);
}

/* torch counts offsets in elements, so it needs alignment. NumPy only prefers it, and an array that
 * was unaligned, such as a field of a record, may stay so. */
static uint64_t alignment_of(const achar_tensor *t)
{
    const achar_dtype *dtype = t->view.dtype;
    if (dtype->type >= ACHAR_NAMED_TYPES || ACHAR_WIDEST_NUMBER % dtype->size)
        return 1;
    if (t->traits.kind == ACHAR_KIND_TORCH)
        return dtype->size;
    uint64_t alignment = dtype->size / (dtype->category == ACHAR_CATEGORY_COMPLEX ? 2 : 1);
    return t->address % alignment ? 1 : alignment;
}

static uint64_t lead_for(const sorter *s, size_t first, size_t end)
{
    uint64_t lead = 0, best = 0;
    for (size_t tie = first; tie < end; tie++) {
        for (size_t i = s->ties[tie]; s->regions[tie].overlaps && i < s->ties[tie + 1]; i++) {
            const achar_tensor *t = s->items[i].tensor;
            uint64_t alignment = alignment_of(t), need = alignment;
            if (t->traits.kind == ACHAR_KIND_TORCH && alignment > 1)
                need += ACHAR_WIDEST_NUMBER;
            if (need > best) {
                best = need;
                lead = (s->regions[first].low - t->address) % alignment;
            }
        }
    }
    return lead;
}

static bool can_own(const item *candidate, const achar_group *span)
{
    const achar_view *view = &candidate->tensor->view;
    return candidate->low == span->low && candidate->high == span->high && !span->lead &&
           !achar_view_is_lazy(view) &&
           (achar_view_is_dense(view, false) || achar_view_is_dense(view, true));
}

/* Makes one span of the overlapping ties among [first, end), of which `first` is one. */
static void make_span(sorter *s, size_t first, size_t end, uint64_t high)
{
    achar_group span = {.owner = ACHAR_NONE,
                        .low = s->regions[first].low,
                        .high = high,
                        .lead = lead_for(s, first, end)};
    size_t owner = ACHAR_NONE;
    for (size_t tie = first; tie < end; tie++)
        if (can_own(leader(s, tie), &span) &&
            (owner == ACHAR_NONE ||
             compare_ranks(leader(s, tie)->tensor, leader(s, owner)->tensor) < 0))
            owner = tie;
    if (owner != ACHAR_NONE)
        span.owner = (size_t)(leader(s, owner)->tensor - s->tensors);
    s->groups[s->group_count++] = span;
    for (size_t tie = first; tie < end; tie++)
        if (s->regions[tie].overlaps)
            join_newest_group(s, tie, tie == owner);
}

/* Overlapping views whose address ranges intersect get one span, even if some pairs share no byte.
 * Separate spans would store the same memory several times. */
static void group_ties(sorter *s, size_t first, size_t last)
{
    for (size_t tie = first; tie < last; tie++)
        if (!s->regions[tie].overlaps)
            store_alone(s, tie);
    for (size_t end; first < last; first = end) {
        end = first + 1;
        if (!s->regions[first].overlaps)
            continue;
        uint64_t high = s->regions[first].high;
        for (; end < last && s->regions[end].low < high; end++)
            if (s->regions[end].overlaps)
                high = achar_max(high, s->regions[end].high);
        make_span(s, first, end, high);
    }
}

/* Returns how many ties there are. Empty tensors have nothing to share, and get groups at once. */
static size_t find_ties(sorter *s, size_t tensor_count)
{
    size_t count = 0, tie_count = 0;
    for (size_t i = 0; i < tensor_count; i++) {
        const achar_tensor *t = &s->tensors[i];
        achar_extent extent;
        if (t->absent)
            continue;
        (void)achar_view_measure(&t->view, &extent);
        uint64_t low = t->address - extent.before;
        if (extent.size) {
            s->items[count++] = (item){t, low, low + extent.size, must_be_dense(t)};
        } else {
            s->shares[i] = (achar_share){.group = s->group_count, .dense = true};
            s->groups[s->group_count++] = (achar_group){.owner = i};
        }
    }
    qsort(s->items, count, sizeof *s->items, compare_items);
    for (size_t i = 0; i < count; i++) {
        const item *it = &s->items[i];
        if (i && compare_views(it - 1, it) == 0)
            continue;
        s->regions[tie_count] =
            (achar_region){.view = &it->tensor->view, .low = it->low, .high = it->high};
        s->ties[tie_count++] = i;
    }
    s->ties[tie_count] = count;
    return tie_count;
}

achar_status achar_plan_sharing(const achar_tensor *tensors, size_t count, achar_share *shares,
                                achar_group *groups, achar_arena *arena, achar_error *err)
{
    sorter s = {.tensors = tensors,
                .shares = shares,
                .groups = groups,
                .grouped = achar_arena_array(arena, count, sizeof(achar_tensor *)),
                .items = achar_alloc_array(count, sizeof *s.items),
                .ties = achar_alloc_array(count + 1, sizeof *s.ties),
                .regions = achar_alloc_array(count, sizeof *s.regions)};
    achar_status status =
        s.grouped && s.items && s.ties && s.regions ? ACHAR_OK : achar_fail_memory(err);
    size_t tie_count = status == ACHAR_OK ? find_ties(&s, count) : 0;
    for (size_t first = 0, end; first < tie_count && status == ACHAR_OK; first = end) {
        const item *head = leader(&s, first);
        for (end = first + 1; end < tie_count; end++)
            if (leader(&s, end)->tensor->source != head->tensor->source ||
                leader(&s, end)->apart != head->apart)
                break;
        if (!head->apart)
            status = achar_find_overlaps(s.regions + first, end - first, err);
        group_ties(&s, first, end);
    }
    achar_free(s.items);
    achar_free(s.ties);
    achar_free(s.regions);
    return status;
}
