/* Plan's methods that look for non-finite values, and put the verdict into the manifest.
 * archive.pyi states their contracts. */
#ifndef ACHAR_EXT_ARCHIVE_FINITE_H
#define ACHAR_EXT_ARCHIVE_FINITE_H

#include "views.h"

/* `tensors` are the plan's own. Releases the GIL. */
PyObject *scan_plan(const achar_plan *plan, const tensor_list *tensors, PyObject *args);

PyObject *amend_plan(achar_plan *plan, PyObject *args);

#endif
