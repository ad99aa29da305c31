/* Writes named tensors alone, in the format that the file's suffix names. */
#ifndef ACHAR_EXT_ARCHIVE_EXPORT_TENSORS_H
#define ACHAR_EXT_ARCHIVE_EXPORT_TENSORS_H

#include "module.h"

PyObject *export_tensors(PyObject *module, PyObject *args);

#endif
