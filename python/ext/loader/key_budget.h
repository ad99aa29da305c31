/* Bounds the work of hashing and comparing the keys of an untrusted stream.
 *
 * Python hashes a tuple recursively and caches nothing, so a deep one overflows the C stack and one
 * that shares its parts takes exponential time. Numbers hash predictably, so a stream can also make
 * all its keys collide. */
#ifndef ACHAR_LOADER_KEY_BUDGET_H
#define ACHAR_LOADER_KEY_BUDGET_H

#include "common/compat.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct key_budget {
    int64_t steps;     /* remaining */
    PyObject *refusal; /* the exception to raise; borrowed */
    uint32_t *tallies; /* key counts, by container and hash; NULL until one is counted */
    size_t tally_count;
    uint64_t salt;
} key_budget;

/* `key_count` is about how many keys there may be. Clear the budget after use. */
key_budget key_budget_for(int64_t steps, size_t key_count, PyObject *refusal);
void key_budget_clear(key_budget *budget);

/* Deducts `steps`. Returns false, with an exception, if the budget is exceeded. */
bool key_budget_spend(key_budget *budget, int64_t steps);

/* Charges for putting `key` into a dict or set of `size` items. False, with an exception, if the
 * key is too deep or the budget is spent. `container` only tells one container from another. */
bool key_budget_admit(key_budget *budget, PyObject *key, const void *container, Py_ssize_t size);

#endif
