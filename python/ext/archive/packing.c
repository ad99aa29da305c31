/* Implements the methods of Plan with which an incremental save moves data to packs. */
#include "plan_type.h"

#include "base/checked.h"
#include "formats/achar/plan.h"
#include "reader_type.h"

static size_t count_members(const achar_plan *plan)
{
    return plan->payload_count - plan->first_tensor;
}

static achar_payload *payload_of(achar_plan *plan, PyObject *number)
{
    size_t index = index_from_python(number, count_members(plan));
    return index == ACHAR_NONE ? NULL : &plan->payloads[plan->first_tensor + index];
}

static uint64_t size_of(const achar_payload *payload)
{
    return payload->lead + achar_view_nbytes(&payload->view);
}

static PyObject *describe_member(const achar_plan *plan, size_t index)
{
    const achar_payload *payload = &plan->payloads[plan->first_tensor + index];
    const achar_dtype *dtype = payload->numbers;
    if (!achar_dtype_is_static(dtype) || size_of(payload) % dtype->size)
        dtype = achar_dtype_of(ACHAR_UINT8);
    return Py_BuildValue("sKK", dtype->name, (unsigned long long)dtype->size,
                         (unsigned long long)size_of(payload));
}

static PyObject *describe_entry(const achar_plan *plan, size_t index)
{
    return plan->placements[index].dense
               ? PyLong_FromSize_t(plan->table.entries[index].member - plan->first_tensor)
               : Py_NewRef(Py_None);
}

static PyObject *list_of(const achar_plan *plan, size_t count,
                         PyObject *(*describe)(const achar_plan *, size_t))
{
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *item = describe(plan, i);
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item) < 0)
            Py_CLEAR(list);
    }
    return list;
}

PyObject *list_members(achar_plan *plan, tensor_list *Py_UNUSED(tensors), PyObject *Py_UNUSED(args))
{
    PyObject *members = list_of(plan, count_members(plan), describe_member);
    return members ? Py_BuildValue("NN", members,
                                   list_of(plan, plan->table.entry_count, describe_entry))
                   : NULL;
}

PyObject *read_member(achar_plan *plan, tensor_list *tensors, PyObject *args)
{
    PyObject *number;
    unsigned long long begin, size;
    if (!PyArg_ParseTuple(args, "OKK:read", &number, &begin, &size))
        return NULL;
    const achar_payload *payload = payload_of(plan, number);
    if (!payload)
        return NULL;
    begin = achar_min(begin, size_of(payload));
    size = achar_min(size, size_of(payload) - begin);
    if (payload->plain && !payload->lead && size)
        return PyMemoryView_FromMemory((char *)(uintptr_t)(payload->address + begin),
                                       (Py_ssize_t)size, PyBUF_READ);
    PyObject *copy = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    if (!copy)
        return NULL;
    size_t member = (size_t)(payload - plan->payloads);
    uint32_t crc = 0;
    achar_error err;
    PyThreadState *thread = PyEval_SaveThread();
    achar_status status =
        achar_plan_render(plan, member, plan->table.members[member].data_offset + begin,
                          (unsigned char *)PyBytes_AS_STRING(copy), size, &crc, &err);
    PyEval_RestoreThread(thread);
    if (tensor_list_finish(tensors, status, &err, NULL) < 0)
        Py_CLEAR(copy);
    return copy;
}

PyObject *drop_members(achar_plan *plan, tensor_list *Py_UNUSED(tensors), PyObject *args)
{
    static const uint64_t none = 0;
    static const int64_t stride = 1;
    PyObject *numbers;
    if (!PyArg_ParseTuple(args, "O!:drop", &PyTuple_Type, &numbers))
        return NULL;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(numbers); i++) {
        achar_payload *payload = payload_of(plan, PyTuple_GET_ITEM(numbers, i));
        if (!payload)
            return NULL;
        payload->view = (achar_view){
            .dtype = achar_dtype_of(ACHAR_UINT8), .ndim = 1, .shape = &none, .strides = &stride};
    }
    Py_RETURN_NONE;
}

PyObject *refer_to_packs(achar_plan *plan, tensor_list *tensors, PyObject *args)
{
    PyObject *names, *pairs;
    if (!PyArg_ParseTuple(args, "O!O!:refer", &PyTuple_Type, &names, &PyTuple_Type, &pairs))
        return NULL;
    size_t pack_count = (size_t)PyTuple_GET_SIZE(names), count = count_members(plan);
    if ((size_t)PyTuple_GET_SIZE(pairs) != count || !count)
        return PyErr_Format(PyExc_ValueError, "each of %zu members needs a place", count);
    const char **packs =
        (const char **)achar_arena_array(&tensors->arena, pack_count, sizeof *packs);
    achar_pack_place *places = achar_arena_array(&tensors->arena, count, sizeof *places);
    if (!packs || !places)
        return PyErr_NoMemory();
    for (size_t i = 0; i < pack_count; i++)
        if (!(packs[i] = PyUnicode_AsUTF8(PyTuple_GET_ITEM(names, (Py_ssize_t)i))))
            return NULL;
    for (size_t i = 0; i < count; i++) {
        unsigned long long pack, entry;
        if (!PyArg_Parse(PyTuple_GET_ITEM(pairs, (Py_ssize_t)i), "(KK)", &pack, &entry))
            return NULL;
        places[i] = (achar_pack_place){pack, entry};
    }
    achar_error err;
    achar_status status = achar_plan_refer(plan, packs, pack_count, places, &err);
    return call_finish(status, &err, NULL, WRITING) < 0 ? NULL
                                                        : PyLong_FromUnsignedLongLong(plan->size);
}
