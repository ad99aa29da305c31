/* Converts entries, shapes and strides between C and Python. */
#ifndef ACHAR_EXT_ARCHIVE_ENTRY_H
#define ACHAR_EXT_ARCHIVE_ENTRY_H

#include "module.h"

#include "tensor/table.h"

PyTypeObject *entry_type_new(void);
PyObject *entry_to_python(module_state *state, const achar_entry *entry);

/* Decodes text from a file, which need not be valid UTF-8. */
PyObject *name_to_python(const char *name);

PyObject *shape_to_python(const achar_view *view);

/* Parses a shape and strides into `sizes` and `steps` (ACHAR_MAX_DIMS each), points `view` at them,
 * and checks for overflow. `view->dtype` must be set. */
int dimensions_from_python(achar_view *view, PyObject *shape, PyObject *strides, uint64_t *sizes,
                           int64_t *steps);

#endif
