/* Gives Python the library's rules for the names of tensors, wrappers and pickled calls. */
#ifndef ACHAR_EXT_ARCHIVE_NAMES_H
#define ACHAR_EXT_ARCHIVE_NAMES_H

#include "common/compat.h"

int add_names(PyObject *module);

#endif
