/* A tensor that is to be written, in any format. */
#ifndef ACHAR_TENSOR_TENSOR_H
#define ACHAR_TENSOR_TENSOR_H

#include "base/text.h"
#include "tensor/table.h"

typedef struct achar_tensor {
    /* Unescaped names of any length, the preferred one first. The writer escapes and shortens them
     * and makes them unique. A tensor without a name is called arr_0. */
    const achar_bytes *names;
    size_t name_count;
    /* Priority: the lowest rank, and then the earliest tensor, keeps a contested name and gives its
     * name to a shared member. */
    int rank;

    achar_view view;
    const achar_source *source; /* NULL for memory; only tensors of one source can overlap */
    uint64_t address;           /* of the first element */
    achar_traits traits;        /* for a live torch tensor, conj and neg are the view's */
    const uint8_t *order; /* as an entry's, when the data is not in the order to restore; or NULL */
    bool absent;          /* only name, dtype, shape and traits are used */
} achar_tensor;

#endif
