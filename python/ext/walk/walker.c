/* Defines the Python type Walker. walk.pyi states its contract. */
#include "emit.h"

static PyObject *optional(PyObject *value)
{
    return value == Py_None ? NULL : Py_NewRef(value);
}

static int index_substitutes(walker *w)
{
    PyObject *pairs = w->substitutes;
    for (Py_ssize_t i = 0; PyTuple_Check(pairs); i++) {
        if (i == PyTuple_GET_SIZE(pairs))
            return 0;
        PyObject *pair = PyTuple_GET_ITEM(pairs, i);
        if (!PyTuple_Check(pair) || PyTuple_GET_SIZE(pair) != 2)
            break;
        if (memo_add(&w->substitute_index, PyTuple_GET_ITEM(pair, 0), (uint32_t)i, NONE) < 0)
            return -1;
    }
    PyErr_SetString(PyExc_TypeError, "substitutes must be a tuple of pairs");
    return -1;
}

static int read_flag(PyObject *owner, PyObject *name, bool *flag)
{
    PyObject *value = PyObject_GetAttr(owner, name);
    *flag = value == Py_True;
    Py_XDECREF(value);
    return value ? 0 : -1;
}

static int read_screen(walker *w)
{
    if (!(w->screen = PyObject_GetAttr(w->session, w->state->name_screen)))
        return -1;
    Py_SETREF(w->screen, optional(w->screen));
    return w->screen ? read_flag(w->screen, w->state->name_screens_data, &w->screens_data) : 0;
}

static int read_session(walker *w)
{
    PyObject *inline_views = PyObject_GetAttr(w->session, w->state->name_inline_views);
    if (!inline_views)
        return -1;
    w->inline_views = optional(inline_views);
    Py_DECREF(inline_views);
    if (read_screen(w) < 0 ||
        read_flag(w->session, w->state->name_is_fingerprint, &w->for_digest) < 0 ||
        read_flag(w->session, w->state->name_keeps_stand_ins, &w->keeps_stand_ins) < 0 ||
        read_flag(w->session, w->state->name_reduces_sets, &w->reduces_sets) < 0)
        return -1;
    w->reduces_sets |= w->protocol < 4;
    w->substitutes = PyObject_GetAttr(w->session, w->state->name_substitutes);
    return w->substitutes ? index_substitutes(w) : -1;
}

static PyObject *walker_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"session", "protocol", "write", "buffer_callback", NULL};
    PyObject *session, *write = Py_None, *buffer_callback = Py_None;
    int protocol = 5;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|iOO:Walker", names, &session, &protocol,
                                     &write, &buffer_callback))
        return NULL;
    if (protocol < 2 || protocol > 5)
        return PyErr_Format(PyExc_ValueError, "achar writes pickle protocols 2 to 5, not %d",
                            protocol);
    if (buffer_callback != Py_None && protocol < 5)
        return PyErr_Format(PyExc_ValueError, "buffer_callback needs protocol 5");

    walker *w = (walker *)type->tp_alloc(type, 0);
    if (!w)
        return NULL;
    w->state = PyType_GetModuleState(type);
    w->session = Py_NewRef(session);
    w->write = optional(write);
    w->buffer_callback = optional(buffer_callback);
    w->protocol = protocol;
    w->held_from = -1;
    if (!(w->globals = PyList_New(0)) || !(w->views = PyList_New(0)) || read_session(w) < 0 ||
        (keeps_trail(w) && trail_add_node(&w->trail) != TRAIL_ROOT))
        Py_CLEAR(w);
    return (PyObject *)w;
}

static int walker_traverse(walker *w, visitproc visit, void *arg)
{
    PyObject *held[] = {
        (PyObject *)Py_TYPE(w), w->session, w->write, w->buffer_callback, w->inline_views,
        w->substitutes,         w->globals, w->views, w->screen};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(held); i++)
        Py_VISIT(held[i]);
    /* During a dump the caller keeps all of this alive, and the tables may be large. */
    if (w->busy)
        return 0;
    const memo *tables[] = {&w->memo, &w->substitute_index, &w->view_index};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(tables); i++) {
        int status = memo_traverse(tables[i], visit, arg);
        if (status)
            return status;
    }
    return trail_traverse(&w->trail, visit, arg);
}

/* The session and the two lists are kept: the collector can break a cycle inside those. */
static int walker_clear(walker *w)
{
    memo_clear(&w->memo);
    memo_clear(&w->substitute_index);
    memo_clear(&w->view_index);
    trail_clear(&w->trail);
    Py_CLEAR(w->write);
    Py_CLEAR(w->buffer_callback);
    return 0;
}

static void walker_dealloc(walker *w)
{
    PyTypeObject *type = Py_TYPE(w);
    PyObject_GC_UnTrack(w);
    (void)walker_clear(w);
    Py_XDECREF(w->session);
    Py_XDECREF(w->inline_views);
    Py_XDECREF(w->substitutes);
    Py_XDECREF(w->screen);
    PyMem_Free(w->markers);
    Py_XDECREF(w->globals);
    Py_XDECREF(w->views);
    type->tp_free(w);
    Py_DECREF(type);
}

static bool is_idle(const walker *w)
{
    if (w->busy)
        PyErr_SetString(PyExc_RuntimeError, "this pickler is in the middle of a dump");
    return !w->busy;
}

/* Lets the session replace the current exception by one that says where the walk stopped. */
static void explain_failure(walker *w, PyObject *root)
{
    if (!PyErr_ExceptionMatches(PyExc_Exception) || PyErr_ExceptionMatches(PyExc_MemoryError))
        return;
    PyObject *error = PyErr_GetRaisedException();
    PyObject *path = current_path(w);
    PyObject *obj = w->frames.count ? top_frame(w)->obj : root;
    PyObject *explained =
        path ? PyObject_CallMethodObjArgs(w->session, w->state->name_stop, error, path, obj, NULL)
             : NULL;
    if (explained && PyExceptionInstance_Check(explained))
        PyErr_SetRaisedException(Py_NewRef(explained));
    else if (explained)
        PyErr_SetRaisedException(Py_NewRef(error));
    Py_XDECREF(explained);
    Py_XDECREF(path);
    Py_DECREF(error);
}

/* Lets the session raise for the failures that it noted, or write a call after the object. */
static int finish(walker *w, PyObject *root)
{
    if (!w->has_failed && w->shared.count == 0)
        return 0;
    PyObject *shared = before_python(w) < 0 ? NULL : list_shared_dicts(w);
    PyObject *call = shared ? PyObject_CallMethodObjArgs(w->session, w->state->name_finish, shared,
                                                         w->frames.count ? Py_False : Py_True, NULL)
                            : NULL;
    Py_XDECREF(shared);
    int status = call ? 0 : -1;
    w->is_finishing = true;
    if (call && call != Py_None && (walk(w, call) < 0 || emit(w, ACHAR_OP_POP) < 0)) {
        explain_failure(w, root);
        status = -1;
    }
    w->is_finishing = false;
    Py_XDECREF(call);
    return status;
}

static PyObject *write_stream(walker *w, PyObject *obj)
{
    w->explicit_slots = w->protocol < 4;
    w->earlier_views = (uint32_t)PyList_GET_SIZE(w->views);
    w->weighed = 0;
    /* Python code has run since the last dump, which may have left objects unhashed. */
    if (before_python(w) < 0 || output_start(&w->out, w->protocol) < 0)
        return NULL;
    if (walk(w, obj) < 0 || (!w->has_failed && release_held(w) < 0)) {
        explain_failure(w, obj);
        return NULL;
    }
    if (finish(w, obj) < 0 || emit(w, ACHAR_OP_STOP) < 0)
        return NULL;
    output_end_frame(&w->out);
    return flush_output(w) < 0 ? NULL : output_finish(&w->out);
}

static void reset_memo(walker *w)
{
    memo_clear(&w->memo);
    w->next_slot = 0;
}

static PyObject *walker_dump(walker *w, PyObject *args)
{
    PyObject *obj, *persistent_id = Py_None, *alias_of = Py_None;
    if (!PyArg_UnpackTuple(args, "dump", 1, 3, &obj, &persistent_id, &alias_of) || !is_idle(w))
        return NULL;
    w->busy = true;
    w->persistent_id = optional(persistent_id);
    w->alias_of = optional(alias_of);
    PyObject *stream = write_stream(w, obj);
    Py_CLEAR(w->out.bytes);
    Py_CLEAR(w->persistent_id);
    Py_CLEAR(w->alias_of);
    drop_frames(w);
    clear_held(w);
    clear_classes(w);
    clear_shared_dicts(w);
    w->has_failed = false;
    if (!stream)
        reset_memo(w);
    w->busy = false;
    return stream;
}

static PyObject *walker_clear_memo(walker *w, PyObject *Py_UNUSED(unused))
{
    if (!is_idle(w))
        return NULL;
    reset_memo(w);
    Py_RETURN_NONE;
}

static PyObject *walker_has_met(walker *w, PyObject *obj)
{
    if (!is_idle(w) || memo_hash_all(&w->memo) < 0)
        return NULL;
    return PyBool_FromLong(memo_find(&w->memo, obj) != NULL);
}

static PyObject *walker_views(walker *w, PyObject *Py_UNUSED(unused))
{
    return PySequence_List(w->views);
}

static PyObject *walker_globals(walker *w, PyObject *Py_UNUSED(unused))
{
    return PySequence_List(w->globals);
}

static PyObject *walker_names(walker *w, PyObject *Py_UNUSED(unused))
{
    if (!is_idle(w) || trail_route(&w->trail) < 0)
        return NULL;
    PyObject *all = PyList_New(0);
    for (Py_ssize_t i = 0; all && i < PyList_GET_SIZE(w->views); i++) {
        const memo_entry *entry = memo_find(&w->view_index, PyList_GET_ITEM(w->views, i));
        PyObject *names = entry ? trail_tensor_names(&w->trail, entry->node) : PyErr_NoMemory();
        if (!names || PyList_Append(all, names) < 0)
            Py_CLEAR(all);
        Py_XDECREF(names);
    }
    return all;
}

static PyObject *walker_name_of(walker *w, PyObject *obj)
{
    if (!is_idle(w) || trail_route(&w->trail) < 0)
        return NULL;
    const memo_entry *entry = memo_find(&w->memo, obj);
    if (!entry || entry->node == NONE)
        Py_RETURN_NONE;
    return trail_best_name(&w->trail, entry->node);
}

static PyObject *walker_captured(walker *w, PyObject *Py_UNUSED(unused))
{
    return !is_idle(w) || trail_route(&w->trail) < 0 ? NULL : trail_captured(&w->trail);
}

static PyMethodDef walker_methods[] = {
    {"dump", (PyCFunction)walker_dump, METH_VARARGS, NULL},
    {"clear_memo", (PyCFunction)walker_clear_memo, METH_NOARGS, NULL},
    {"has_met", (PyCFunction)walker_has_met, METH_O, NULL},
    {"views", (PyCFunction)walker_views, METH_NOARGS, NULL},
    {"globals", (PyCFunction)walker_globals, METH_NOARGS, NULL},
    {"names", (PyCFunction)walker_names, METH_NOARGS, NULL},
    {"name_of", (PyCFunction)walker_name_of, METH_O, NULL},
    {"captured", (PyCFunction)walker_captured, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot walker_slots[] = {
    {Py_tp_new, walker_new},     {Py_tp_dealloc, walker_dealloc}, {Py_tp_traverse, walker_traverse},
    {Py_tp_clear, walker_clear}, {Py_tp_methods, walker_methods}, {0, NULL},
};

PyType_Spec walker_spec = {
    .name = "achar._native.walk.Walker",
    .basicsize = sizeof(walker),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_HAVE_GC,
    .slots = walker_slots,
};
