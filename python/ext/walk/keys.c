/* Writes dict keys and set members that are part of a cycle.
 *
 * The loader hashes a key as it inserts it. If the key leads back to an object whose state is still
 * being loaded, its hash may fail or be wrong. Such a key is parked in a memo slot and inserted
 * once that object is complete.
 *
 * But a __setstate__ or a constructor on the way (an "observer") might copy the container while it
 * is still empty, and a frozenset cannot wait at all. There the session is asked for a "primer"
 * instead: a recipe that gives the unfinished key enough of its attributes to hash. */
#include "emit.h"

static bool hashes_by_content(PyObject *key)
{
    return Py_TYPE(key)->tp_hash != PyBaseObject_Type.tp_hash && !PyLong_CheckExact(key) &&
           !PyFloat_CheckExact(key) && !PyBytes_CheckExact(key) && !PyBool_Check(key);
}

void watch_key(walker *w, frame *f, PyObject *key)
{
    bool can_be_named_later = f->slot != NONE || f->kind == FRAME_FROZENSET;
    if (w->for_digest || !can_be_named_later || !hashes_by_content(key))
        return;
    Py_XSETREF(f->key, Py_NewRef(key));
    f->key_watched = true;
    f->outer_reach = w->open_keys++ ? w->reach : NONE;
    w->reach = NONE;
}

/* Returns the frame that is still filling in the object of `entry`, or NONE. */
static uint32_t unfinished_frame(const walker *w, const memo_entry *entry)
{
    /* Every frame above that one began after the object got its slot. */
    uint32_t low = 0, high = w->frames.count;
    while (high - low > 1) {
        uint32_t middle = low + (high - low) / 2;
        *(w->frames.items[middle].first_slot <= entry->slot ? &low : &high) = middle;
    }
    const frame *f = &w->frames.items[low];
    return f->obj == entry->obj && (f->kind == FRAME_INSTANCE || f->kind == FRAME_RECIPE) ? low
                                                                                          : NONE;
}

/* Returns the container whose key is the current object or a tuple that holds it, or NULL. */
static frame *container_of_key(const walker *w)
{
    frame *f = top_frame(w);
    while (f->kind == FRAME_TUPLE && f > w->frames.items)
        f--;
    return f->key_watched ? f : NULL;
}

static bool is_observed(const frame *container, uint32_t until)
{
    return container->observer != NONE && container->observer >= until;
}

int note_reached(walker *w, const memo_entry *entry, PyObject **primer)
{
    uint32_t unfinished = unfinished_frame(w, entry);
    if (unfinished == NONE)
        return 0;
    w->reach = Py_MIN(w->reach, unfinished);
    frame *container = container_of_key(w);
    if (!container || !hashes_by_content(entry->obj))
        return 0;
    if (container->kind != FRAME_FROZENSET && !is_observed(container, unfinished)) {
        container->key_unready = true;
        return 0;
    }

    if (before_python(w) < 0)
        return -1;
    PyObject *answer = PyObject_CallMethodOneArg(w->session, w->state->name_prime, entry->obj);
    if (!answer)
        return -1;
    if (answer == Py_NotImplemented)
        container->key_unready = true;
    else if (answer != Py_None)
        *primer = Py_NewRef(answer);
    Py_DECREF(answer);
    return 0;
}

/* Moves the top of the loader's stack into a new memo slot. */
static uint32_t park(walker *w)
{
    uint32_t slot = emit_memoize(w);
    return slot == NONE || emit(w, ACHAR_OP_POP) < 0 ? NONE : slot;
}

static int park_key(walker *w, frame *f, uint32_t until)
{
    uint32_t key = park(w);
    late_item *item = key == NONE ? NULL : array_append(&w->late);
    if (!item)
        return -1;
    *item = (late_item){f->slot, key, NONE, NONE};
    uint32_t index = w->late.count - 1;
    frame *awaited = &w->frames.items[until];
    if (awaited->first_late == NONE)
        awaited->first_late = index;
    else
        w->late.items[awaited->last_late].next = index;
    awaited->last_late = index;
    if (f->phase == PHASE_PAIRS) {
        /* All later pairs wait too, to keep their order. */
        f->late_until = until;
        f->key_late = true;
        f->late_pair = index;
    }
    return 0;
}

/* Returns 1 if a complete key's hash may read the unfinished object that it leads to, 0 or -1. */
static int may_hash_on_others(walker *w, PyObject *key)
{
    if (before_python(w) < 0)
        return -1;
    PyObject *alone = PyObject_CallMethodOneArg(w->session, w->state->name_hashes_alone, key);
    int result = alone ? PyObject_Not(alone) : -1;
    Py_XDECREF(alone);
    return result;
}

int finish_key(walker *w, frame *f)
{
    uint32_t until = f->late_until;
    if (f->key_watched) {
        uint32_t reach = w->reach;
        bool unready = f->key_unready;
        f->key_watched = f->key_unready = false;
        w->open_keys--;
        w->reach = Py_MIN(reach, f->outer_reach);
        if (f->kind == FRAME_FROZENSET && unready) {
            PyErr_SetString(w->state->save_error,
                            "a member of this frozenset leads back to it, and cannot be hashed "
                            "until it is complete. Use a set, or hash on plain attributes.");
            return -1;
        }
        int waits = unready;
        if (!unready && f->kind != FRAME_FROZENSET && reach < w->frames.count &&
            !is_observed(f, reach))
            waits = may_hash_on_others(w, f->key);
        if (waits < 0)
            return -1;
        if (waits)
            until = Py_MIN(until, reach);
    }
    return until == NONE ? 0 : park_key(w, f, until);
}

int finish_value(walker *w, frame *f)
{
    f->key_late = false;
    return (w->late.items[f->late_pair].value = park(w)) == NONE ? -1 : 0;
}

static int insert(walker *w, late_item item)
{
    if (item.value != NONE)
        return emit_get(w, item.key) < 0 || emit_get(w, item.value) < 0 ? -1
                                                                        : emit(w, ACHAR_OP_SETITEM);
    return emit(w, ACHAR_OP_MARK) < 0 || emit_get(w, item.key) < 0 ? -1
                                                                   : emit(w, ACHAR_OP_ADDITEMS);
}

int insert_late_items(walker *w, const frame *f)
{
    for (uint32_t i = f->first_late; i != NONE; i = w->late.items[i].next)
        if (emit_get(w, w->late.items[i].container) < 0 || insert(w, w->late.items[i]) < 0 ||
            emit(w, ACHAR_OP_POP) < 0)
            return -1;
    return 0;
}
