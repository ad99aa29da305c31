#include "support/nearest.h"

#include <ctype.h>

#include "base/checked.h"

enum {
    LONGEST = 32,
    SHORTEST_START = 3,
};

/* Counts the insertions, deletions, substitutions and swaps of neighbors that turn `a` into `b`. */
static size_t count_edits(achar_text a, achar_text b)
{
    size_t edits[LONGEST + 1][LONGEST + 1];
    for (size_t i = 0; i <= a.size; i++) {
        for (size_t j = 0; j <= b.size; j++) {
            size_t least = i + j;
            if (i && j) {
                bool differs = tolower((unsigned char)a.data[i - 1]) != b.data[j - 1];
                least = achar_min(edits[i - 1][j], edits[i][j - 1]) + 1;
                least = achar_min(least, edits[i - 1][j - 1] + differs);
            }
            if (i > 1 && j > 1 && a.data[i - 1] == b.data[j - 2] && a.data[i - 2] == b.data[j - 1])
                least = achar_min(least, edits[i - 2][j - 2] + 1);
            edits[i][j] = least;
        }
    }
    return edits[a.size][b.size];
}

void cli_consider(cli_nearest *nearest, const char *word)
{
    achar_text typed = nearest->typed, known = achar_text_over(word);
    if (!typed.size || typed.size > LONGEST || known.size > LONGEST)
        return;
    size_t distance = count_edits(typed, known), shorter = achar_min(typed.size, known.size);
    bool is_near =
        (distance < typed.size && distance <= (typed.size + 2) / 3) ||
        (shorter >= SHORTEST_START &&
         (memmem(word, known.size, typed.data, typed.size) || !memcmp(word, typed.data, shorter)));
    if (is_near && (!nearest->word || distance < nearest->distance))
        *nearest = (cli_nearest){typed, word, distance};
}
