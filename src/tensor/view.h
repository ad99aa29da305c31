/* Describes how a tensor's elements lie in memory or in a file, and copies its values out. */
#ifndef ACHAR_TENSOR_VIEW_H
#define ACHAR_TENSOR_VIEW_H

#include "tensor/dtype.h"

#define ACHAR_MAX_DIMS 64

/* The arrays are borrowed. The bits say how the bytes differ from the tensor's logical values. */
typedef struct achar_view {
    const achar_dtype *dtype;
    size_t ndim;
    const uint64_t *shape;
    const int64_t *strides; /* in bytes; may be zero or negative */
    bool conj;              /* the bytes hold the conjugates */
    bool neg;               /* the bytes hold the negatives */
    bool swapped;           /* the bytes are in the opposite order to `dtype`'s */
} achar_view;

typedef struct achar_extent {
    uint64_t nbytes; /* of the logical values */
    uint64_t before; /* bytes from the lowest one in use to the first element */
    uint64_t size;   /* from the lowest byte in use to the highest; 0 for an empty tensor */
} achar_extent;

/* Returns false if the view has too many dimensions or a size exceeds INT64_MAX. A view from a file
 * must pass this, or achar_view_fits, before any other function here sees it. */
bool achar_view_measure(const achar_view *view, achar_extent *extent);

/* Whether every element lies in `size` bytes when the first lies `offset` bytes into them. */
bool achar_view_fits(const achar_view *view, uint64_t offset, uint64_t size);

uint64_t achar_view_nbytes(const achar_view *view);

/* Whether the bytes of an element differ from its logical value. */
static inline bool achar_view_is_lazy(const achar_view *view)
{
    return view->conj || view->neg || view->swapped;
}

/* Whether the elements follow each other without gaps, in C or in Fortran order. */
bool achar_view_is_dense(const achar_view *view, bool fortran);

/* How many bytes of values to gather at a time: few enough to stay in the cache, or more for a
 * strided view, since each piece of a transposed one reads across all of its storage. */
static inline size_t achar_view_piece_size(const achar_view *view)
{
    return (size_t)(achar_view_is_dense(view, false) ? 1 : 16) << 20;
}

/* Lists the dimensions from the largest stride to the smallest. Of two with one stride, one of size
 * 1 comes later: that is how torch tells channels-last from contiguous where the bytes are the
 * same. */
void achar_view_order_by_stride(const achar_view *view, uint8_t *order);

/* Whether `order` names each of at most ACHAR_MAX_DIMS dimensions once. */
bool achar_is_permutation(const uint8_t *order, size_t ndim);

/* Fills `strides` for a gapless layout whose dimensions, outermost first, are `order`; without
 * one, C or Fortran order. Reads all of `view` but its strides. False on overflow. */
bool achar_dense_strides(const achar_view *view, const uint8_t *order, bool fortran,
                         int64_t *strides);

/* A grid of runs of contiguous bytes. */
typedef struct achar_box {
    size_t ndim;
    const uint64_t *shape;
    const int64_t *strides;
    uint64_t run;
} achar_box;

/* Bytes that are not in this process's memory: a file's member, an accelerator. Each source is an
 * address space of its own, and NULL stands for memory. Several threads may call `read` at once. */
typedef struct achar_source {
    achar_status (*read)(void *context, uint64_t address, void *dst, size_t size, achar_error *err);
    void *context;
    bool is_remote; /* each read waits for a network, so it pays to have many in progress */
    /* Optional, for a source that can gather by itself. Copies a box's runs in C order. */
    achar_status (*read_box)(void *context, uint64_t address, const achar_box *box, void *dst,
                             achar_error *err);
} achar_source;

/* Copies bytes [begin, begin + size) of the view's logical values in C order to `dst`. The first
 * element is at `address`. The range may cut elements, but must lie within the values. A source is
 * asked only for bytes within the view's extent, and without one this cannot fail. */
achar_status achar_gather(const achar_view *view, const achar_source *source, uint64_t address,
                          uint64_t begin, void *dst, size_t size, achar_error *err);

#endif
