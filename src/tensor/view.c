#include "tensor/view.h"

#include "base/checked.h"

bool achar_view_measure(const achar_view *view, achar_extent *extent)
{
    *extent = (achar_extent){0};
    if (view->ndim > ACHAR_MAX_DIMS || view->dtype->size > INT64_MAX)
        return false;
    bool empty = view->dtype->size == 0;
    for (size_t i = 0; i < view->ndim; i++) {
        if (view->shape[i] > INT64_MAX)
            return false;
        empty |= view->shape[i] == 0;
    }
    if (empty)
        return true;

    int64_t nbytes = (int64_t)view->dtype->size, size = nbytes, before = 0;
    for (size_t i = 0; i < view->ndim; i++) {
        int64_t reach;
        if (!achar_mul(nbytes, view->shape[i], &nbytes) ||
            !achar_mul(view->shape[i] - 1, achar_magnitude(view->strides[i]), &reach) ||
            !achar_add(size, reach, &size))
            return false;
        if (view->strides[i] < 0)
            before += reach;
    }
    *extent = (achar_extent){
        .nbytes = (uint64_t)nbytes, .before = (uint64_t)before, .size = (uint64_t)size};
    return true;
}

bool achar_view_fits(const achar_view *view, uint64_t offset, uint64_t size)
{
    achar_extent extent;
    if (!achar_view_measure(view, &extent))
        return false;
    return extent.size == 0 ||
           (extent.before <= offset && achar_within(offset - extent.before, extent.size, size));
}

uint64_t achar_view_nbytes(const achar_view *view)
{
    uint64_t nbytes = view->dtype->size;
    for (size_t i = 0; i < view->ndim; i++)
        nbytes *= view->shape[i];
    return nbytes;
}

bool achar_view_is_dense(const achar_view *view, bool fortran)
{
    if (achar_view_nbytes(view) == 0)
        return true;
    uint64_t expected = view->dtype->size;
    for (size_t i = 0; i < view->ndim; i++) {
        size_t dim = fortran ? i : view->ndim - 1 - i;
        if (view->shape[dim] != 1 && view->strides[dim] != (int64_t)expected)
            return false;
        expected *= view->shape[dim];
    }
    return true;
}

bool achar_dense_strides(const achar_view *view, const uint8_t *order, bool fortran,
                         int64_t *strides)
{
    int64_t stride = (int64_t)view->dtype->size;
    for (size_t i = view->ndim; i-- > 0;) {
        size_t dim = order ? order[i] : fortran ? view->ndim - 1 - i : i;
        strides[dim] = stride;
        if (!achar_mul(stride, achar_max(view->shape[dim], 1), &stride))
            return false;
    }
    return true;
}

void achar_view_order_by_stride(const achar_view *view, uint8_t *order)
{
    for (size_t dim = 0; dim < view->ndim; dim++) {
        uint64_t stride = achar_magnitude(view->strides[dim]);
        size_t i = dim;
        for (; i; i--) {
            uint64_t other = achar_magnitude(view->strides[order[i - 1]]);
            if (other > stride ||
                (other == stride && (view->shape[order[i - 1]] != 1 || view->shape[dim] == 1)))
                break;
            order[i] = order[i - 1];
        }
        order[i] = (uint8_t)dim;
    }
}

bool achar_is_permutation(const uint8_t *order, size_t ndim)
{
    uint64_t seen = 0;
    for (size_t i = 0; i < ndim; i++) {
        if (order[i] >= ndim || seen >> order[i] & 1)
            return false;
        seen |= (uint64_t)1 << order[i];
    }
    return true;
}
