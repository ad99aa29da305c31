/* Rows of the tensor table, and their shapes and strides, as Python objects. */
#ifndef ACHAR_EXT_ARCHIVE_ENTRY_H
#define ACHAR_EXT_ARCHIVE_ENTRY_H

#include "module.h"

#include "tensor/table.h"

PyTypeObject *entry_type_new(void);
PyObject *entry_to_python(module_state *state, const achar_entry *entry);

/* Text from a file, which need not be UTF-8. */
PyObject *name_to_python(const char *name);

PyObject *shape_to_python(const achar_view *view);

/* Reads `view`'s dimensions into arrays of ACHAR_MAX_DIMS, which it then points to, and checks that
 * they can be measured. `view` has its dtype already. */
int dimensions_from_python(achar_view *view, PyObject *shape, PyObject *strides, uint64_t *sizes,
                           int64_t *steps);

#endif
