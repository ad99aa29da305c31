/* Reads what `Checkpoints` and `Run` note about a step, under the manifest's key `checkpoint`. */
#ifndef ACHAR_OPS_NOTES_H
#define ACHAR_OPS_NOTES_H

#include "read/reader.h"

/* Start from {0}. A value of the wrong type counts as missing. */
typedef struct achar_notes {
    bool has_step, has_metric;
    uint64_t step;
    double metric;

    /* If neither is set, the parameters are finite. */
    bool has_diverged;
    bool is_unscanned; /* some file does not say */
    size_t nan_count;  /* arrays with a NaN, which is no divergence if they always had one */

    achar_text job; /* borrows from the reader */
    bool has_other_job;
} achar_notes;

/* Adds the notes of a file, or of each file that an index names. Add a step's files by rank, since
 * the first metric counts. */
void achar_notes_add(achar_notes *notes, const achar_reader *reader);

static inline bool achar_notes_say_finite(const achar_notes *notes)
{
    return !notes->has_diverged && !notes->is_unscanned;
}

#endif
