#include "tensor/view.h"

#include <string.h>

#include "base/checked.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/memory.h"

enum {
    WINDOW = 1 << 20,       /* the most that is read from a source to pick elements out of */
    SKIPPED_GAP = 16 << 10, /* reading through a wider gap costs more than another read */
    BAND = 32,              /* columns of a transpose that are copied together */
};

/* A view as a grid of runs. A run is contiguous in both the source and the destination. */
typedef struct grid {
    size_t ndim;
    uint64_t run;
    uint64_t shape[ACHAR_MAX_DIMS];
    int64_t from[ACHAR_MAX_DIMS];
    uint64_t to[ACHAR_MAX_DIMS];
    const achar_source *source;
    unsigned char *window;
    achar_error *err;
} grid;

static void simplify(grid *g, const achar_view *view)
{
    size_t ndim = view->ndim;
    g->run = view->dtype->size;
    for (; ndim && (view->shape[ndim - 1] == 1 || view->strides[ndim - 1] == (int64_t)g->run);
         ndim--)
        g->run *= view->shape[ndim - 1];

    g->ndim = 0;
    for (size_t i = 0; i < ndim; i++) {
        int64_t merged;
        if (view->shape[i] == 1)
            continue;
        if (g->ndim && achar_mul(view->shape[i], view->strides[i], &merged) &&
            merged == g->from[g->ndim - 1])
            g->shape[g->ndim - 1] *= view->shape[i];
        else
            g->shape[g->ndim++] = view->shape[i];
        g->from[g->ndim - 1] = view->strides[i];
    }
    uint64_t step = g->run;
    for (size_t i = g->ndim; i-- > 0; step *= g->shape[i])
        g->to[i] = step;
}

static const unsigned char *pointer_to(uint64_t address)
{
    return (const unsigned char *)(uintptr_t)address;
}

static inline void copy_runs(unsigned char *dst, const unsigned char *src, uint64_t count,
                             int64_t stride, size_t run)
{
    for (uint64_t i = 0; i < count; i++)
        memcpy(dst + i * run, src + (int64_t)i * stride, run);
}

static void copy_line(const grid *g, unsigned char *dst, const unsigned char *src, uint64_t count)
{
    int64_t stride = g->from[g->ndim - 1];
    switch (g->run) { /* with a constant size, each copy is one instruction */
    case 1:
        copy_runs(dst, src, count, stride, 1);
        break;
    case 2:
        copy_runs(dst, src, count, stride, 2);
        break;
    case 4:
        copy_runs(dst, src, count, stride, 4);
        break;
    case 8:
        copy_runs(dst, src, count, stride, 8);
        break;
    default:
        copy_runs(dst, src, count, stride, g->run);
    }
}

/* A box is the part of the grid from dimension `dim` inwards. */
static void copy_box(const grid *g, size_t dim, unsigned char *dst, const unsigned char *src)
{
    uint64_t count = g->shape[dim];
    int64_t stride = g->from[dim];
    if (dim + 1 == g->ndim) {
        copy_line(g, dst, src, count);
    } else if (dim + 2 == g->ndim && achar_magnitude(stride) < achar_magnitude(g->from[dim + 1])) {
        /* Transpose in bands of columns, so that each row reuses the previous one's cache lines. */
        for (uint64_t at = 0, width = g->shape[dim + 1]; at < width; at += BAND)
            for (uint64_t i = 0; i < count; i++)
                copy_line(g, dst + i * g->to[dim] + at * g->run,
                          src + (int64_t)i * stride + (int64_t)at * g->from[dim + 1],
                          width - at < BAND ? width - at : BAND);
    } else {
        for (uint64_t i = 0; i < count; i++)
            copy_box(g, dim + 1, dst + i * g->to[dim], src + (int64_t)i * stride);
    }
}

static achar_status fetch(const grid *g, unsigned char *dst, uint64_t address, size_t size)
{
    if (g->source)
        return g->source->read(g->source->context, address, dst, size, g->err);
    memcpy(dst, pointer_to(address), size);
    return ACHAR_OK;
}

/* Halves the box along its longest stride until the pieces are small and dense enough to read. */
static achar_status fetch_box(grid *g, size_t dim, unsigned char *dst, uint64_t address)
{
    uint64_t extent = g->run, before = 0, longest = 0;
    size_t widest = g->ndim;
    for (size_t i = dim; i < g->ndim; i++) {
        uint64_t stride = achar_magnitude(g->from[i]), reach = (g->shape[i] - 1) * stride;
        extent += reach;
        before += g->from[i] < 0 ? reach : 0;
        if (g->shape[i] > 1 && stride >= longest) {
            longest = stride;
            widest = i;
        }
    }
    if (widest == g->ndim)
        return fetch(g, dst, address, g->run);

    uint64_t count = g->shape[widest], slice = extent - (count - 1) * longest;
    if (extent <= WINDOW && longest <= slice + SKIPPED_GAP) {
        if (!g->window && !(g->window = achar_alloc(WINDOW)))
            return achar_fail_memory(g->err);
        achar_status status = fetch(g, g->window, address - before, extent);
        if (status == ACHAR_OK)
            copy_box(g, dim, dst, g->window + before);
        return status;
    }
    uint64_t half = count / 2;
    g->shape[widest] = half;
    achar_status status = fetch_box(g, dim, dst, address);
    g->shape[widest] = count - half;
    if (status == ACHAR_OK)
        status = fetch_box(g, dim, dst + half * g->to[widest],
                           address + half * (uint64_t)g->from[widest]);
    g->shape[widest] = count;
    return status;
}

static achar_status read_box(grid *g, size_t dim, unsigned char *dst, uint64_t address)
{
    if (!g->source->read_box)
        return fetch_box(g, dim, dst, address);
    achar_box box = {g->ndim - dim, g->shape + dim, g->from + dim, g->run};
    return g->source->read_box(g->source->context, address, &box, dst, g->err);
}

/* Splits a range into a partial slice, a box of complete slices, and another partial slice. */
static achar_status copy_range(grid *g, size_t dim, unsigned char *dst, uint64_t address,
                               uint64_t begin, size_t size)
{
    if (dim == g->ndim)
        return fetch(g, dst, address + begin, size);
    achar_status status = ACHAR_OK;
    uint64_t step = g->to[dim];
    while (size && status == ACHAR_OK) {
        uint64_t slice = address + begin / step * (uint64_t)g->from[dim], done;
        if (begin % step || size < step) {
            done = achar_min(size, step - begin % step);
            status = copy_range(g, dim + 1, dst, slice, begin % step, done);
        } else {
            uint64_t count = g->shape[dim];
            g->shape[dim] = size / step;
            done = g->shape[dim] * step;
            if (g->source)
                status = read_box(g, dim, dst, slice);
            else
                copy_box(g, dim, dst, pointer_to(slice));
            g->shape[dim] = count;
        }
        dst += done;
        begin += done;
        size -= done;
    }
    return status;
}

static void flip_signs(unsigned char *bytes, size_t size, size_t first, size_t step)
{
    for (size_t i = first; i < size; i += step)
        bytes[i] ^= 0x80;
}

/* Applies the view's byte swap, conjugation and negation to complete elements. Only torch sets the
 * last two, and its types are little-endian. */
static void resolve(const achar_view *view, unsigned char *bytes, size_t size)
{
    achar_category category = view->dtype->category;
    size_t width = view->dtype->size / (category == ACHAR_CATEGORY_COMPLEX ? 2 : 1);
    for (size_t i = 0; view->swapped && i < size; i += width)
        achar_reverse(bytes, i, i + width);
    if (view->conj && category == ACHAR_CATEGORY_COMPLEX)
        flip_signs(bytes, size, 2 * width - 1, 2 * width);
    if (!view->neg)
        return;
    if (category == ACHAR_CATEGORY_FLOAT || category == ACHAR_CATEGORY_COMPLEX)
        flip_signs(bytes, size, width - 1, width);
    else if (category == ACHAR_CATEGORY_SIGNED || category == ACHAR_CATEGORY_UNSIGNED)
        for (size_t i = 0; i < size; i += width)
            achar_store_le(bytes + i, -achar_load_le(bytes + i, width), width);
}

static achar_status copy_resolved(grid *g, const achar_view *view, unsigned char *dst,
                                  uint64_t address, uint64_t begin, size_t size)
{
    size_t width = view->dtype->size;
    while (size) {
        unsigned char element[ACHAR_WIDEST_NUMBER];
        size_t skipped = begin % width;
        bool partial = skipped || size < width;
        unsigned char *elements = partial ? element : dst;
        size_t length = partial ? width : size - size % width;
        achar_status status = copy_range(g, 0, elements, address, begin - skipped, length);
        if (status != ACHAR_OK)
            return status;
        resolve(view, elements, length);
        if (partial) {
            length = achar_min(size, width - skipped);
            memcpy(dst, element + skipped, length);
        }
        dst += length;
        begin += length;
        size -= length;
    }
    return ACHAR_OK;
}

achar_status achar_gather(const achar_view *view, const achar_source *source, uint64_t address,
                          uint64_t begin, void *dst, size_t size, achar_error *err)
{
    if (!size)
        return ACHAR_OK;
    grid g;
    g.source = source;
    g.window = NULL;
    g.err = err;
    simplify(&g, view);
    bool lazy = achar_view_is_lazy(view) && view->dtype->type < ACHAR_NAMED_TYPES;
    achar_status status = lazy ? copy_resolved(&g, view, dst, address, begin, size)
                               : copy_range(&g, 0, dst, address, begin, size);
    achar_free(g.window);
    return status;
}
