/* Translates between element types and their frozen numbers in achar.h. */
#ifndef ACHAR_API_DTYPE_ID_H
#define ACHAR_API_DTYPE_ID_H

#include "tensor/dtype.h"

achar_dtype_id achar_dtype_id_of(const achar_dtype *dtype);

#endif
