/* The state of achar._native.loader. */
#ifndef ACHAR_LOADER_MODULE_H
#define ACHAR_LOADER_MODULE_H

#include "common/compat.h"

/* The attribute names that the loader uses: the first row on loaded objects, the rest on its host.
 */
/* clang-format off */
#define LOADER_NAMES(X) \
    X(__dict__) X(__setstate__) X(add) X(append) X(extend) \
    X(buffer) X(build) X(call) X(culprit) X(decode) X(extension) X(filling) X(find) \
    X(instantiate) X(new) X(persistent) X(popped) X(protocol)
/* clang-format on */

typedef enum name {
#define ENUMERATOR(word) NAME_##word,
    LOADER_NAMES(ENUMERATOR)
#undef ENUMERATOR
    NAME_COUNT
} name;

typedef struct module_state {
    PyObject *names[NAME_COUNT];
    PyObject *malformed; /* pickle.UnpicklingError */
    PyObject *refused;   /* achar.UntrustedError */
} module_state;

#endif
