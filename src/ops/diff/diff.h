/* Compares the tensors and plain values of two files, of any formats, by name and by value. */
#ifndef ACHAR_OPS_DIFF_DIFF_H
#define ACHAR_OPS_DIFF_DIFF_H

#include "ops/selection.h"

enum {
    ACHAR_SIDES = 2 /* A and B */
};

typedef struct achar_diff_options {
    bool unwrap;
    const char *strip_prefix; /* or NULL */
    achar_globs select;       /* of tensors and of plain values; none stands for all */
    /* Elements agree if |a - b| <= atol + rtol * |b|, or if both are NaN. Only with `tolerant` can
     * tensors of two numeric types agree. */
    bool tolerant;
    double atol, rtol;
    achar_progress *progress;
} achar_diff_options;

typedef enum achar_difference_kind {
    ACHAR_REMOVED,
    ACHAR_ADDED,
    ACHAR_RESHAPED,
    ACHAR_CHANGED,
} achar_difference_kind;

typedef struct achar_alias {
    const char *name;
    struct achar_alias *next;
} achar_alias;

typedef struct achar_difference {
    achar_difference_kind kind;
    const char *name;
    const achar_entry *a, *b; /* NULL in the file that lacks it */
    /* For a changed tensor. `largest` and `relative` are infinite if a NaN or an infinity is on one
     * side only, and NaN if the elements are not numbers or are absent. */
    uint64_t elements;
    double largest;
    double relative; /* ||b - a|| / ||a||, without the NaNs and infinities that both have */
    uint64_t new_nans, new_infinities; /* elements that are so in B and not in A */
    /* The names that are tied to it in either file, and differ alike. */
    achar_alias *aliases, *last_alias;
} achar_difference;

/* A name that only one file has, for a tensor that both have. It is no difference. */
typedef struct achar_spare_name {
    const char *name;
    size_t side;
} achar_spare_name;

/* A plain value that both files hold. `a` and `b` are JSON summaries, which may look alike. */
typedef struct achar_value_difference {
    const char *name, *a, *b;
} achar_value_difference;

/* Borrows from the name lists' readers. */
typedef struct achar_diff {
    achar_difference *differences; /* in A's order, and then what B adds */
    size_t count, same_count;      /* the second counts names */
    achar_spare_name *spare_names;
    size_t spare_count;
    bool lacks_prefix; /* no name of either file has the prefix to strip */
    achar_value_difference *values;
    size_t value_count, value_capacity;
    achar_arena arena;
    size_t failed_side; /* after a failure: 0 if it arose in A, 1 if in B, or ACHAR_SIDES */
} achar_diff;

/* The caller frees the diff, whatever the status. */
achar_status achar_diff_files(achar_diff *diff, const achar_name_list *a, const achar_name_list *b,
                              const achar_diff_options *options, achar_error *err);

void achar_diff_free(achar_diff *diff);

#endif
