/* Casts tensors to another floating-point type as they are read. Start from {.to = ...}. */
#ifndef ACHAR_WRITE_CASTING_H
#define ACHAR_WRITE_CASTING_H

#include "tensor/tensor.h"

typedef struct achar_casting {
    const achar_dtype *to; /* NULL changes nothing */
    achar_map sources;
    achar_arena arena;
} achar_casting;

bool achar_casting_changes(const achar_casting *casting, const achar_dtype *dtype);

/* Points a floating-point tensor at a source that lives as long as `casting`. Tensors keep their
 * layout, and those of one type go on sharing what they shared. False when memory runs out. */
bool achar_casting_apply(achar_casting *casting, achar_tensor *tensor);

void achar_casting_free(achar_casting *casting);

#endif
