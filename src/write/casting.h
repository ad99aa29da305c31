/* Casts tensors to another floating-point type as they are read. Start from {.to = ...}. */
#ifndef ACHAR_WRITE_CASTING_H
#define ACHAR_WRITE_CASTING_H

#include "io/parallel.h"
#include "tensor/tensor.h"

typedef struct achar_casting {
    const achar_dtype *to; /* NULL changes nothing */
    achar_map sources;
    achar_arena arena;
} achar_casting;

bool achar_casting_changes(const achar_casting *casting, const achar_dtype *dtype);

/* Reads the tensor, if need be, to find out whether the cast would overflow. Reads no more bytes
 * than the tensor spans, and adds them to the progress. */
achar_status achar_casting_overflows(const achar_casting *casting, const achar_tensor *tensor,
                                     bool *overflows, achar_progress *progress, achar_error *err);

/* Whether the name alone shows that a tensor is an optimizer's state, which must not be rounded:
 * float16 turns Adam's small second moments into 0, and bfloat16 cannot count steps past 256. */
bool achar_names_optimizer_state(achar_text name);

/* Points a floating-point tensor at a source that lives as long as `casting`. Tensors keep their
 * layout, and those of one type go on sharing what they shared. False when memory runs out. */
bool achar_casting_apply(achar_casting *casting, achar_tensor *tensor);

void achar_casting_free(achar_casting *casting);

#endif
