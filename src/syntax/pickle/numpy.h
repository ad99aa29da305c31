/* Recognizes NumPy's arrays and scalars among a pickle's inert values. */
#ifndef ACHAR_SYNTAX_PICKLE_NUMPY_H
#define ACHAR_SYNTAX_PICKLE_NUMPY_H

#include "base/buffer.h"
#include "syntax/pickle/values.h"
#include "tensor/view.h"

typedef struct achar_pickled_array {
    const achar_value *dtype;
    const achar_value *shape; /* a tuple; NULL for a scalar */
    const achar_value *order; /* a tuple of the dimensions in memory, outermost first, or NULL */
    const achar_value *data;  /* for achar_pickled_bytes */
    bool fortran;
} achar_pickled_array;

/* False for any other value, and for an array of Python objects. */
bool achar_as_numpy_array(const achar_value *value, achar_pickled_array *array);

bool achar_is_jax_array(const achar_value *value);
bool achar_is_masked_array(const achar_value *value);

/* Returns an array's (version, shape, dtype, fortran, data, ...) unchecked, or NULL. A masked
 * array's has the mask next. */
achar_value *achar_numpy_array_state(const achar_value *value);

/* Gives a view that has its dtype the array's shape and strides. */
achar_status achar_pickled_layout(const achar_pickled_array *array, achar_arena *arena,
                                  achar_view *view, achar_error *err);

/* Fails with ACHAR_E_CORRUPT, ACHAR_E_LIMIT or ACHAR_E_MEMORY. */
achar_status achar_pickled_dtype(const achar_value *value, achar_arena *arena,
                                 const achar_dtype **dtype, achar_error *err);

int64_t achar_pickled_item_size(const achar_value *dtype);
bool achar_pickled_dtype_has_objects(const achar_value *dtype);

/* Whether it has no fields, subarray or metadata. */
bool achar_pickled_dtype_is_simple(const achar_value *dtype);

/* Returns the value that holds the contents of a pickled `bytes` or `bytearray`, or NULL. For
 * `bytes()` that is an empty tuple. */
const achar_value *achar_pickled_data(const achar_value *value);

/* Gets the bytes of such a value other than a range, borrowed or in the arena. Protocol 2 stores
 * them as Latin-1 text. */
achar_status achar_pickled_bytes(const achar_value *data, achar_arena *arena, achar_text *bytes,
                                 achar_error *err);

/* Appends a NumPy integer or string as a tensor's name spells it. False for any other value. */
bool achar_put_numpy_key(achar_buffer *name, const achar_value *key);

#endif
