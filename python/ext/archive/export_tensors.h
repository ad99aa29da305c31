/* export_tensors: views under their names, with no pickle, in the format that a suffix names. */
#ifndef ACHAR_EXT_ARCHIVE_EXPORT_TENSORS_H
#define ACHAR_EXT_ARCHIVE_EXPORT_TENSORS_H

#include "module.h"

PyObject *export_tensors(PyObject *module, PyObject *args);

#endif
