/* Runs the opcodes that import names, make calls and set states. */
#include "machine.h"

PyObject *object_named(machine *m, const achar_op *op)
{
    if (op->size == 0 || op->name_size == 0) {
        machine_malformed(m, "a global has an empty name");
        return NULL;
    }
    PyObject *module = PyUnicode_DecodeUTF8((const char *)op->data, (Py_ssize_t)op->size, NULL);
    PyObject *qualname =
        module ? PyUnicode_DecodeUTF8((const char *)op->name, (Py_ssize_t)op->name_size, NULL)
               : NULL;
    PyObject *found = qualname ? machine_ask(m, find, module, qualname) : NULL;
    Py_XDECREF(module);
    Py_XDECREF(qualname);
    return found;
}

bool object_stack_global(machine *m)
{
    if (!machine_has(m, 2))
        return false;
    PyObject *module = machine_peek(m, 1), *qualname = machine_peek(m, 0);
    if (!PyUnicode_CheckExact(module) || !PyUnicode_CheckExact(qualname))
        return machine_malformed(m, "STACK_GLOBAL requires str");
    return machine_collapse(m, m->height - 2, machine_ask(m, find, module, qualname));
}

bool object_persistent(machine *m)
{
    if (!machine_has(m, 1))
        return false;
    PyObject *id = machine_peek(m, 0);
    if (m->tensors == Py_None)
        return machine_collapse(m, m->height - 1, machine_ask(m, persistent, id));
    int overflow;
    long long index = PyLong_CheckExact(id) ? PyLong_AsLongLongAndOverflow(id, &overflow) : -1;
    if (index < 0 || index >= PyList_GET_SIZE(m->tensors))
        return machine_malformed(m, "a persistent id is not one of the %zd tensors",
                                 PyList_GET_SIZE(m->tensors));
    return machine_collapse(m, m->height - 1, Py_NewRef(PyList_GET_ITEM(m->tensors, index)));
}

/* Ends a call of the object at `first`. */
static bool finish_call(machine *m, size_t first, PyObject *result)
{
    m->calls++;
    if (!result)
        machine_locate_error(m, m->stack[first]);
    return machine_collapse(m, first, result);
}

bool object_reduce(machine *m)
{
    if (!machine_has(m, 2))
        return false;
    PyObject *callable = machine_peek(m, 1), *args = machine_peek(m, 0);
    if (!PyTuple_Check(args)) {
        PyErr_SetString(PyExc_TypeError, "the arguments of REDUCE must be a tuple");
        return false;
    }
    int direct = m->foreign ? 0 : 1;
    if (m->foreign && !PyType_Check(callable) && (direct = machine_set_has(m->plain, callable)) < 0)
        return false;
    return finish_call(m, m->height - 2,
                       direct ? PyObject_Call(callable, args, NULL)
                              : machine_ask(m, call, callable, args));
}

bool object_new(machine *m, bool has_keywords)
{
    size_t count = has_keywords ? 3 : 2;
    if (!machine_has(m, count))
        return false;
    size_t first = m->height - count;
    PyObject *cls = m->stack[first], *args = m->stack[first + 1];
    PyObject *keywords = has_keywords ? m->stack[first + 2] : NULL;
    if (!PyTuple_Check(args) || (keywords && !PyDict_Check(keywords)))
        return machine_malformed(m, "NEWOBJ needs a tuple of arguments and a dict of keywords");
    int direct = m->foreign ? 0 : 1;
    if (m->foreign && !keywords && PyTuple_GET_SIZE(args) == 0)
        direct = machine_set_has(m->plain, cls);
    if (direct <= 0) /* null keywords end the arguments early */
        return direct == 0 && finish_call(m, first, machine_ask(m, new, cls, args, keywords));
    PyTypeObject *type = (PyTypeObject *)cls;
    if (!PyType_Check(cls) || !type->tp_new)
        return machine_malformed(m, "NEWOBJ needs a class that can have instances");
    return finish_call(m, first, type->tp_new(type, args, keywords));
}

/* INST and OBJ, which Python 2 wrote for its classic classes. The arguments start at `first`. */
bool object_instantiate(machine *m, PyObject *cls, size_t first)
{
    if (!container_tuple(m, first))
        return false;
    PyObject *instance = machine_ask(m, instantiate, cls, machine_peek(m, 0));
    if (!instance)
        machine_locate_error(m, cls);
    return machine_collapse(m, first, instance);
}

/* Returns the interned copy of a str (borrowed). Cached, since the same few keys recur. */
static PyObject *interned(machine *m, PyObject *key)
{
    if (PyUnicode_CHECK_INTERNED(key))
        return key;
    size_t slot = ((uintptr_t)key >> 4) % INTERNED_SLOTS;
    if (m->interned[slot].key != key) {
        Py_XSETREF(m->interned[slot].key, Py_NewRef(key));
        Py_XSETREF(m->interned[slot].interned, Py_NewRef(key));
        PyUnicode_InternInPlace(&m->interned[slot].interned);
    }
    return m->interned[slot].interned;
}

/* Whether setting an attribute that has no descriptor is the same as writing to `__dict__`. */
static bool has_plain_dict(const machine *m, PyTypeObject *type)
{
    if (!PyType_HasFeature(type, Py_TPFLAGS_MANAGED_DICT) ||
        type->tp_getattro != PyObject_GenericGetAttr)
        return false;
    PyObject *descriptor = _PyType_Lookup(type, m->module->names[NAME___dict__]);
    return descriptor && Py_IS_TYPE(descriptor, &PyGetSetDescr_Type);
}

/* Does `instance.__dict__[key] = value`. `*dict` is fetched only when it is needed, since
 * materializing it makes the instance larger and slower. */
static bool store(machine *m, PyObject *instance, PyObject **dict, PyObject *key, PyObject *value)
{
    bool is_name = PyUnicode_CheckExact(key);
    key = Py_NewRef(is_name ? interned(m, key) : key);
    Py_INCREF(value);
    PyObject *descriptor = is_name && !*dict ? _PyType_Lookup(Py_TYPE(instance), key) : NULL;
    int status = -1;
    if (is_name && !*dict && !(descriptor && Py_TYPE(descriptor)->tp_descr_set))
        status = PyObject_GenericSetAttr(instance, key, value);
    else if (*dict || (*dict = PyObject_GetAttr(instance, m->module->names[NAME___dict__])))
        status = PyObject_SetItem(*dict, key, value);
    Py_DECREF(key);
    Py_DECREF(value);
    return status == 0;
}

static bool fill_dict(machine *m, PyObject *instance, PyObject *state)
{
    if (!PyDict_Check(state))
        return machine_malformed(m, "state is not a dictionary");
    PyObject *dict = NULL, *key, *value;
    bool stored = has_plain_dict(m, Py_TYPE(instance)) ||
                  (dict = PyObject_GetAttr(instance, m->module->names[NAME___dict__]));
    for (Py_ssize_t at = 0; stored && PyDict_Next(state, &at, &key, &value);)
        stored = store(m, instance, &dict, key, value);
    Py_XDECREF(dict);
    return stored;
}

static bool fill_slots(machine *m, PyObject *instance, PyObject *slots)
{
    if (!PyDict_Check(slots))
        return machine_malformed(m, "slot state is not a dictionary");
    PyObject *key, *value;
    bool stored = true;
    for (Py_ssize_t at = 0; stored && PyDict_Next(slots, &at, &key, &value);) {
        Py_INCREF(key);
        Py_INCREF(value);
        stored = PyObject_SetAttr(instance, key, value) == 0;
        Py_DECREF(key);
        Py_DECREF(value);
    }
    return stored;
}

static bool set_state(machine *m, PyObject *instance, PyObject *state)
{
    PyObject *setter, *slots = NULL;
    if (PyObject_GetOptionalAttr(instance, m->module->names[NAME___setstate__], &setter) < 0)
        return false;
    if (setter) {
        PyObject *result = PyObject_CallOneArg(setter, state);
        Py_DECREF(setter);
        Py_XDECREF(result);
        return result != NULL;
    }
    if (PyTuple_Check(state) && PyTuple_GET_SIZE(state) == 2) {
        slots = PyTuple_GET_ITEM(state, 1);
        state = PyTuple_GET_ITEM(state, 0);
    }
    return (state == Py_None || fill_dict(m, instance, state)) &&
           (!slots || fill_slots(m, instance, slots));
}

/* Whether a supervised load may skip the host for this state; -1 on failure. */
static int takes_plainly(const machine *m, PyObject *instance, PyObject *state)
{
    int plain = PyDict_CheckExact(state) ? machine_set_has(m->plain, Py_TYPE(instance)) : 0;
    if (plain <= 0)
        return plain;
    int foreign = machine_set_has(m->foreign, instance);
    return foreign < 0 ? -1 : !foreign;
}

bool object_build(machine *m)
{
    if (!machine_has(m, 2))
        return false;
    PyObject *instance = machine_peek(m, 1), *state = machine_peek(m, 0), *built = NULL;
    int plainly = m->foreign ? takes_plainly(m, instance, state) : 0;
    bool done;
    if (plainly)
        done = plainly > 0 && fill_dict(m, instance, state);
    else if (m->foreign)
        done = (built = machine_ask(m, build, instance, state)) != NULL;
    else
        done = set_state(m, instance, state);
    if (!done) {
        machine_locate_error(m, (PyObject *)Py_TYPE(instance));
        return false;
    }
    machine_drop_to(m, m->height - 1);
    return !built || machine_replace_top(m, built);
}

/* Runs POP, which ends a state setter's call. The host may then replace the setter's target. */
bool object_discard(machine *m)
{
    if (!machine_has(m, 1))
        return false;
    bool watched = m->foreign && m->height - m->fence > 1;
    PyObject *below =
        watched ? machine_ask(m, popped, machine_peek(m, 0), machine_peek(m, 1)) : NULL;
    machine_drop_to(m, m->height - 1);
    return !watched || (below && machine_replace_top(m, below));
}

bool object_read_only(machine *m)
{
    if (m->keys)
        return machine_malformed(m, "a file has no out-of-band buffers");
    PyObject *view = machine_has(m, 1) ? PyMemoryView_FromObject(machine_peek(m, 0)) : NULL;
    if (!view)
        return false;
    bool done = PyMemoryView_GET_BUFFER(view)->readonly ||
                machine_collapse(m, m->height - 1, PyObject_CallMethod(view, "toreadonly", NULL));
    Py_DECREF(view);
    return done;
}
