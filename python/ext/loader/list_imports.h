/* Lists the names in a pickle without running any of it. */
#ifndef ACHAR_LOADER_LIST_IMPORTS_H
#define ACHAR_LOADER_LIST_IMPORTS_H

#include "module.h"

/* Returns a dict whose keys are the (module, qualname) pairs, in stream order. */
PyObject *list_imports(const module_state *module, const void *pickle, size_t size);

#endif
