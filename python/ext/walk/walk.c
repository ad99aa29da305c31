/* Runs the walk's main loop, and chooses how each object is written. */
#include "emit.h"

frame *push_frame(walker *w, frame_kind kind, PyObject *obj, sharing met)
{
    uint32_t observer = w->frames.count ? top_frame(w)->observer : NONE;
    bool in_code = w->frames.count && top_frame(w)->in_code;
    frame *f = array_append(&w->frames);
    if (f)
        *f = (frame){
            .obj = Py_NewRef(obj),
            .unweighed = w->open_captures ? unweighed_bytes(w) : 0,
            .first_slot = w->next_slot,
            .slot = NONE,
            .node = NONE,
            .observer = observer,
            .late_until = NONE,
            .first_late = NONE,
            .kind = kind,
            .met = met,
            .in_code = in_code,
        };
    return f;
}

outcome push_alias(walker *w, frame_kind kind, PyObject *obj, PyObject *answer)
{
    frame *f = push_frame(w, kind, obj, MET_OFTEN);
    if (!f)
        return FAILED;
    f->answer = Py_NewRef(answer);
    return PUSHED;
}

static inline void drop_frame(walker *w)
{
    frame *f = &w->frames.items[--w->frames.count];
    Py_XDECREF(f->value);
    Py_XDECREF(f->key);
    Py_XDECREF(f->answer);
    Py_DECREF(f->obj);
}

void drop_frames(walker *w)
{
    while (w->frames.count > 0)
        drop_frame(w);
    array_free(&w->frames);
    array_free(&w->late);
    w->open_recipes = w->open_captures = w->open_keys = 0;
}

int memoize(walker *w, frame *f)
{
    if ((f->slot = emit_memoize(w)) == NONE)
        return -1;
    if (f->met == MET_ONCE && f->node == NONE)
        return memo_add_unhashed(&w->memo, f->obj, f->slot);
    return memo_add(&w->memo, f->obj, f->slot, f->node);
}

int memoize_made(walker *w, frame *f)
{
    const memo_entry *made = w->next_slot == f->first_slot ? NULL : memo_find(&w->memo, f->obj);
    if (!made)
        return memoize(w, f);
    return emit(w, ACHAR_OP_POP) < 0 || emit_get(w, made->slot) < 0 ? -1 : 1;
}

static outcome visit_memoized(walker *w, const memo_entry *found)
{
    memo_entry entry = *found;
    if (w->open_keys > 0) {
        PyObject *primer = NULL;
        if (note_reached(w, &entry, &primer) < 0)
            return FAILED;
        if (primer) {
            outcome result = visit_any(w, primer, MET_ONCE);
            Py_DECREF(primer);
            return result;
        }
    }
    if (w->shared.count > 0)
        note_dict_met_again(w, entry.obj);
    if (entry.node != NONE && !w->is_finishing && mark_reference(w, entry.obj, entry.node) < 0)
        return FAILED;
    return emit_get(w, entry.slot);
}

static int emit_leaf(walker *w, PyObject *obj)
{
    if (PyUnicode_CheckExact(obj))
        return emit_str(w, obj);
    if (PyBytes_CheckExact(obj))
        return emit_bytes(w, obj, PyBytes_AS_STRING(obj), (size_t)PyBytes_GET_SIZE(obj));
    if (PyByteArray_CheckExact(obj))
        return emit_bytearray(w, obj, PyByteArray_AS_STRING(obj),
                              (size_t)PyByteArray_GET_SIZE(obj));
    return emit_global(w, (const global_term *)obj);
}

/* An unshared string gets no memo slot: if it does appear again, only its identity is lost. */
static outcome visit_leaf(walker *w, PyObject *obj, bool needs_slot)
{
    uint64_t unweighed = w->open_captures ? unweighed_bytes(w) : 0;
    Py_INCREF(obj);
    int status = emit_leaf(w, obj);
    if (status == 0 && needs_slot) {
        uint32_t slot = emit_memoize(w);
        status = slot == NONE ? -1 : memo_add(&w->memo, obj, slot, NONE);
    }
    if (status == 0 && w->open_captures)
        status = weigh_captured(w, obj, unweighed);
    Py_DECREF(obj);
    return status;
}

/* Bytes count only in code: elsewhere they are usually the values of a small array. */
static bool is_captured(const walker *w, const PyTypeObject *text_type)
{
    return (w->screens_data && text_type == &PyUnicode_Type) ||
           (w->frames.count && top_frame(w)->in_code);
}

static outcome visit_screened(walker *w, PyObject *text, sharing met)
{
    Py_INCREF(text); /* The screen runs Python code. */
    outcome result = screen_text(w, text);
    if (result == DONE)
        result = visit_leaf(w, text, met == MET_OFTEN);
    Py_DECREF(text);
    return result;
}

static outcome begin_named(walker *w, named_term *named, sharing met)
{
    if (!push_frame(w, FRAME_NAMED, (PyObject *)named, met))
        return FAILED;
    /* A module has a name even if it holds no tensor. */
    bool in_module = named->role == ROLE_OWNED || named->role == ROLE_WRAPPED;
    return in_module && keeps_trail(w) && mark_frames(w) < 0 ? FAILED : PUSHED;
}

static outcome advance_named(walker *w, frame *f)
{
    const named_term *named = (const named_term *)f->obj;
    bool captures = named->role == ROLE_CAPTURED && keeps_trail(w);
    if (f->phase == PHASE_START) {
        f->phase = PHASE_ITEMS;
        w->open_captures += captures;
        outcome result = visit_any(w, named->value, sharing_of(named->value, 0, MET_WITH_HOLDER));
        if (result != DONE)
            return result;
    }
    w->open_captures -= captures;
    if (!w->for_digest)
        return DONE;
    if ((named->label ? emit_str(w, named->label) : emit(w, ACHAR_OP_NONE)) < 0)
        return FAILED;
    return emit_mark(w, named->role == ROLE_WRAPPED ? MARK_WRAPPED : MARK_NAMED);
}

static outcome visit_by_type(walker *w, PyObject *obj, sharing met)
{
    const walk_state *state = w->state;
    PyTypeObject *type = Py_TYPE(obj);
    if (obj == Py_None)
        return emit(w, ACHAR_OP_NONE);
    if (type == &PyBool_Type)
        return emit(w, obj == Py_True ? ACHAR_OP_NEWTRUE : ACHAR_OP_NEWFALSE);
    if (type == &PyLong_Type)
        return emit_int(w, obj);
    if (type == &PyFloat_Type)
        return emit_float(w, PyFloat_AS_DOUBLE(obj));

    if (met != MET_ONCE) {
        const memo_entry *entry = memo_find(&w->memo, obj);
        if (entry)
            return visit_memoized(w, entry);
        if ((entry = memo_find(&w->substitute_index, obj))) {
            PyObject *pair = PyTuple_GET_ITEM(w->substitutes, entry->slot);
            return push_alias(w, FRAME_ALIAS, obj, PyTuple_GET_ITEM(pair, 1));
        }
    }

    bool is_text = type == &PyUnicode_Type || type == &PyBytes_Type;
    if (is_text && w->screen && is_captured(w, type))
        return visit_screened(w, obj, met);
    if (is_text || type == state->global_type)
        return visit_leaf(w, obj, met == MET_OFTEN);
    if (type == &PyDict_Type)
        return begin_dict(w, obj, met, true);
    if (type == &PyList_Type)
        return begin_list(w, obj, met);
    if (type == &PyTuple_Type)
        return begin_tuple(w, obj, met);
    if ((type == &PySet_Type || type == &PyFrozenSet_Type) && !w->reduces_sets)
        return begin_set(w, obj, met);
    if (type == &PyByteArray_Type && w->protocol >= 5)
        return visit_leaf(w, obj, true);
    if (type == state->recipe_type)
        return begin_recipe(w, obj, met);
    if (type == state->named_type)
        return begin_named(w, (named_term *)obj, met);
    if (type == state->view_type)
        return visit_view(w, obj);
    if (type == &PyPickleBuffer_Type)
        return visit_buffer(w, obj);
    return begin_object(w, obj, met);
}

outcome visit_any(walker *w, PyObject *obj, sharing met)
{
    if (!w->persistent_id || is_term(w->state, obj))
        return visit_by_type(w, obj, met);
    outcome result = FAILED;
    Py_INCREF(obj);
    PyObject *id = before_python(w) < 0 ? NULL : PyObject_CallOneArg(w->persistent_id, obj);
    if (id)
        result = id == Py_None ? visit_by_type(w, obj, MET_OFTEN)
                               : push_alias(w, FRAME_PERSISTENT, obj, id);
    Py_XDECREF(id);
    Py_DECREF(obj);
    return result;
}

static outcome advance_alias(walker *w, frame *f)
{
    if (f->phase == PHASE_START) {
        f->phase = PHASE_MAKER;
        outcome result = visit_by_type(w, f->answer, sharing_of(f->answer, 0, MET_WITH_HOLDER));
        if (result != DONE)
            return result;
    }
    if (f->kind == FRAME_PERSISTENT)
        return emit(w, ACHAR_OP_BINPERSID);
    return memoize_made(w, f) < 0 ? FAILED : DONE;
}

static inline outcome advance(walker *w, frame *f)
{
    switch ((frame_kind)f->kind) {
    case FRAME_LIST:
        return advance_list(w, f);
    case FRAME_TUPLE:
        return advance_tuple(w, f);
    case FRAME_DICT:
        return advance_pairs(w, f, NULL);
    case FRAME_SET:
    case FRAME_FROZENSET:
        return advance_set(w, f);
    case FRAME_INSTANCE:
        return advance_instance(w, f);
    case FRAME_RECIPE:
        return advance_recipe(w, f);
    case FRAME_NAMED:
        return advance_named(w, f);
    case FRAME_ALIAS:
    case FRAME_PERSISTENT:
        break;
    }
    return advance_alias(w, f);
}

int flush_output(walker *w)
{
    if (!w->write || w->held_from >= 0 || w->has_failed)
        return 0;
    PyObject *chunk = before_python(w) < 0 ? NULL : output_take(&w->out, 0);
    PyObject *result = chunk ? PyObject_CallOneArg(w->write, chunk) : NULL;
    Py_XDECREF(chunk);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

int walk(walker *w, PyObject *obj)
{
    if (visit_any(w, obj, MET_OFTEN) == FAILED)
        return -1;
    while (w->frames.count > 0 && !(w->has_failed && time(NULL) > w->give_up_at)) {
        /* Between frames nothing is borrowed, so Python code may run. */
        if (w->out.due) {
            w->out.due = false;
            if (PyErr_CheckSignals() < 0 || flush_output(w) < 0)
                return -1;
        }
        frame *f = top_frame(w);
        outcome result = advance(w, f);
        if (result == FAILED)
            return -1;
        if (result == PUSHED)
            continue;
        if (f->first_late != NONE && insert_late_items(w, f) < 0)
            return -1;
        if (w->open_captures && weigh_captured(w, NULL, f->unweighed) < 0)
            return -1;
        drop_frame(w);
    }
    return 0;
}
