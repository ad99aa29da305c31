/* Decides which tensor of one file is compared with which of the other, and under what name. */
#ifndef ACHAR_OPS_DIFF_PAIRING_H
#define ACHAR_OPS_DIFF_PAIRING_H

#include "ops/diff/diff.h"

typedef struct achar_pair {
    const char *name;
    const achar_row *rows[ACHAR_SIDES]; /* NULL in the file that lacks the tensor */
    /* Set for a file that lacks the name, but has the tensor under a name that it is tied to. */
    bool lacks_name[ACHAR_SIDES];
} achar_pair;

typedef struct achar_pairing {
    achar_pair *pairs; /* the selected ones: A's, then what B adds, then those with `lacks_name` */
    size_t count;
    achar_renaming renamings[ACHAR_SIDES];
    achar_selection selection;
    /* The prefix, for a file that is taken to have lost it already. Otherwise NULL. */
    const char *lost_prefixes[ACHAR_SIDES];
    achar_arena arena;
} achar_pairing;

/* The caller frees the pairing, whatever the status. */
achar_status achar_pair_files(achar_pairing *pairing, const achar_name_list *const lists[],
                              const achar_diff_options *options, size_t *failed_side,
                              achar_error *err);

void achar_pairing_free(achar_pairing *pairing);

#endif
