/* Computes statistics of a tensor's values. A complex number counts as its magnitude. */
#ifndef ACHAR_OPS_STATS_H
#define ACHAR_OPS_STATS_H

#include "read/reader.h"
#include "tensor/numbers.h"

#define ACHAR_MOST_BINS 10

/* Everything after the first three counts is of the finite values, if there are any. */
typedef struct achar_stats {
    uint64_t nans, infinities, finite;
    double min, max, mean, deviation;
    bool integral; /* if set, `least` and `greatest` are the exact range */
    achar_integer least, greatest;

    /* Bin i holds edges[i] <= x < edges[i + 1], and the last one its upper edge too. */
    size_t bin_count;
    double edges[ACHAR_MOST_BINS + 1];
    uint64_t bins[ACHAR_MOST_BINS];
} achar_stats;

/* Reads the tensor twice. All is zero for a type that is not numeric. */
achar_status achar_stats_compute(const achar_reader *reader, const achar_entry *entry,
                                 achar_stats *stats, achar_progress *progress, achar_error *err);

#endif
