/* Recognizes NumPy's arrays and scalars among a pickle's inert values. */
#ifndef ACHAR_SYNTAX_PICKLE_NUMPY_H
#define ACHAR_SYNTAX_PICKLE_NUMPY_H

#include "syntax/pickle/values.h"
#include "tensor/dtype.h"

typedef struct achar_pickled_array {
    const achar_value *dtype;
    const achar_value *shape; /* a tuple; NULL for a scalar */
    const achar_value *order; /* a tuple of the dimensions in memory, outermost first, or NULL */
    const achar_value *data;  /* for achar_pickled_bytes */
    bool fortran;
} achar_pickled_array;

/* False for any other value, and for an array of Python objects. */
bool achar_as_numpy_array(const achar_value *value, achar_pickled_array *array);

/* Fails with ACHAR_E_CORRUPT, ACHAR_E_LIMIT or ACHAR_E_MEMORY. */
achar_status achar_pickled_dtype(const achar_value *value, achar_arena *arena,
                                 const achar_dtype **dtype, achar_error *err);

/* Gets an array's bytes, borrowed or in the arena. Protocol 2 stores them as Latin-1 text. */
achar_status achar_pickled_bytes(const achar_value *data, achar_arena *arena, achar_text *bytes,
                                 achar_error *err);

#endif
