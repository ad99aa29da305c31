/* The methods of Plan that other files define. archive.pyi states their contracts. */
#ifndef ACHAR_EXT_ARCHIVE_PLAN_TYPE_H
#define ACHAR_EXT_ARCHIVE_PLAN_TYPE_H

#include "views.h"

#include "formats/achar/writer.h"

/* Looks for non-finite values. `tensors` are the plan's own. Releases the GIL. */
PyObject *scan_plan(const achar_plan *plan, const tensor_list *tensors, PyObject *args);
PyObject *amend_plan(achar_plan *plan, PyObject *args);

/* With these an incremental save moves the tensors' data to packs. Members are numbered from the
 * first that holds a tensor. */
PyObject *list_members(achar_plan *plan, tensor_list *tensors, PyObject *args);
PyObject *read_member(achar_plan *plan, tensor_list *tensors, PyObject *args);
PyObject *drop_members(achar_plan *plan, tensor_list *tensors, PyObject *args);
PyObject *refer_to_packs(achar_plan *plan, tensor_list *tensors, PyObject *args);

#endif
