/* Checks every checksum and header of an open file. */
#ifndef ACHAR_READ_VERIFY_H
#define ACHAR_READ_VERIFY_H

#include "read/reader.h"

/* Indexes and text borrow from the reader and from `arena`. */
typedef struct achar_verdict {
    /* For each member of the table, what is wrong with it, or NULL. A tensor is damaged if its
     * member is. */
    const char **faults;
    size_t damaged_members;
    size_t absent_tensors;

    /* The same, for display: each damaged or absent tensor, then each other damaged member. */
    achar_finding *findings;
    size_t finding_count;

    /* Bytes of data that a checksum covers, and bytes for which the format has none. */
    uint64_t checked_bytes;
    uint64_t unchecked_bytes;
    bool has_checksums; /* false if there was only the structure to check */

    achar_arena arena;
} achar_verdict;

/* Damage is recorded in the verdict and is not a failure. Sets `progress->total`. The caller frees
 * the verdict, whatever the status. */
achar_status achar_reader_verify(const achar_reader *reader, achar_verdict *verdict,
                                 achar_progress *progress, achar_error *err);

void achar_verdict_free(achar_verdict *verdict);

/* The members of packs that were found valid. Start from {0}. */
typedef struct achar_verified {
    achar_map members;
    achar_arena arena;
} achar_verified;

/* Like achar_reader_verify, for one of several steps that were opened by path: it passes over what
 * is in `verified`, and adds to that. Damage is read again, so that each step reports it. */
achar_status achar_reader_verify_rest(const achar_reader *reader, achar_verified *verified,
                                      achar_verdict *verdict, achar_progress *progress,
                                      achar_error *err);

void achar_verified_free(achar_verified *verified);

#endif
