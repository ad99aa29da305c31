/* Finds the floating-point tensors that --dtype must not cast. */
#ifndef ACHAR_OPS_CONVERT_CAST_EXEMPT_H
#define ACHAR_OPS_CONVERT_CAST_EXEMPT_H

#include "ops/convert/convert.h"

/* Why an entry keeps its type. */
typedef enum achar_exemption {
    ACHAR_NOT_EXEMPT,
    ACHAR_EXEMPT_PART, /* a quantized tensor's scales, or bytes that the pickle reinterprets */
    ACHAR_EXEMPT_OPTIMIZER,
    ACHAR_EXEMPT_OVERFLOW,
    ACHAR_EXEMPT_SHARED, /* it shares memory with an exempt entry, and a cast would part them */
} achar_exemption;

/* Fills `exempt`, which has a zeroed item for each entry. Reads the rows that are `taken`. */
achar_status achar_find_cast_exempt(const achar_name_list *name_list, const bool *taken,
                                    const achar_export_options *options, bool keeps_object,
                                    achar_exemption *exempt, achar_error *err);

#endif
