/* Element types: every one of torch and safetensors, and any other that NumPy can describe. */
#ifndef ACHAR_TENSOR_DTYPE_H
#define ACHAR_TENSOR_DTYPE_H

#include <stdbool.h>

#include "achar.h"
#include "base/arena.h"

/* The size of the widest named type. */
#define ACHAR_WIDEST_NUMBER 16

/* The numbers are not part of any format. */
typedef enum achar_type {
    ACHAR_BOOL,
    ACHAR_INT8,
    ACHAR_INT16,
    ACHAR_INT32,
    ACHAR_INT64,
    ACHAR_UINT8,
    ACHAR_UINT16,
    ACHAR_UINT32,
    ACHAR_UINT64,
    ACHAR_FLOAT16,
    ACHAR_FLOAT32,
    ACHAR_FLOAT64,
    ACHAR_COMPLEX64,
    ACHAR_COMPLEX128,
    ACHAR_BFLOAT16,
    ACHAR_COMPLEX32,
    ACHAR_FLOAT8_E4M3FN,
    ACHAR_FLOAT8_E4M3FNUZ,
    ACHAR_FLOAT8_E5M2,
    ACHAR_FLOAT8_E5M2FNUZ,
    ACHAR_FLOAT8_E8M0FNU,
    ACHAR_FLOAT4_E2M1FN_X2,
    ACHAR_FLOAT6_E2M3FN_X4,
    ACHAR_FLOAT6_E3M2FN_X4,
    ACHAR_QINT8,
    ACHAR_QUINT8,
    ACHAR_QINT32,
    ACHAR_QUINT4X2,
    ACHAR_QUINT2X4,
    ACHAR_BITS8,
    ACHAR_BITS16,
    ACHAR_BITS1X8,
    ACHAR_BITS2X4,
    ACHAR_BITS4X2,
    ACHAR_INT1,
    ACHAR_INT2,
    ACHAR_INT3,
    ACHAR_INT4,
    ACHAR_INT5,
    ACHAR_INT6,
    ACHAR_INT7,
    ACHAR_UINT1,
    ACHAR_UINT2,
    ACHAR_UINT3,
    ACHAR_UINT4,
    ACHAR_UINT5,
    ACHAR_UINT6,
    ACHAR_UINT7,
    ACHAR_NAMED_TYPES,               /* how many come before */
    ACHAR_OTHER = ACHAR_NAMED_TYPES, /* strings, dates, records and long doubles */
    ACHAR_OBJECT,                    /* holds Python objects, so its NPY data is a pickle */
} achar_type;

typedef enum achar_category {
    ACHAR_CATEGORY_OPAQUE,
    ACHAR_CATEGORY_BOOLEAN,
    ACHAR_CATEGORY_SIGNED,
    ACHAR_CATEGORY_UNSIGNED,
    ACHAR_CATEGORY_FLOAT,
    ACHAR_CATEGORY_COMPLEX,
} achar_category;

/* The named little-endian types are static, one object each. The rest live in an arena. */
typedef struct achar_dtype {
    achar_type type; /* '>f4' is ACHAR_FLOAT32 with `big_endian` set */
    achar_category category;
    bool big_endian;         /* of a simple type; a record's fields each have their own order */
    bool has_padding;        /* a record with bytes outside its fields */
    uint64_t size;           /* of one element, in bytes; 0 is possible, as in 'S0' */
    const char *name;        /* torch's or NumPy's: float32, bytes24, datetime64[ns], void576 */
    const char *descr;       /* the Python literal of an NPY header, in UTF-8, quotes included */
    const char *safetensors; /* its name there, or NULL */
    unsigned per_element;    /* more than 1 for a sub-byte type, as safetensors counts */
} achar_dtype;

/* `type` is below ACHAR_NAMED_TYPES. */
const achar_dtype *achar_dtype_of(achar_type type);

/* These return NULL for a name that no static type has. */
const achar_dtype *achar_dtype_named(const char *name, size_t length);
const achar_dtype *achar_dtype_from_safetensors(const char *name, size_t length);

/* Parses the descr literal at the start of untrusted UTF-8 `literal`, such as '<f4' or
 * [('x', '>i2', (3,))], quotes included. Gives the static type if there is one, also for
 * [('bfloat16', '|V2')]. With `used`, other text may follow, and the literal's length goes there.
 * Fails with ACHAR_E_CORRUPT, ACHAR_E_LIMIT or ACHAR_E_MEMORY. */
achar_status achar_dtype_from_descr(const achar_dtype **dtype, achar_arena *arena,
                                    const char *literal, size_t length, size_t *used,
                                    achar_error *err);

/* Returns `dtype->size` bytes in `arena`: 0 for padding, and 0xFF within a field. NULL when memory
 * runs out. */
const unsigned char *achar_dtype_field_mask(const achar_dtype *dtype, achar_arena *arena);

/* Whether the name alone identifies the type. */
static inline bool achar_dtype_is_static(const achar_dtype *dtype)
{
    return dtype->type < ACHAR_NAMED_TYPES && !dtype->big_endian;
}

bool achar_dtype_equal(const achar_dtype *a, const achar_dtype *b);

#endif
