/* A tensor's logical values in C order, a range at a time. */
#ifndef ACHAR_DIGEST_VALUES_H
#define ACHAR_DIGEST_VALUES_H

#include "common/compat.h"

/* digest.pyi states its contract. */
PyObject *read_values(PyObject *module, PyObject *args);

#endif
