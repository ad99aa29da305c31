/* Lists what a conversion's input has and its output lacks. */
#ifndef ACHAR_OPS_CONVERT_LEFT_BEHIND_H
#define ACHAR_OPS_CONVERT_LEFT_BEHIND_H

#include "ops/convert/convert.h"

enum {
    ACHAR_LEFT_TENSORS,
    ACHAR_LEFT_VALUES,
    ACHAR_LEFT_CODE,
    ACHAR_LEFT_METADATA,
    ACHAR_LEFT_KINDS
};

typedef struct achar_left_names {
    const char **names;
    size_t count;
} achar_left_names;

/* Borrows from the conversion and the reader. The caller frees `arena`. */
typedef struct achar_left_behind {
    achar_left_names kinds[ACHAR_LEFT_KINDS];
    achar_arena arena;
} achar_left_behind;

/* The conversion needs `reads_lost`. A lack of memory shortens the lists, and the caller's budget
 * reports that. */
void achar_left_behind_list(achar_left_behind *left, const achar_conversion *conversion,
                            const achar_reader *reader);

#endif
