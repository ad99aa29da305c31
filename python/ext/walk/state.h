/* The state of the module achar._native.walk. */
#ifndef ACHAR_WALK_STATE_H
#define ACHAR_WALK_STATE_H

#include "common/compat.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define WALK_NAMES(X)                                                                              \
    X(__array_struct__)                                                                            \
    X(__class__)                                                                                   \
    X(__getnewargs__)                                                                              \
    X(__getnewargs_ex__)                                                                           \
    X(__getstate__)                                                                                \
    X(__reduce__)                                                                                  \
    X(__reduce_ex__)                                                                               \
    X(__setstate__)                                                                                \
    X(by_name)                                                                                     \
    X(finish)                                                                                      \
    X(go_on)                                                                                       \
    X(stop)                                                                                        \
    X(hashes_alone)                                                                                \
    X(inline_views)                                                                                \
    X(base)                                                                                        \
    X(dtype)                                                                                       \
    X(metadata)                                                                                    \
    X(reserved)                                                                                    \
    X(prime)                                                                                       \
    X(is_fingerprint)                                                                              \
    X(keeps_stand_ins)                                                                             \
    X(reduces_sets)                                                                                \
    X(reducers_for)                                                                                \
    X(rescue)                                                                                      \
    X(screen)                                                                                      \
    X(screens_data)                                                                                \
    X(borrowers)                                                                                   \
    X(inlining)                                                                                    \
    X(log)                                                                                         \
    X(substitutes)                                                                                 \
    X(templates)

/* Holds only strong references, so that GC traversal can treat it as an array. */
typedef struct {
    PyTypeObject *global_type, *recipe_type, *named_type, *walker_type, *view_type;
    PyObject *save_error;
#define DECLARE_NAME(name) PyObject *name_##name;
    WALK_NAMES(DECLARE_NAME)
#undef DECLARE_NAME
} walk_state;

#endif
