/* Finds the instances that may share their __dict__, which a load would otherwise copy.
 *
 * They are written as usual, so that every reader understands them. The session then adds a call
 * that joins them again, after the object. */
#include "walk.h"

int note_dict(walker *w, PyObject *obj, PyObject *dict, PyObject *state, Py_ssize_t own_references)
{
    if (sharing_of(dict, own_references, MET_ONCE) == MET_ONCE || !PyDict_CheckExact(dict) ||
        w->for_digest)
        return 0;
    if (!memo_find(&w->shared_index, dict) &&
        memo_add(&w->shared_index, dict, memo_find(&w->memo, dict) != NULL, NONE) < 0)
        return -1;
    shared_dict *added = array_append(&w->shared);
    if (!added)
        return -1;
    *added = (shared_dict){Py_NewRef(obj), dict, state == dict};
    return 0;
}

void note_dict_met_again(walker *w, PyObject *dict)
{
    memo_entry *entry = memo_find(&w->shared_index, dict);
    if (entry)
        entry->slot = 1;
}

PyObject *list_shared_dicts(const walker *w)
{
    PyObject *all = PyList_New(0);
    for (uint32_t i = 0; all && i < w->shared.count; i++) {
        const shared_dict *each = &w->shared.items[i];
        const memo_entry *noted = memo_find(&w->shared_index, each->dict);
        bool is_elsewhere =
            each->is_state ? noted && noted->slot : memo_find(&w->memo, each->dict) != NULL;
        PyObject *item = PyTuple_Pack(3, each->obj, each->dict, is_elsewhere ? Py_True : Py_False);
        if (!item || PyList_Append(all, item) < 0)
            Py_CLEAR(all);
        Py_XDECREF(item);
    }
    return all;
}

void clear_shared_dicts(walker *w)
{
    while (w->shared.count > 0)
        Py_DECREF(w->shared.items[--w->shared.count].obj);
    array_free(&w->shared);
    memo_clear(&w->shared_index);
}

PyObject *set_dict(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *obj, *dict;
    if (!PyArg_ParseTuple(args, "OO!:set_dict", &obj, &PyDict_Type, &dict))
        return NULL;
    /* The interpreter caches what it finds in the dicts of these. */
    if (PyType_Check(obj) || PyModule_Check(obj))
        return PyErr_Format(PyExc_TypeError, "a class or a module cannot be given another dict");
    if (PyObject_GenericSetDict(obj, dict, NULL) < 0)
        return NULL;
    Py_RETURN_NONE;
}
