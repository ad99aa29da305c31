#include "api/dtype_id.h"

#define ROW(type) [ACHAR_##type] = ACHAR_DTYPE_##type

static const achar_dtype_id ids[ACHAR_NAMED_TYPES] = {
    ROW(BOOL),
    ROW(INT8),
    ROW(INT16),
    ROW(INT32),
    ROW(INT64),
    ROW(UINT8),
    ROW(UINT16),
    ROW(UINT32),
    ROW(UINT64),
    ROW(FLOAT16),
    ROW(BFLOAT16),
    ROW(FLOAT32),
    ROW(FLOAT64),
    ROW(FLOAT8_E4M3FN),
    ROW(FLOAT8_E4M3FNUZ),
    ROW(FLOAT8_E5M2),
    ROW(FLOAT8_E5M2FNUZ),
    ROW(FLOAT8_E8M0FNU),
    ROW(COMPLEX32),
    ROW(COMPLEX64),
    ROW(COMPLEX128),
};

achar_dtype_id achar_dtype_id_of(const achar_dtype *dtype)
{
    return dtype->type < ACHAR_NAMED_TYPES ? ids[dtype->type] : ACHAR_DTYPE_OTHER;
}

const char *achar_dtype_name(achar_dtype_id id)
{
    for (achar_type type = 0; id != ACHAR_DTYPE_OTHER && type < ACHAR_NAMED_TYPES; type++)
        if (ids[type] == id)
            return achar_dtype_of(type)->name;
    return NULL;
}
