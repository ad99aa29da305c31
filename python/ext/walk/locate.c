/* Turns the stack of frames into path steps, for error messages and for the trail. */
#include "walk.h"

/* Fewer bytes than this are counted towards the object that holds them. */
#define WEIGHT_WORTH_A_NODE 1000000

static bool holds_state(const frame *f)
{
    return f && (f->kind == FRAME_INSTANCE || f->kind == FRAME_RECIPE) && f->phase == PHASE_STATE;
}

static const frame *holder_of(const walker *w, const frame *f)
{
    return f && f > w->frames.items ? f - 1 : NULL;
}

static step pair_step(const walker *w, const frame *f)
{
    step how = {.form = STEP_ITEM, .key = f->key, .position = f->begun - 1};
    if (f->value)
        return (step){.form = STEP_KEY, .position = how.position};
    const frame *holder = holder_of(w, f);
    if (f->kind != FRAME_DICT || !holder)
        return how;
    if (holder->kind == FRAME_NAMED) {
        reference_role role = ((const named_term *)holder->obj)->role;
        how.form = role == ROLE_WRAPPED ? STEP_SILENT : STEP_ATTRIBUTE;
        how.role = role == ROLE_WRAPPED || role == ROLE_OWNED ? ROLE_OWNED : ROLE_PLAIN;
    } else if (holds_state(holder) ||
               (holder->kind == FRAME_TUPLE && holds_state(holder_of(w, holder)))) {
        how.form = STEP_ATTRIBUTE;
    }
    return how;
}

/* Whether this is the state of an instance with slots: (__dict__ or None, slots). */
static bool is_slots_state(PyObject *tuple)
{
    if (PyTuple_GET_SIZE(tuple) != 2)
        return false;
    PyObject *first = PyTuple_GET_ITEM(tuple, 0);
    return (first == Py_None || PyDict_Check(first)) && PyDict_Check(PyTuple_GET_ITEM(tuple, 1));
}

static step_form tuple_form(const walker *w, const frame *f, PyObject *child)
{
    const frame *holder = holder_of(w, f);
    bool is_view = Py_IS_TYPE(child, w->state->view_type);
    if (holds_state(holder))
        return is_view || is_slots_state(f->obj) ? STEP_SILENT : STEP_STATE;
    if (holder && holder->kind == FRAME_RECIPE && holder->phase == PHASE_ARGUMENTS)
        return is_view ? STEP_SILENT : STEP_ARGUMENT;
    return STEP_INDEX;
}

/* Returns the step from the frame to the `child` that it is writing. */
static step step_to(const walker *w, const frame *f, PyObject *child)
{
    if (f->kind == FRAME_NAMED) {
        const named_term *named = (const named_term *)f->obj;
        /* A dict passes these roles on to its entries. */
        bool entries_have_role = named->role == ROLE_OWNED || named->role == ROLE_WRAPPED;
        reference_role role = !entries_have_role         ? named->role
                              : PyDict_CheckExact(child) ? ROLE_PLAIN
                                                         : ROLE_OWNED;
        return (step){named->label ? STEP_ATTRIBUTE : STEP_SILENT, role, named->label, 0};
    }
    step how = {.form = STEP_SILENT, .position = f->begun - 1};
    if (f->phase == PHASE_PAIRS)
        how = pair_step(w, f);
    else if (f->kind == FRAME_TUPLE)
        how.form = tuple_form(w, f, child);
    else if (f->kind == FRAME_SET || f->kind == FRAME_FROZENSET)
        how.form = STEP_MEMBER;
    else if (f->phase == PHASE_ITEMS)
        how.form = STEP_INDEX;
    else if (f->phase == PHASE_MAKER && (f->kind == FRAME_INSTANCE || f->kind == FRAME_RECIPE))
        how.form = STEP_CLASS;
    if (Py_IS_TYPE(child, w->state->named_type))
        how.form = STEP_SILENT;
    return how;
}

static step step_between_frames(const void *context, size_t index)
{
    const walker *w = context;
    return step_to(w, &w->frames.items[index], w->frames.items[index + 1].obj);
}

PyObject *current_path(const walker *w)
{
    return path_text(w->frames.count ? w->frames.count - 1 : 0, step_between_frames, w);
}

static int link_to(walker *w, const frame *holder, PyObject *obj, uint32_t node)
{
    if (!holder)
        return trail_add_edge(&w->trail, TRAIL_ROOT, (step){.form = STEP_SILENT}, NONE, node);
    step how = step_to(w, holder, obj);
    const memo_entry *key = how.form == STEP_ITEM ? memo_find(&w->memo, how.key) : NULL;
    return trail_add_edge(&w->trail, holder->node, how, key ? key->node : NONE, node);
}

int mark_frames(walker *w)
{
    if (memo_hash_all(&w->memo) < 0)
        return -1;
    uint32_t first = w->frames.count;
    while (first > 0 && w->frames.items[first - 1].node == NONE)
        first--;
    for (uint32_t i = first; i < w->frames.count; i++) {
        frame *f = &w->frames.items[i];
        if ((f->node = trail_add_node(&w->trail)) == NONE ||
            link_to(w, holder_of(w, f), f->obj, f->node) < 0)
            return -1;
        memo_entry *entry = f->slot == NONE ? NULL : memo_find(&w->memo, f->obj);
        if (entry)
            entry->node = f->node;
    }
    return 0;
}

int mark_reference(walker *w, PyObject *obj, uint32_t node)
{
    return mark_frames(w) < 0 ? -1 : link_to(w, w->frames.count ? top_frame(w) : NULL, obj, node);
}

int weigh_captured(walker *w, PyObject *atom, uint64_t unweighed)
{
    uint64_t now = unweighed_bytes(w);
    if (now < unweighed + WEIGHT_WORTH_A_NODE)
        return 0;
    if (mark_frames(w) < 0)
        return -1;
    uint32_t node = top_frame(w)->node;
    if (atom) {
        if ((node = trail_add_node(&w->trail)) == NONE || mark_reference(w, atom, node) < 0)
            return -1;
        memo_entry *entry = memo_find(&w->memo, atom);
        if (entry)
            entry->node = node;
    }
    w->trail.nodes.items[node].weight += now - unweighed;
    w->weighed += now - unweighed;
    return 0;
}
