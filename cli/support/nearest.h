/* Finds the word that a mistyped one was probably meant to be. */
#ifndef ACHAR_CLI_NEAREST_H
#define ACHAR_CLI_NEAREST_H

#include "base/text.h"

/* Start with `typed` alone. */
typedef struct cli_nearest {
    achar_text typed;
    const char *word; /* the best so far, or NULL if none is near */
    size_t distance;
} cli_nearest;

void cli_consider(cli_nearest *nearest, const char *word);

#endif
