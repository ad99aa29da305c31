#include "ops/export/options.h"

#include <string.h>
#include <strings.h>

#include "base/checked.h"
#include "syntax/decimal.h"
#include "tensor/numbers.h"

const achar_dtype *achar_parse_cast_type(const char *name)
{
    static const char *const nicknames[][2] = {
        {"half", "float16"},  {"fp16", "float16"}, {"f16", "float16"}, {"bf16", "bfloat16"},
        {"float", "float32"}, {"fp32", "float32"}, {"f32", "float32"}, {"double", "float64"},
        {"fp64", "float64"},  {"f64", "float64"},
    };
    if (strncmp(name, "torch.", strlen("torch.")) == 0)
        name += strlen("torch.");
    for (size_t i = 0; i < ACHAR_COUNT(nicknames); i++)
        if (strcasecmp(name, nicknames[i][0]) == 0)
            name = nicknames[i][1];
    const achar_dtype *dtype = achar_dtype_named(name, strlen(name));
    return dtype && achar_can_cast(dtype) ? dtype : NULL;
}

uint64_t achar_parse_size(const char *text)
{
    static const char prefixes[] = "kKmMgGtT";
    char *unit;
    double size = achar_parse_double(text, &unit);
    unit += *unit == ' ';
    const char *prefix = *unit ? strchr(prefixes, *unit) : NULL;
    if (prefix) {
        bool binary = unit[1] == 'i' || unit[1] == 'I';
        unit += 1 + binary;
        for (ptrdiff_t power = (prefix - prefixes) / 2; power >= 0; power--)
            size *= binary ? 1024 : 1000;
    }
    return (!*unit || strcasecmp(unit, "B") == 0) && size >= 1 && size < 0x1p63 ? (uint64_t)size
                                                                                : 0;
}
