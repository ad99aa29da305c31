/* Makes and fills tuples, lists, dicts and sets. */
#include "machine.h"

static inline bool admit(machine *m, PyObject *key, PyObject *container, Py_ssize_t size)
{
    if (!m->keys || (PyUnicode_CheckExact(key) && PyUnicode_GET_LENGTH(key) < 256))
        return true;
    return key_budget_admit(m->keys, key, container, size);
}

/* Moves the references off the stack without changing any reference count. */
static void move_out(machine *m, size_t first, PyObject **items)
{
    for (size_t i = first; i < m->height; i++)
        *items++ = m->stack[i];
    m->height = first;
}

bool container_tuple(machine *m, size_t first)
{
    PyObject *tuple = PyTuple_New((Py_ssize_t)(m->height - first));
    if (tuple)
        move_out(m, first, PySequence_Fast_ITEMS(tuple));
    return machine_push(m, tuple);
}

bool container_list(machine *m, size_t first)
{
    PyObject *list = PyList_New((Py_ssize_t)(m->height - first));
    if (list)
        move_out(m, first, PySequence_Fast_ITEMS(list));
    return machine_push(m, list);
}

static inline bool set_items(machine *m, PyObject *target, size_t first)
{
    if ((m->height - first) % 2)
        return machine_malformed(m, "a key has no value");
    PyObject **item = m->stack + first, **end = m->stack + m->height;
    if (!m->keys && PyDict_CheckExact(target)) {
        while (item < end && PyDict_SetItem(target, item[0], item[1]) == 0)
            item += 2;
    } else {
        while (item < end &&
               admit(m, item[0], target, PyDict_Check(target) ? PyDict_GET_SIZE(target) : 0) &&
               PyObject_SetItem(target, item[0], item[1]) == 0)
            item += 2;
    }
    if (item < end)
        return false;
    machine_drop_to(m, first);
    return true;
}

static bool add_to_set(machine *m, PyObject *set, size_t first)
{
    for (size_t i = first; i < m->height; i++)
        if (!admit(m, m->stack[i], set, PySet_GET_SIZE(set)) || PySet_Add(set, m->stack[i]) < 0)
            return false;
    machine_drop_to(m, first);
    return true;
}

bool container_dict(machine *m, size_t first)
{
    PyObject *dict = PyDict_New();
    if (dict && !set_items(m, dict, first))
        Py_CLEAR(dict);
    return machine_push(m, dict);
}

bool container_frozenset(machine *m, size_t first)
{
    PyObject *set = PyFrozenSet_New(NULL);
    if (set && !add_to_set(m, set, first))
        Py_CLEAR(set);
    return machine_push(m, set);
}

/* Returns the container to fill (borrowed) for the object below `first`. A supervised load asks the
 * host, unless it made the object itself and its type is `usual`. */
static inline PyObject *target_under(machine *m, size_t first, PyTypeObject *usual)
{
    if (!machine_has(m, m->height - first + 1))
        return NULL;
    PyObject *target = m->stack[first - 1];
    if (!m->foreign)
        return target;
    int needs_host = Py_IS_TYPE(target, usual) ? machine_set_has(m->foreign, target) : 1;
    if (needs_host <= 0)
        return needs_host == 0 ? target : NULL;
    PyObject *answer = machine_ask(m, filling, target, (PyObject *)usual);
    Py_XDECREF(answer); /* it is the target, or the target holds it */
    return answer;
}

static bool call_on_each(machine *m, PyObject *target, name method, size_t first)
{
    for (size_t i = first; i < m->height; i++) {
        PyObject *result = PyObject_CallMethodOneArg(target, m->module->names[method], m->stack[i]);
        if (!result)
            return false;
        Py_DECREF(result);
    }
    machine_drop_to(m, first);
    return true;
}

static bool extend(machine *m, PyObject *target, size_t first)
{
    PyObject *method;
    if (PyObject_GetOptionalAttr(target, m->module->names[NAME_extend], &method) < 0)
        return false;
    if (!method)
        return call_on_each(m, target, NAME_append, first);
    PyObject *result =
        container_list(m, first) ? PyObject_CallOneArg(method, machine_peek(m, 0)) : NULL;
    machine_drop_to(m, first);
    Py_XDECREF(result);
    Py_DECREF(method);
    return result != NULL;
}

static bool append_to_list(machine *m, PyObject *list, size_t first)
{
    Py_ssize_t end = PyList_GET_SIZE(list);
    if (m->height - first == 1) {
        if (PyList_Append(list, m->stack[first]) < 0)
            return false;
    } else if (!container_list(m, first) || PyList_SetSlice(list, end, end, m->stack[first]) < 0) {
        return false;
    }
    machine_drop_to(m, first);
    return true;
}

static bool failed_on(machine *m, PyObject *target)
{
    machine_locate_error(m, (PyObject *)Py_TYPE(target));
    return false;
}

bool container_append(machine *m, size_t first)
{
    PyObject *target = target_under(m, first, &PyList_Type);
    if (!target || first == m->height)
        return target != NULL;
    if (PyList_CheckExact(target))
        return append_to_list(m, target, first);
    return extend(m, target, first) || failed_on(m, target);
}

bool container_set_items(machine *m, size_t first)
{
    PyObject *target = target_under(m, first, &PyDict_Type);
    return target && (set_items(m, target, first) || failed_on(m, target));
}

bool container_add(machine *m, size_t first)
{
    PyObject *target = target_under(m, first, &PySet_Type);
    if (!target)
        return false;
    if (PySet_Check(target))
        return add_to_set(m, target, first) || failed_on(m, target);
    return call_on_each(m, target, NAME_add, first) || failed_on(m, target);
}
