#include "tensor/coverage.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"

enum {
    MOST_RUNS_PER_BYTE = 64
};

typedef struct axis {
    uint64_t count, stride;
    uint64_t inner_size; /* the bytes that one step of this axis spans */
} axis;

/* The bytes of one view, as a grid of equal runs. */
typedef struct pattern {
    uint64_t low, high, run;
    uint64_t reach;   /* the highest `high` of this pattern and those sorted before it */
    const axis *axes; /* innermost first */
    size_t axis_count;
    const unsigned char *mask; /* 0 for each padding byte of an element; NULL if there is none */
    uint64_t element_size;
} pattern;

typedef struct coverage {
    achar_source source;
    const achar_source *inner;
    pattern *patterns; /* sorted by `low` */
    size_t count;
} coverage;

/* One read: the addresses [low, high), their bytes, and where the covered ones go. */
typedef struct window {
    uint64_t low, high;
    const unsigned char *src;
    unsigned char *dst;
} window;

static void copy_run(const pattern *p, uint64_t start, const window *w)
{
    uint64_t from = achar_max(start, w->low), size = achar_min(start + p->run, w->high) - from;
    const unsigned char *src = w->src + (from - w->low);
    unsigned char *dst = w->dst + (from - w->low);
    if (!p->mask) {
        memcpy(dst, src, size);
        return;
    }
    /* OR, because one view's padding may be another's field. */
    for (uint64_t i = 0, at = (from - start) % p->element_size; i < size; at = 0)
        for (; at < p->element_size && i < size; at++, i++)
            dst[i] |= src[i] & p->mask[at];
}

/* Copies the runs of the innermost `depth` axes from `start`, whose span meets the window. */
static void copy_runs(const pattern *p, size_t depth, uint64_t start, const window *w)
{
    if (!depth) {
        copy_run(p, start, w);
        return;
    }
    const axis *a = &p->axes[depth - 1];
    uint64_t end = start + a->inner_size;
    for (uint64_t i = end > w->low ? 0 : (w->low - end) / a->stride + 1;
         i < a->count && start + i * a->stride < w->high; i++)
        copy_runs(p, depth - 1, start + i * a->stride, w);
}

static achar_status read_covered(void *context, uint64_t address, void *dst, size_t size,
                                 achar_error *err)
{
    const coverage *c = context;
    unsigned char *fetched = c->inner ? achar_alloc(size) : NULL;
    if (c->inner && !fetched)
        return achar_fail_memory(err);
    achar_status status =
        c->inner ? c->inner->read(c->inner->context, address, fetched, size, err) : ACHAR_OK;
    window w = {address, address + size, fetched ? fetched : (void *)(uintptr_t)address, dst};
    memset(dst, 0, size);
    size_t first = 0;
    for (size_t end = c->count; first < end;) {
        size_t middle = first + (end - first) / 2;
        if (c->patterns[middle].reach <= w.low)
            first = middle + 1;
        else
            end = middle;
    }
    for (size_t i = first; status == ACHAR_OK && i < c->count && c->patterns[i].low < w.high; i++)
        if (c->patterns[i].high > w.low)
            copy_runs(&c->patterns[i], c->patterns[i].axis_count, c->patterns[i].low, &w);
    achar_free(fetched);
    return status;
}

/* Merges the axes that continue or overlap the one inside them, as those of sliding windows do. */
static void find_axes(pattern *p, const achar_view *view, axis *axes)
{
    uint8_t order[ACHAR_MAX_DIMS];
    achar_view_order_by_stride(view, order);
    uint64_t size = p->run;
    for (size_t i = view->ndim; i-- > 0;) {
        axis next = {view->shape[order[i]], achar_magnitude(view->strides[order[i]]), size};
        if (next.count == 1 || !next.stride)
            continue;
        size += (next.count - 1) * next.stride;
        axis *last = p->axis_count ? &axes[p->axis_count - 1] : NULL;
        if (!last && next.stride <= p->run && (!p->mask || next.stride % p->element_size == 0))
            p->run = size;
        else if (last && next.stride % last->stride == 0 &&
                 next.stride / last->stride <= last->count)
            last->count += (next.count - 1) * (next.stride / last->stride);
        else
            axes[p->axis_count++] = next;
    }
}

/* Hand-made strides can repeat the same bytes exponentially often. To bound the time, such a view
 * is taken to cover every multiple of its strides' common divisor. */
static void limit_runs(pattern *p, axis *axes)
{
    double runs = 1;
    uint64_t divisor = 0, size = p->high - p->low;
    for (size_t i = 0; i < p->axis_count; i++) {
        runs *= (double)axes[i].count;
        divisor = achar_gcd(axes[i].stride, divisor);
    }
    if (divisor && runs > MOST_RUNS_PER_BYTE * (double)size) {
        axes[0] = (axis){(size - p->run) / divisor + 1, divisor, p->run};
        p->axis_count = 1;
    }
}

static bool make_pattern(pattern *p, const achar_tensor *tensor, achar_arena *arena)
{
    const achar_view *view = &tensor->view;
    achar_extent extent;
    (void)achar_view_measure(view, &extent);
    uint64_t low = tensor->address - extent.before, size = view->dtype->size;
    *p = (pattern){.low = low, .high = low + extent.size, .run = size, .element_size = size};
    if (view->dtype->has_padding && !(p->mask = achar_dtype_field_mask(view->dtype, arena)))
        return false;
    axis axes[ACHAR_MAX_DIMS] = {0};
    find_axes(p, view, axes);
    limit_runs(p, axes);
    return (p->axes = achar_arena_copy(arena, axes, p->axis_count * sizeof *axes));
}

static int compare_lows(const void *left, const void *right)
{
    return achar_compare(((const pattern *)left)->low, ((const pattern *)right)->low);
}

bool achar_zero_uncovered(const achar_source **source, const achar_tensor *const *tensors,
                          size_t count, uint64_t low, uint64_t high, achar_arena *arena)
{
    coverage *c = achar_arena_array(arena, 1, sizeof *c);
    if (!c || !(c->patterns = achar_arena_array(arena, count, sizeof *c->patterns)))
        return false;
    for (size_t i = 0; i < count; i++)
        if (achar_view_nbytes(&tensors[i]->view) &&
            !make_pattern(&c->patterns[c->count++], tensors[i], arena))
            return false;
    qsort(c->patterns, c->count, sizeof *c->patterns, compare_lows);

    uint64_t reach = 0, covered = low;
    for (pattern *p = c->patterns; p < c->patterns + c->count; p++) {
        p->reach = reach = achar_max(reach, p->high);
        if (!p->axis_count && !p->mask && p->low <= covered)
            covered = achar_max(covered, p->high);
    }
    if (covered < high) {
        c->inner = *source;
        c->source = (achar_source){.read = read_covered, .context = c};
        *source = &c->source;
    }
    return true;
}
