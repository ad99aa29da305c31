#include "write/casting.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "tensor/numbers.h"

enum {
    BATCH = 8192,
    DEVICE_BATCH = 1 << 18, /* each read from an accelerator has a high fixed cost */
    WIDEST_REAL = 8,
};

/* A source that reads the values of `view`, in C order, cast to `to`. */
typedef struct cast_source {
    achar_source source;
    achar_view view;
    const achar_source *inner;
    uint64_t address;
    const achar_dtype *to;
} cast_source;

static achar_status read_cast(void *context, uint64_t address, void *dst, size_t size,
                              achar_error *err)
{
    const cast_source *cast = context;
    uint64_t from_size = cast->view.dtype->size, to_size = cast->to->size;
    size_t batch = cast->inner && cast->inner->read_box ? DEVICE_BATCH : BATCH;
    unsigned char *before = achar_alloc(2 * batch * WIDEST_REAL);
    if (!before)
        return achar_fail_memory(err);
    unsigned char *after = before + batch * WIDEST_REAL;
    achar_status status = ACHAR_OK;
    for (size_t done = 0, length; done < size; done += length) {
        uint64_t first = (address + done) / to_size, skipped = (address + done) % to_size;
        size_t count = achar_min(batch, achar_divide_up(skipped + size - done, to_size));
        status = achar_gather(&cast->view, cast->inner, cast->address, first * from_size, before,
                              count * from_size, err);
        if (status != ACHAR_OK)
            break;
        achar_cast(cast->view.dtype, before, cast->to, after, count);
        length = achar_min(count * to_size - skipped, size - done);
        memcpy((unsigned char *)dst + done, after + skipped, length);
    }
    achar_free(before);
    return status;
}

static cast_source *new_source(achar_casting *casting, const achar_tensor *tensor)
{
    cast_source *cast = achar_arena_array(&casting->arena, 1, sizeof *cast);
    if (cast)
        *cast = (cast_source){.source = {.read = read_cast, .context = cast},
                              .view = tensor->view,
                              .inner = tensor->source,
                              .address = tensor->address,
                              .to = casting->to};
    return cast;
}

/* Returns the source shared by all tensors with this one's source, dtype and element alignment, so
 * that views which overlap still do after the cast. */
static const cast_source *grid_source(achar_casting *casting, const achar_tensor *tensor)
{
    static const uint64_t endless = INT64_MAX / WIDEST_REAL;
    const achar_view *view = &tensor->view;
    /* The map's key, whose first field is also the stride of the source's view. */
    int64_t grid[] = {(int64_t)view->dtype->size,
                      view->dtype->type,
                      (intptr_t)tensor->source,
                      (int64_t)(tensor->address % view->dtype->size),
                      view->neg,
                      view->swapped};
    size_t known = achar_map_get(&casting->sources, grid, sizeof grid);
    if (known != ACHAR_NONE)
        return (const cast_source *)known;
    const int64_t *key = achar_arena_copy(&casting->arena, grid, sizeof grid);
    cast_source *cast = key ? new_source(casting, tensor) : NULL;
    size_t *place = cast ? achar_map_place(&casting->sources, key, sizeof grid) : NULL;
    if (!place)
        return NULL;
    cast->view.ndim = 1;
    cast->view.shape = &endless;
    cast->view.strides = key;
    cast->address %= view->dtype->size;
    *place = (uintptr_t)cast;
    return cast;
}

bool achar_casting_changes(const achar_casting *casting, const achar_dtype *dtype)
{
    return casting->to && achar_can_cast(dtype) && dtype->type != casting->to->type;
}

achar_status achar_casting_overflows(const achar_casting *casting, const achar_tensor *tensor,
                                     bool *overflows, achar_progress *progress, achar_error *err)
{
    achar_view view = tensor->view;
    achar_extent extent;
    *overflows = false;
    if (tensor->absent || !achar_casting_changes(casting, view.dtype) ||
        !achar_cast_can_overflow(view.dtype, casting->to) || !achar_view_measure(&view, &extent))
        return ACHAR_OK;
    achar_view_make_little_endian(&view);
    uint64_t address = tensor->address, count = extent.size / view.dtype->size;
    int64_t stride = (int64_t)view.dtype->size;
    if (extent.nbytes > extent.size) { /* a broadcast could be far larger than its span */
        view = (achar_view){view.dtype, 1, &count, &stride, .swapped = view.swapped};
        address -= extent.before;
    }
    uint64_t total = achar_view_nbytes(&view),
             piece = achar_min(total, achar_view_piece_size(&view));
    void *values = achar_alloc(piece);
    achar_status status = values ? ACHAR_OK : achar_fail_memory(err);
    for (uint64_t done = 0; status == ACHAR_OK && done < total && !*overflows; done += piece) {
        size_t size = achar_min(piece, total - done);
        if ((status = achar_gather(&view, tensor->source, address, done, values, size, err)) !=
            ACHAR_OK)
            break;
        *overflows = achar_cast_overflows(view.dtype, values, casting->to, size / view.dtype->size);
        achar_progress_add(progress, size);
        status = achar_progress_poll(progress, err);
    }
    achar_free(values);
    return status;
}

/* Steps are joined by dots or by slashes, which an archive's names escape. */
static bool has_last_step(achar_text name, const char *step)
{
    size_t size = strlen(step);
    if (name.size < size || memcmp(name.data + name.size - size, step, size) != 0)
        return false;
    size_t start = name.size - size;
    return !start || name.data[start - 1] == '.' || name.data[start - 1] == '/' ||
           (start >= 3 && memcmp(name.data + start - 3, "%2F", 3) == 0);
}

bool achar_names_optimizer_state(achar_text name)
{
    static const char *const moments[] = {"exp_avg", "exp_avg_sq", "max_exp_avg_sq", "square_avg",
                                          "momentum_buffer"};
    for (size_t i = 0; i < ACHAR_COUNT(moments); i++)
        if (has_last_step(name, moments[i]))
            return true;
    /* These are matched with a dot before the name, so ".opt" is the start of any step. */
    static const char *const patterns[] = {
        "*.opt*.state.*.*",         "*optimizer*.state.*.*", ".state.[0-9]*.*",
        "*.state.*.step",           "*.state.*.exp_avg*",    "*.opt_state.*",
        "*.optimizer*.vars.[0-9]*", ".optimizer_weights.*",
    };
    char dotted[1024];
    (void)snprintf(dotted, sizeof dotted, ".%.*s", (int)achar_min(name.size, sizeof dotted - 2),
                   name.data);
    bool may_match = strstr(dotted, "state.") || strstr(dotted, ".optimizer");
    for (size_t i = 0; may_match && i < ACHAR_COUNT(patterns); i++)
        if (fnmatch(patterns[i], dotted, 0) == 0)
            return true;
    return false;
}

bool achar_casting_apply(achar_casting *casting, achar_tensor *tensor)
{
    achar_view *view = &tensor->view;
    if (!achar_casting_changes(casting, view->dtype))
        return true;
    achar_view_make_little_endian(view);
    int64_t from_size = (int64_t)view->dtype->size, to_size = (int64_t)casting->to->size;
    int64_t *strides = achar_arena_array(&casting->arena, view->ndim, sizeof *strides);
    if (!strides)
        return false;
    bool on_grid = true; /* a field of a record is not */
    for (size_t i = 0; i < view->ndim; i++)
        on_grid &= view->strides[i] % from_size == 0 &&
                   achar_mul(view->strides[i] / from_size, to_size, &strides[i]);
    const cast_source *cast = on_grid ? grid_source(casting, tensor) : new_source(casting, tensor);
    if (!cast)
        return false;
    *view = (achar_view){
        .dtype = casting->to, .ndim = view->ndim, .shape = view->shape, .strides = strides};
    tensor->source = &cast->source;
    tensor->address = on_grid ? tensor->address / (uint64_t)from_size * (uint64_t)to_size : 0;
    return on_grid || achar_dense_strides(view, NULL, false, strides);
}

void achar_casting_free(achar_casting *casting)
{
    achar_map_free(&casting->sources);
    achar_arena_free(&casting->arena);
}
