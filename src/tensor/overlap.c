#include "tensor/overlap.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"

enum {
    STEPS_PER_REGION = 256
};

typedef struct axis {
    uint64_t count, stride;
} axis;

/* The bytes that a view touches, as equal runs at rising addresses. */
typedef struct footprint {
    achar_region *region;
    const axis *axes; /* innermost first */
    size_t axis_count;
    uint64_t run, run_count;
    uint64_t next;  /* the run that a sweep has reached */
    uint64_t start; /* its address */
} footprint;

/* Computes a footprint, and marks a view that overlaps itself. `axes` has room for its ndim. */
static footprint footprint_of(achar_region *region, axis *axes)
{
    const achar_view *view = region->view;
    footprint f = {.region = region, .axes = axes, .run = view->dtype->size, .run_count = 1};
    uint64_t extent = f.run;
    uint8_t order[ACHAR_MAX_DIMS];
    achar_view_order_by_stride(view, order);
    for (size_t i = view->ndim; i-- > 0;) {
        axis outer = {view->shape[order[i]], achar_magnitude(view->strides[order[i]])};
        if (outer.count == 1)
            continue;
        bool folds_back = outer.stride < extent;
        region->overlaps |= folds_back;
        if (outer.stride == 0)
            continue;
        extent += (outer.count - 1) * outer.stride;
        if (folds_back || (f.axis_count == 0 && outer.stride == f.run)) {
            f.run = extent;
            f.run_count = 1;
            f.axis_count = 0;
        } else {
            axes[f.axis_count++] = outer;
            f.run_count *= outer.count;
        }
    }
    return f;
}

static int compare_starts(const void *left, const void *right)
{
    return achar_compare(((const footprint *)left)->start, ((const footprint *)right)->start);
}

/* Proves cheaply that no two views overlap, as with the columns of a matrix: all strides are
 * multiples of one period, and each view stays in its own part of that period. */
static bool are_interleaved(footprint *footprints, size_t count)
{
    uint64_t period = 0;
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < footprints[i].axis_count; j++)
            period = achar_gcd(footprints[i].axes[j].stride, period);
    if (!period)
        return false;
    for (size_t i = 0; i < count; i++)
        footprints[i].start = footprints[i].region->low % period;
    qsort(footprints, count, sizeof *footprints, compare_starts);
    for (size_t i = 0; i < count; i++) {
        uint64_t following = i + 1 < count ? footprints[i + 1].start : footprints[0].start + period;
        if (footprints[i].run > following - footprints[i].start)
            return false;
    }
    return true;
}

static bool advance(footprint *f)
{
    if (++f->next == f->run_count)
        return false;
    f->start = f->region->low;
    uint64_t index = f->next;
    for (size_t i = 0; i < f->axis_count; index /= f->axes[i++].count)
        f->start += index % f->axes[i].count * f->axes[i].stride;
    return true;
}

static void sift_down(footprint *heap, size_t count)
{
    for (size_t parent = 0, child; (child = 2 * parent + 1) < count; parent = child) {
        child += child + 1 < count && heap[child + 1].start < heap[child].start;
        if (heap[parent].start <= heap[child].start)
            break;
        footprint moved = heap[parent];
        heap[parent] = heap[child];
        heap[child] = moved;
    }
}

static size_t mark(achar_region *region)
{
    bool was_clear = !region->overlaps;
    region->overlaps = true;
    return was_clear;
}

/* Visits all runs in address order. Disjoint views cannot have more runs than fit in `extent`, so
 * past that many the rest are marked as overlapping, which bounds the time and is always safe. */
static void sweep(footprint *heap, size_t count, uint64_t extent)
{
    size_t clear = 0;
    uint64_t shortest = UINT64_MAX;
    for (size_t i = 0; i < count; i++) {
        heap[i].start = heap[i].region->low;
        clear += !heap[i].region->overlaps;
        shortest = achar_max(1, achar_min(shortest, heap[i].run));
    }
    qsort(heap, count, sizeof *heap, compare_starts);

    achar_region *furthest = heap->region;
    uint64_t reach = 0;
    for (uint64_t steps = extent / shortest + count * STEPS_PER_REGION; count && clear; steps--) {
        if (!steps) {
            (void)mark(furthest);
            while (count)
                (void)mark(heap[--count].region);
            return;
        }
        if (heap->start < reach)
            clear -= mark(heap->region) + mark(furthest);
        if (heap->start + heap->run > reach) {
            reach = heap->start + heap->run;
            furthest = heap->region;
        }
        if (!advance(heap))
            *heap = heap[--count];
        sift_down(heap, count);
    }
}

static achar_status examine_cluster(achar_region *regions, size_t count, uint64_t extent,
                                    achar_error *err)
{
    if (count == 1) {
        axis axes[ACHAR_MAX_DIMS];
        (void)footprint_of(regions, axes);
        return ACHAR_OK;
    }
    size_t dims = 0;
    for (size_t i = 0; i < count; i++)
        dims += regions[i].view->ndim;
    footprint *footprints = achar_alloc_array(count, sizeof *footprints);
    axis *axes = achar_alloc_array(dims, sizeof *axes);
    bool ok = footprints && axes;
    for (size_t i = 0, used = 0; ok && i < count; used += regions[i++].view->ndim)
        footprints[i] = footprint_of(&regions[i], axes + used);
    if (ok && !are_interleaved(footprints, count))
        sweep(footprints, count, extent);
    achar_free(footprints);
    achar_free(axes);
    return ok ? ACHAR_OK : achar_fail_memory(err);
}

achar_status achar_find_overlaps(achar_region *regions, size_t count, achar_error *err)
{
    achar_status status = ACHAR_OK;
    for (size_t first = 0, end; first < count && status == ACHAR_OK; first = end) {
        uint64_t high = regions[first].high;
        for (end = first + 1; end < count && regions[end].low < high; end++)
            high = achar_max(high, regions[end].high);
        status = examine_cluster(regions + first, end - first, high - regions[first].low, err);
    }
    return status;
}
