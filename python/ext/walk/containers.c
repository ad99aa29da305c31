/* Writes lists, tuples, dicts and sets, and the items and pairs of a recipe. */
#include "emit.h"

/* Items go in batches of this many, which bounds the loader's stack. */
#define BATCH 1000

static outcome changed_size(PyObject *container)
{
    PyErr_Format(PyExc_RuntimeError, "%s changed size during iteration",
                 Py_TYPE(container)->tp_name);
    return FAILED;
}

static inline int open_batch(walker *w, frame *f)
{
    if (f->in_batch)
        return 0;
    f->in_batch = true;
    return emit(w, ACHAR_OP_MARK);
}

static inline int close_batch(walker *w, frame *f, int opcode)
{
    if (!f->in_batch)
        return 0;
    f->in_batch = false;
    return emit(w, opcode);
}

static inline bool batch_is_full(const frame *f)
{
    return f->in_batch && f->begun % BATCH == 0;
}

/* Returns PUSHED without pushing, so that the main loop can flush and check for signals. */
static outcome close_full_batch(walker *w, frame *f, int opcode)
{
    return close_batch(w, f, opcode) < 0 ? FAILED : PUSHED;
}

static outcome begin_mutable(walker *w, frame_kind kind, int opcode, PyObject *obj,
                             Py_ssize_t length, sharing met, bool needs_slot)
{
    frame *f = push_frame(w, kind, obj, met);
    if (!f || emit(w, opcode) < 0 || (needs_slot && memoize(w, f) < 0))
        return FAILED;
    f->phase = kind == FRAME_DICT ? PHASE_PAIRS : PHASE_ITEMS;
    f->length = length;
    return PUSHED;
}

/* Ends a tuple or frozenset, whose members are on the loader's stack. It is memoized only now, so
 * a cycle through a member may have built it already; then that one takes its place. */
static outcome finish_immutable(walker *w, frame *f, int opcode)
{
    const memo_entry *built =
        sharing_of(f->obj, 1, f->met) == MET_ONCE ? NULL : memo_find(&w->memo, f->obj);
    if (!built)
        return emit(w, opcode) < 0 || (f->met == MET_OFTEN && memoize(w, f) < 0) ? FAILED : DONE;
    for (Py_ssize_t i = 0; i < (f->in_batch ? 1 : f->length); i++)
        if (emit(w, f->in_batch ? ACHAR_OP_POP_MARK : ACHAR_OP_POP) < 0)
            return FAILED;
    return emit_get(w, built->slot);
}

static inline sharing least_sharing_inside(const frame *f)
{
    bool memoized_first = f->kind != FRAME_TUPLE && f->kind != FRAME_FROZENSET;
    return memoized_first || f->met == MET_ONCE ? MET_ONCE : MET_WITH_HOLDER;
}

outcome begin_list(walker *w, PyObject *list, sharing met)
{
    return begin_mutable(w, FRAME_LIST, ACHAR_OP_EMPTY_LIST, list, PyList_GET_SIZE(list), met,
                         true);
}

outcome advance_list(walker *w, frame *f)
{
    for (;;) {
        if (PyList_GET_SIZE(f->obj) != f->length)
            return changed_size(f->obj);
        if (f->begun == f->length)
            return f->length == 1 ? emit(w, ACHAR_OP_APPEND) : close_batch(w, f, ACHAR_OP_APPENDS);
        if (batch_is_full(f))
            return close_full_batch(w, f, ACHAR_OP_APPENDS);
        if (f->length > 1 && open_batch(w, f) < 0)
            return FAILED;
        PyObject *item = PyList_GET_ITEM(f->obj, f->begun++);
        outcome result = visit(w, item, sharing_of(item, 0, MET_ONCE));
        if (result != DONE)
            return result;
    }
}

outcome begin_tuple(walker *w, PyObject *tuple, sharing met)
{
    if (PyTuple_GET_SIZE(tuple) == 0)
        return emit(w, ACHAR_OP_EMPTY_TUPLE);
    frame *f = push_frame(w, FRAME_TUPLE, tuple, met);
    if (!f)
        return FAILED;
    f->phase = PHASE_ITEMS;
    f->length = PyTuple_GET_SIZE(tuple);
    return f->length > 3 && open_batch(w, f) < 0 ? FAILED : PUSHED;
}

outcome advance_tuple(walker *w, frame *f)
{
    while (f->begun < f->length) {
        PyObject *item = PyTuple_GET_ITEM(f->obj, f->begun++);
        outcome result = visit(w, item, sharing_of(item, 0, least_sharing_inside(f)));
        if (result != DONE)
            return result;
    }
    return finish_immutable(w, f,
                            f->in_batch ? ACHAR_OP_TUPLE : ACHAR_OP_TUPLE1 + (int)f->length - 1);
}

static inline outcome visit_key(walker *w, frame *f, PyObject *key, sharing met)
{
    if (!PyUnicode_CheckExact(key))
        watch_key(w, f, key);
    return visit(w, key, met);
}

outcome begin_set(walker *w, PyObject *set, sharing met)
{
    if (PySet_CheckExact(set)) {
        if (begin_mutable(w, FRAME_SET, ACHAR_OP_EMPTY_SET, set, 0, met, true) == FAILED)
            return FAILED;
    } else {
        frame *f = push_frame(w, FRAME_FROZENSET, set, met);
        if (!f || open_batch(w, f) < 0)
            return FAILED;
        f->phase = PHASE_ITEMS;
    }
    return (top_frame(w)->answer = PyObject_GetIter(set)) ? PUSHED : FAILED;
}

outcome advance_set(walker *w, frame *f)
{
    bool frozen = f->kind == FRAME_FROZENSET;
    for (;;) {
        if (f->key_watched && finish_key(w, f) < 0)
            return FAILED;
        if (!frozen && batch_is_full(f))
            return close_full_batch(w, f, ACHAR_OP_ADDITEMS);
        PyObject *member = PyIter_Next(f->answer);
        if (!member)
            break;
        f->begun++;
        outcome result =
            open_batch(w, f) < 0
                ? FAILED
                : visit_key(w, f, member, sharing_of(member, 1, least_sharing_inside(f)));
        Py_DECREF(member);
        if (result != DONE)
            return result;
    }
    if (PyErr_Occurred())
        return FAILED;
    return frozen ? finish_immutable(w, f, ACHAR_OP_FROZENSET)
                  : close_batch(w, f, ACHAR_OP_ADDITEMS);
}

/* An iterator's items may be referenced from anywhere or be yielded again, hence MET_OFTEN. */
outcome advance_items(walker *w, frame *f, PyObject *iterator)
{
    for (;;) {
        if (batch_is_full(f))
            return close_full_batch(w, f, ACHAR_OP_APPENDS);
        PyObject *item = before_python(w) < 0 ? NULL : PyIter_Next(iterator);
        if (!item)
            return PyErr_Occurred() ? FAILED : close_batch(w, f, ACHAR_OP_APPENDS);
        f->begun++;
        outcome result = open_batch(w, f) < 0 ? FAILED : visit(w, item, MET_OFTEN);
        Py_DECREF(item);
        if (result != DONE)
            return result;
    }
}

outcome begin_dict(walker *w, PyObject *dict, sharing met, bool needs_slot)
{
    return begin_mutable(w, FRAME_DICT, ACHAR_OP_EMPTY_DICT, dict, PyDict_GET_SIZE(dict), met,
                         needs_slot);
}

/* These two put the next pair into the frame. They return 1, or 0 at the end, or -1. */

static inline int next_dict_pair(frame *f, sharing *key_met)
{
    PyObject *key, *value;
    bool more = PyDict_Next(f->obj, &f->cursor, &key, &value);
    if (PyDict_GET_SIZE(f->obj) != f->length || more != (f->begun < f->length))
        return changed_size(f->obj);
    if (!more)
        return 0;
    *key_met = sharing_of(key, 0, MET_ONCE);
    f->value_shared = Py_REFCNT(value) > 1;
    f->value = Py_NewRef(value);
    Py_XSETREF(f->key, Py_NewRef(key));
    return 1;
}

static int next_yielded_pair(walker *w, frame *f, PyObject *iterator)
{
    PyObject *pair = before_python(w) < 0 ? NULL : PyIter_Next(iterator);
    if (!pair)
        return PyErr_Occurred() ? -1 : 0;
    bool fits = PyTuple_Check(pair) && PyTuple_GET_SIZE(pair) == 2;
    if (fits) {
        f->value_shared = true;
        f->value = Py_NewRef(PyTuple_GET_ITEM(pair, 1));
        Py_XSETREF(f->key, Py_NewRef(PyTuple_GET_ITEM(pair, 0)));
    } else {
        PyErr_SetString(PyExc_TypeError, "dict items iterator must return 2-tuples");
    }
    Py_DECREF(pair);
    return fits ? 1 : -1;
}

outcome advance_pairs(walker *w, frame *f, PyObject *iterator)
{
    bool alone = !iterator && f->length == 1 && f->late_until == NONE;
    for (;;) {
        outcome result;
        if (!f->value) {
            if (f->key_late && finish_value(w, f) < 0)
                return FAILED;
            if (batch_is_full(f))
                return close_full_batch(w, f, ACHAR_OP_SETITEMS);
            sharing key_met = MET_OFTEN;
            int more = iterator ? next_yielded_pair(w, f, iterator) : next_dict_pair(f, &key_met);
            if (more < 0)
                return FAILED;
            if (!more)
                return alone ? emit(w, ACHAR_OP_SETITEM) : close_batch(w, f, ACHAR_OP_SETITEMS);
            f->begun++;
            if (!alone && open_batch(w, f) < 0)
                return FAILED;
            if ((result = visit_key(w, f, f->key, key_met)) != DONE)
                return result;
        }
        if ((f->key_watched || f->late_until != NONE) && finish_key(w, f) < 0)
            return FAILED;
        alone = alone && f->late_until == NONE;
        PyObject *value = f->value;
        f->value = NULL;
        /* Writing the key may have run code that took another reference to the value. */
        result = visit(w, value, f->value_shared ? MET_OFTEN : sharing_of(value, 1, MET_ONCE));
        Py_DECREF(value);
        if (result != DONE)
            return result;
    }
}
