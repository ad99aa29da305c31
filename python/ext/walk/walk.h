/* The walk: one pass over an object graph, on a stack of its own, that writes a pickle stream.
 *
 * visit() writes an object at once or pushes a frame for it. The loop in walk.c then advances the
 * top frame until it pushes another or is done. The frames are the path to the current object. */
#ifndef ACHAR_WALK_WALK_H
#define ACHAR_WALK_WALK_H

#include "memo.h"
#include "output.h"
#include "trail.h"

#include <time.h>

/* The result of visiting an object or advancing a frame. A push invalidates frame pointers. */
typedef enum {
    FAILED = -1,
    DONE = 0,
    PUSHED = 1
} outcome;

/* Whether the walk can reach an object a second time without running Python code. */
typedef enum {
    MET_ONCE,
    /* It has one holder, but that is memoized after its contents, so a cycle may visit it twice. */
    MET_WITH_HOLDER,
    MET_OFTEN,
} sharing;

typedef enum {
    FRAME_LIST,
    FRAME_TUPLE,
    FRAME_DICT,
    FRAME_SET,
    FRAME_FROZENSET,
    FRAME_INSTANCE, /* of a plain class: no reducer is called */
    FRAME_RECIPE,
    FRAME_ALIAS, /* `obj` is written as `answer` */
    FRAME_NAMED,
    FRAME_PERSISTENT, /* `obj` is written as the persistent id `answer` */
} frame_kind;

/* Where a frame resumes when the walk returns to it. Containers use PHASE_ITEMS or PHASE_PAIRS. */
typedef enum {
    PHASE_START,
    PHASE_MAKER,
    PHASE_ARGUMENTS,
    PHASE_KEYWORDS,
    PHASE_ITEMS,
    PHASE_PAIRS,
    PHASE_SETTER,
    PHASE_STATE,
} frame_phase;

typedef struct {
    PyObject *obj;
    PyObject *answer;    /* what is written for `obj`; for a set, its iterator */
    PyObject *key;       /* of the current pair, or a watched set member */
    PyObject *value;     /* of the current pair, while its key is being written */
    Py_ssize_t begun;    /* the number of items or pairs started */
    Py_ssize_t length;   /* of a container, when its walk began */
    Py_ssize_t cursor;   /* for PyDict_Next */
    uint64_t unweighed;  /* unweighed_bytes() when the frame began */
    uint32_t first_slot; /* the first memo slot that was free when the frame began */
    uint32_t slot;       /* the object's own, or NONE */
    uint32_t node;       /* in the trail, or NONE */
    uint32_t observer;   /* the innermost frame whose constructor or setter sees this, or NONE */
    /* For keys in cycles; see keys.c. */
    uint32_t outer_reach, late_until, late_pair, first_late, last_late;
    uint8_t kind, phase;
    uint8_t met;     /* the sharing of `obj` */
    uint8_t made_by; /* the opcode that ends a recipe's call */
    bool in_code;    /* it is, or is reached from, a function, a class or a module */
    bool value_shared, in_batch, key_watched, key_unready, key_late;
} frame;

/* What the walk caches about a class. */
typedef struct {
    PyObject *reducers;   /* a tuple */
    unsigned int version; /* the class's version tag when the flags were found */
    bool plain;           /* its instances are made by __new__ alone, and hold just a __dict__ */
    bool sets_own_state;
} class_info;

/* A key or set member that is inserted into its container later. The first three are memo slots. */
typedef struct {
    uint32_t container, key, value; /* a set member has no value */
    uint32_t next;
} late_item;

/* An array or buffer that is written ahead of the held output; see buffers.c. */
typedef struct {
    PyObject *obj;
    uint32_t slot;
} held_item;

/* An instance whose __dict__ has other references; see sharing.c. */
typedef struct {
    PyObject *obj, *dict;
    bool is_state; /* the dict itself is written as the instance's state, and not a copy */
} shared_dict;

typedef struct {
    PyObject_HEAD
    const walk_state *state;
    PyObject *session;
    PyObject *write, *buffer_callback, *inline_views; /* each may be NULL */
    PyObject *persistent_id, *alias_of;               /* the hooks of one dump; each may be NULL */
    int protocol;
    bool busy;
    bool reduces_sets, keeps_stand_ins;
    bool for_digest; /* the stream is never loaded; see digest_marks.h */

    output out;
    ARRAY_OF(frame) frames;
    uint32_t open_recipes;
    PyObject *globals; /* a list of each Global written */

    memo memo;
    uint32_t next_slot;
    bool explicit_slots; /* BINPUT in place of MEMOIZE */

    PyObject *substitutes; /* a tuple of (object, recipe) */
    memo substitute_index;

    PyObject *screen; /* the session's, or NULL */
    bool screens_data;
    struct marker_table *markers; /* NULL until the first string is screened */

    ARRAY_OF(class_info) classes;
    memo class_index;

    PyObject *views; /* a list: the tensor table */
    memo view_index;
    uint32_t earlier_views; /* how many of them came from earlier dumps */
    trail trail;
    uint32_t open_captures;
    uint64_t weighed;

    ARRAY_OF(held_item) held;
    Py_ssize_t held_from; /* the offset in the output, or -1 */
    bool releasing;

    ARRAY_OF(late_item) late;
    uint32_t open_keys, reach;

    ARRAY_OF(shared_dict) shared;
    memo shared_index; /* of those dicts; the slot is 1 once a dict has been met twice */
    bool has_failed;   /* the walk goes on only to find what else cannot be saved */
    time_t give_up_at; /* when it stops looking */
    bool is_finishing; /* the object is written, and what follows it gives no tensor a name */
} walker;

extern PyType_Spec walker_spec;

static inline frame *top_frame(const walker *w)
{
    return &w->frames.items[w->frames.count - 1];
}

/* Returns the sharing of `obj`. The caller holds `own_references` besides the holder's one. */
static inline sharing sharing_of(PyObject *obj, Py_ssize_t own_references, sharing at_least)
{
    return Py_REFCNT(obj) > 1 + own_references ? MET_OFTEN : at_least;
}

/* walk.c */

/* Writes `obj` and all that it leads to. */
int walk(walker *w, PyObject *obj);
/* `obj` is borrowed, and may be gone afterwards. */
outcome visit_any(walker *w, PyObject *obj, sharing met);
frame *push_frame(walker *w, frame_kind kind, PyObject *obj, sharing met);
outcome push_alias(walker *w, frame_kind kind, PyObject *obj, PyObject *answer);
void drop_frames(walker *w);
/* Memoizes the object of `f`, which is on top of the loader's stack. */
int memoize(walker *w, frame *f);
/* Memoizes an object that a call has just made. If a cycle through the arguments has already made
 * and filled it, substitutes that object and returns 1. */
int memoize_made(walker *w, frame *f);
/* Passes the finished pickle frames to `write`, unless there is none or output is being held. */
int flush_output(walker *w);

/* Must precede any call that can run the user's code. */
static inline int before_python(walker *w)
{
    return memo_hash_all(&w->memo);
}

/* containers.c */

outcome begin_list(walker *w, PyObject *list, sharing met);
outcome begin_tuple(walker *w, PyObject *tuple, sharing met);
/* A dict that only carries an instance's state to BUILD needs no memo slot. */
outcome begin_dict(walker *w, PyObject *dict, sharing met, bool needs_slot);
outcome begin_set(walker *w, PyObject *set, sharing met);
outcome advance_list(walker *w, frame *f);
outcome advance_tuple(walker *w, frame *f);
outcome advance_set(walker *w, frame *f);
/* These two also serve the iterators of a recipe. */
outcome advance_items(walker *w, frame *f, PyObject *iterator);
outcome advance_pairs(walker *w, frame *f, PyObject *iterator);

/* reduce.c */

outcome begin_object(walker *w, PyObject *obj, sharing met);
outcome begin_recipe(walker *w, PyObject *recipe, sharing met);
outcome advance_instance(walker *w, frame *f);
outcome advance_recipe(walker *w, frame *f);

/* classes.c */

/* The result is valid until the next call. */
const class_info *class_info_for(walker *w, PyTypeObject *type);
void clear_classes(walker *w);

/* keys.c */

void watch_key(walker *w, frame *f, PyObject *key);
/* Call after writing a watched key, or any key once `late_until` is set. If it sets `key_late`,
 * call finish_value after writing the value. */
int finish_key(walker *w, frame *f);
int finish_value(walker *w, frame *f);
/* Notes that a watched key leads to `entry`. Sets `*primer` to a recipe to write in its place. */
int note_reached(walker *w, const memo_entry *entry, PyObject **primer);
int insert_late_items(walker *w, const frame *f);

/* buffers.c */

outcome visit_view(walker *w, PyObject *view);
outcome visit_buffer(walker *w, PyObject *buffer);
int release_held(walker *w);
void clear_held(walker *w);

/* sharing.c */

/* Notes the dict of an instance that has just been made, if something else refers to it. `state`
 * is about to be written, or is NULL. The caller holds `own_references` to the dict. */
int note_dict(walker *w, PyObject *obj, PyObject *dict, PyObject *state, Py_ssize_t own_references);
void note_dict_met_again(walker *w, PyObject *dict);
/* Returns a list of (instance, dict, whether the stream has the dict in another place too). */
PyObject *list_shared_dicts(const walker *w);
void clear_shared_dicts(walker *w);
PyObject *set_dict(PyObject *module, PyObject *args);

/* templates.c */

PyObject *reduce_scalar(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *digest_array(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *reduce_array(PyObject *module, PyObject *const *args, Py_ssize_t count);

/* screen.c */

/* Pushes a frame that writes the screen's replacement, or is DONE if `text` may be written. */
outcome screen_text(walker *w, PyObject *text);

/* locate.c */

/* Returns the path to the object of the top frame. */
PyObject *current_path(const walker *w);
/* Gives each frame a node in the trail. */
int mark_frames(walker *w);
/* Adds the reference from the top frame to `obj`, whose node is `node`. */
int mark_reference(walker *w, PyObject *obj, uint32_t node);
/* Adds the bytes written since `unweighed` to the weight of the top frame, or of `atom` in it. */
int weigh_captured(walker *w, PyObject *atom, uint64_t unweighed);

static inline bool keeps_trail(const walker *w)
{
    return !w->inline_views;
}

static inline uint64_t unweighed_bytes(const walker *w)
{
    return output_total(&w->out) - w->weighed;
}

#endif
