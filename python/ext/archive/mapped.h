/* Mapped: the range of a file's copy-on-write map that some loaded arrays lie in. */
#ifndef ACHAR_EXT_ARCHIVE_MAPPED_H
#define ACHAR_EXT_ARCHIVE_MAPPED_H

#include "module.h"

#include "io/input.h"

typedef struct Mapped {
    PyObject ob_base;
    achar_mapping range;
    struct Mapped *whole; /* NULL if this is the whole map, which it then owns */
} Mapped;

extern PyType_Spec mapped_spec;

/* Without `whole`, this takes over the map, even if it fails. */
Mapped *mapped_new(module_state *state, achar_mapping range, Mapped *whole);

#endif
