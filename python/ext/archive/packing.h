/* The methods of Plan with which an incremental save moves the tensors' data to packs. Members are
 * numbered from the first that holds a tensor. */
#ifndef ACHAR_EXT_ARCHIVE_PACKING_H
#define ACHAR_EXT_ARCHIVE_PACKING_H

#include "formats/achar/writer.h"
#include "views.h"

PyObject *list_members(achar_plan *plan, tensor_list *tensors, PyObject *args);
PyObject *read_member(achar_plan *plan, tensor_list *tensors, PyObject *args);
PyObject *drop_members(achar_plan *plan, tensor_list *tensors, PyObject *args);
PyObject *refer_to_packs(achar_plan *plan, tensor_list *tensors, PyObject *args);

#endif
