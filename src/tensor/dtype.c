#include "tensor/dtype.h"

#include "base/text.h"

#define ROW(id, name_, size_, category_, descr_, safetensors_, per_element_)                       \
    [ACHAR_##id] = {.type = ACHAR_##id,                                                            \
                    .category = ACHAR_CATEGORY_##category_,                                        \
                    .size = (size_),                                                               \
                    .name = (name_),                                                               \
                    .descr = (descr_),                                                             \
                    .safetensors = (safetensors_),                                                 \
                    .per_element = (per_element_)}

#define NATIVE(id, name, size, category, code, safetensors)                                        \
    ROW(id, name, size, category, "'" code "'", safetensors, 1)

/* A type that NPY lacks is a record of one opaque field, so that NumPy sees no integers in it. */
#define WRAPPED(id, name, size, category, safetensors, per_element)                                \
    ROW(id, name, size, category, "[('" name "', '|V" #size "')]", safetensors, per_element)

static const achar_dtype dtypes[ACHAR_NAMED_TYPES] = {
    NATIVE(BOOL, "bool", 1, BOOLEAN, "|b1", "BOOL"),
    NATIVE(INT8, "int8", 1, SIGNED, "|i1", "I8"),
    NATIVE(INT16, "int16", 2, SIGNED, "<i2", "I16"),
    NATIVE(INT32, "int32", 4, SIGNED, "<i4", "I32"),
    NATIVE(INT64, "int64", 8, SIGNED, "<i8", "I64"),
    NATIVE(UINT8, "uint8", 1, UNSIGNED, "|u1", "U8"),
    NATIVE(UINT16, "uint16", 2, UNSIGNED, "<u2", "U16"),
    NATIVE(UINT32, "uint32", 4, UNSIGNED, "<u4", "U32"),
    NATIVE(UINT64, "uint64", 8, UNSIGNED, "<u8", "U64"),
    NATIVE(FLOAT16, "float16", 2, FLOAT, "<f2", "F16"),
    NATIVE(FLOAT32, "float32", 4, FLOAT, "<f4", "F32"),
    NATIVE(FLOAT64, "float64", 8, FLOAT, "<f8", "F64"),
    NATIVE(COMPLEX64, "complex64", 8, COMPLEX, "<c8", "C64"),
    NATIVE(COMPLEX128, "complex128", 16, COMPLEX, "<c16", NULL),
    WRAPPED(BFLOAT16, "bfloat16", 2, FLOAT, "BF16", 1),
    WRAPPED(COMPLEX32, "complex32", 4, COMPLEX, NULL, 1),
    WRAPPED(FLOAT8_E4M3FN, "float8_e4m3fn", 1, FLOAT, "F8_E4M3", 1),
    WRAPPED(FLOAT8_E4M3FNUZ, "float8_e4m3fnuz", 1, FLOAT, "F8_E4M3FNUZ", 1),
    WRAPPED(FLOAT8_E5M2, "float8_e5m2", 1, FLOAT, "F8_E5M2", 1),
    WRAPPED(FLOAT8_E5M2FNUZ, "float8_e5m2fnuz", 1, FLOAT, "F8_E5M2FNUZ", 1),
    WRAPPED(FLOAT8_E8M0FNU, "float8_e8m0fnu", 1, FLOAT, "F8_E8M0", 1),
    WRAPPED(FLOAT4_E2M1FN_X2, "float4_e2m1fn_x2", 1, OPAQUE, "F4", 2),
    WRAPPED(FLOAT6_E2M3FN_X4, "float6_e2m3fn_x4", 3, OPAQUE, "F6_E2M3", 4),
    WRAPPED(FLOAT6_E3M2FN_X4, "float6_e3m2fn_x4", 3, OPAQUE, "F6_E3M2", 4),
    WRAPPED(QINT8, "qint8", 1, OPAQUE, NULL, 1),
    WRAPPED(QUINT8, "quint8", 1, OPAQUE, NULL, 1),
    WRAPPED(QINT32, "qint32", 4, OPAQUE, NULL, 1),
    WRAPPED(QUINT4X2, "quint4x2", 1, OPAQUE, NULL, 1),
    WRAPPED(QUINT2X4, "quint2x4", 1, OPAQUE, NULL, 1),
    WRAPPED(BITS8, "bits8", 1, OPAQUE, NULL, 1),
    WRAPPED(BITS16, "bits16", 2, OPAQUE, NULL, 1),
    WRAPPED(BITS1X8, "bits1x8", 1, OPAQUE, NULL, 1),
    WRAPPED(BITS2X4, "bits2x4", 1, OPAQUE, NULL, 1),
    WRAPPED(BITS4X2, "bits4x2", 1, OPAQUE, NULL, 1),
    WRAPPED(INT1, "int1", 1, OPAQUE, NULL, 1),
    WRAPPED(INT2, "int2", 1, OPAQUE, NULL, 1),
    WRAPPED(INT3, "int3", 1, OPAQUE, NULL, 1),
    WRAPPED(INT4, "int4", 1, OPAQUE, NULL, 1),
    WRAPPED(INT5, "int5", 1, OPAQUE, NULL, 1),
    WRAPPED(INT6, "int6", 1, OPAQUE, NULL, 1),
    WRAPPED(INT7, "int7", 1, OPAQUE, NULL, 1),
    WRAPPED(UINT1, "uint1", 1, OPAQUE, NULL, 1),
    WRAPPED(UINT2, "uint2", 1, OPAQUE, NULL, 1),
    WRAPPED(UINT3, "uint3", 1, OPAQUE, NULL, 1),
    WRAPPED(UINT4, "uint4", 1, OPAQUE, NULL, 1),
    WRAPPED(UINT5, "uint5", 1, OPAQUE, NULL, 1),
    WRAPPED(UINT6, "uint6", 1, OPAQUE, NULL, 1),
    WRAPPED(UINT7, "uint7", 1, OPAQUE, NULL, 1),
};

const achar_dtype *achar_dtype_of(achar_type type)
{
    return &dtypes[type];
}

const achar_dtype *achar_dtype_named(const char *name, size_t length)
{
    for (size_t i = 0; i < ACHAR_NAMED_TYPES; i++)
        if (achar_text_is((achar_text){name, length}, dtypes[i].name))
            return &dtypes[i];
    return NULL;
}

const achar_dtype *achar_dtype_from_safetensors(const char *name, size_t length)
{
    for (size_t i = 0; i < ACHAR_NAMED_TYPES; i++)
        if (dtypes[i].safetensors &&
            achar_text_is((achar_text){name, length}, dtypes[i].safetensors))
            return &dtypes[i];
    return NULL;
}

bool achar_dtype_equal(const achar_dtype *a, const achar_dtype *b)
{
    return a == b || strcmp(a->descr, b->descr) == 0;
}
