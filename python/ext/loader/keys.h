/* Bounds the work of hashing and comparing the keys of an untrusted stream.
 *
 * Python hashes a tuple by recursion and remembers nothing, so a deep one overflows the C stack
 * and one that shares its parts takes forever. Numbers hash predictably, so a stream can also make
 * all its keys collide. */
#ifndef ACHAR_LOADER_KEYS_H
#define ACHAR_LOADER_KEYS_H

#include "compat.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct key_budget {
    int64_t steps;     /* that are left */
    PyObject *refusal; /* the exception to raise; borrowed */
    PyObject *seen;    /* a dict: how many keys of each container have each hash. Owned, or NULL */
} key_budget;

/* Charges for putting `key` into a dict or set of `size` items. False, with an exception, if the
 * key is too deep or the budget is spent. `container` only tells one container from another. */
bool key_budget_admit(key_budget *budget, PyObject *key, const void *container, Py_ssize_t size);

#endif
