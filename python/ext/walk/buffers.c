/* Writes arrays and PickleBuffers.
 *
 * In an archive an array is an index into the tensor table. In a standalone pickle, how an array is
 * written depends on the arrays that overlap it, which may come later. So each array is written as
 * a reference to a memo slot, and the output is held back from the first array on. At the end, the
 * opcodes that fill those slots are inserted ahead of the held output. */
#include "emit.h"

#include "common/view_fields.h"

static outcome add_to_table(walker *w, PyObject *view)
{
    const memo_entry *known = memo_find(&w->view_index, view);
    uint32_t index = known ? known->slot : (uint32_t)PyList_GET_SIZE(w->views);
    uint32_t node = known ? known->node : trail_add_node(&w->trail);
    if (!known) {
        if (node == NONE || PyList_Append(w->views, view) < 0 ||
            memo_add(&w->view_index, view, index, node) < 0)
            return FAILED;
        size_t size = PyLong_AsSize_t(PyTuple_GET_ITEM(view, VIEW_NBYTES));
        if (size == (size_t)-1 && PyErr_Occurred())
            return FAILED;
        w->trail.nodes.items[node].weight = size;
    }
    /* A later stream, such as the modules' data, gives a known tensor no further names. */
    bool named_earlier = known && index < w->earlier_views;
    if ((!named_earlier && mark_reference(w, view, node) < 0) || emit_int32(w, (int32_t)index) < 0)
        return FAILED;
    return emit(w, ACHAR_OP_BINPERSID);
}

static outcome hold(walker *w, PyObject *obj)
{
    if (w->held_from < 0) {
        output_end_frame(&w->out);
        w->held_from = output_size(&w->out);
        w->explicit_slots = true; /* slots are no longer filled in their order */
    }
    uint32_t slot = take_slot(w);
    held_item *item = slot == NONE ? NULL : array_append(&w->held);
    if (!item)
        return FAILED;
    *item = (held_item){Py_NewRef(obj), slot};
    return memo_add(&w->memo, obj, slot, NONE) < 0 ? FAILED : emit_get(w, slot);
}

outcome visit_view(walker *w, PyObject *view)
{
    if (keeps_trail(w))
        return add_to_table(w, view);
    if (!w->releasing)
        return hold(w, view);
    PyErr_SetString(w->state->save_error, "an array's dtype holds another array");
    return FAILED;
}

/* Returns 1 if the buffer belongs in the stream, 0 if the callback took it, or -1. */
static int stays_in_band(walker *w, PyObject *buffer)
{
    if (!w->buffer_callback)
        return 1;
    PyObject *answer =
        before_python(w) < 0 ? NULL : PyObject_CallOneArg(w->buffer_callback, buffer);
    int in_band = answer ? PyObject_IsTrue(answer) : -1;
    Py_XDECREF(answer);
    return in_band;
}

static int emit_buffer(walker *w, PyObject *buffer)
{
    int in_band = stays_in_band(w, buffer);
    /* Fetched only now: the callback may have released it. */
    const Py_buffer *view = in_band < 0 ? NULL : PyPickleBuffer_GetBuffer(buffer);
    if (!view)
        return -1;
    if (!in_band) {
        if (emit(w, ACHAR_OP_NEXT_BUFFER) < 0)
            return -1;
        return view->readonly ? emit(w, ACHAR_OP_READONLY_BUFFER) : 0;
    }
    PyObject *raw = PyObject_CallMethod(buffer, "raw", NULL);
    if (!raw)
        return -1;
    int status =
        (view->readonly ? emit_bytes : emit_bytearray)(w, raw, view->buf, (size_t)view->len);
    Py_DECREF(raw);
    uint32_t slot = status < 0 ? NONE : emit_memoize(w);
    return slot == NONE ? -1 : memo_add(&w->memo, buffer, slot, NONE);
}

outcome visit_buffer(walker *w, PyObject *buffer)
{
    const Py_buffer *view = PyPickleBuffer_GetBuffer(buffer);
    if (!view)
        return FAILED;
    if (w->protocol < 5 || view->suboffsets || !PyBuffer_IsContiguous(view, 'A')) {
        PyErr_SetString(w->state->save_error, w->protocol < 5
                                                  ? "a PickleBuffer needs protocol 5"
                                                  : "a PickleBuffer must be contiguous");
        return FAILED;
    }
    /* The callback must see the buffers in the order in which the loader asks for them. */
    if (w->held_from >= 0 && w->buffer_callback)
        return hold(w, buffer);
    Py_INCREF(buffer);
    int status = emit_buffer(w, buffer);
    Py_DECREF(buffer);
    return status;
}

/* Returns a list of what to write for each held item. */
static PyObject *held_recipes(walker *w)
{
    PyObject *items = PyList_New(w->held.count);
    if (!items)
        return NULL;
    for (uint32_t i = 0; i < w->held.count; i++)
        PyList_SET_ITEM(items, i, Py_NewRef(w->held.items[i].obj));
    PyObject *recipes = before_python(w) < 0
                            ? NULL
                            : PyObject_CallFunction(w->inline_views, "Oi", items, w->protocol);
    Py_DECREF(items);
    if (recipes && (!PyList_Check(recipes) || PyList_GET_SIZE(recipes) != w->held.count)) {
        PyErr_SetString(PyExc_TypeError, "inline_views must return a list of the same length");
        Py_CLEAR(recipes);
    }
    return recipes;
}

static int fill_held_slots(walker *w, PyObject *recipes)
{
    for (uint32_t i = 0; i < w->held.count; i++)
        if (walk(w, PyList_GET_ITEM(recipes, i)) < 0 || emit_put(w, w->held.items[i].slot) < 0 ||
            emit(w, ACHAR_OP_POP) < 0)
            return -1;
    return 0;
}

int release_held(walker *w)
{
    if (w->held_from < 0)
        return 0;
    int status = -1;
    output_end_frame(&w->out);
    PyObject *recipes = held_recipes(w);
    PyObject *held = recipes ? output_take(&w->out, w->held_from) : NULL;
    if (held) {
        /* What the held output memoizes does not exist yet at this point of the stream. */
        memo later = w->memo;
        w->memo = (memo){0};
        w->held_from = -1;
        w->releasing = true;
        Py_CLEAR(w->persistent_id);
        if (fill_held_slots(w, recipes) == 0)
            status = output_append_unframed(&w->out, PyBytes_AS_STRING(held),
                                            (size_t)PyBytes_GET_SIZE(held));
        memo_clear(&w->memo);
        w->memo = later;
    }
    Py_XDECREF(held);
    Py_XDECREF(recipes);
    return status;
}

void clear_held(walker *w)
{
    while (w->held.count > 0)
        Py_DECREF(w->held.items[--w->held.count].obj);
    array_free(&w->held);
    w->held_from = -1;
    w->releasing = false;
}
