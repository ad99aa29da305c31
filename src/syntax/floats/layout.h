/* The fixed numbers of a coded member; docs/internals/format.md explains them. */
#ifndef ACHAR_SYNTAX_FLOATS_LAYOUT_H
#define ACHAR_SYNTAX_FLOATS_LAYOUT_H

#include "syntax/floats/planes.h"

enum {
    ACHAR_FLOATS_FILTER_SIZE = 3, /* a block starts with its width, filter and base */
    ACHAR_FLOATS_LENGTH_SIZE = 4, /* and then has a length for each part */
    ACHAR_FLOATS_LONGEST_HEADER = ACHAR_FLOATS_FILTER_SIZE +
        ACHAR_MAX_PARTS * ACHAR_FLOATS_LENGTH_SIZE,
    ACHAR_FLOATS_START_SIZE = 8, /* of a block's start, in the index that ends the member */

    /* Zeros fill a block up to this fraction of its size, so that a small file cannot ask for more
     * memory than it could with deflate. */
    ACHAR_FLOATS_MOST_RATIO = 1024,
};

#endif
