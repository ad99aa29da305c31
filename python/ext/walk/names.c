/* Derives the names of tensors from the trail.
 *
 * A tensor has one name for each direct reference to it. A reference from a module is followed back
 * through every module that holds that one, which gives the state_dict names. */
#include "trail.h"

/* The writer keeps a name's last 1,024 bytes, so a little more than that is all it needs. */
#define NAME_CAPACITY 1100

/* Modules that share their children can have exponentially many state_dict names. */
#define SEARCH_BUDGET (1 << 18)

typedef enum {
    RANK_STATE_DICT,
    RANK_SUBMODULE, /* starts at a submodule that is also held directly */
    RANK_CAPTURED_MODULE,
    RANK_PLAIN,
    RANK_CAPTURED,
    RANK_KEY, /* the tensor is a dict's key: used only for lack of any other name */
} name_rank;

/* A buffer in which a name is built from its end towards its start. */
typedef struct {
    char bytes[NAME_CAPACITY];
    size_t start;
    bool empty; /* has no step yet; a step may have no text */
} name_buffer;

typedef struct {
    uint32_t node;
    uint32_t next_edge; /* the next reference to `node` to try */
    uint32_t edge;      /* from `node` towards the tensor; NONE at the tensor */
    bool in_module;
} search_level;

typedef struct search search;
struct search {
    trail *trail;
    ARRAY_OF(search_level) levels;
    /* Receives each name: the best route to `entry`'s parent, `entry`, then the levels' edges.
     * `entry` is NONE for a name that starts at the root. */
    int (*found)(search *s, uint32_t entry, name_rank rank, uint64_t cost);
    void *context;
};

static void clear_name(name_buffer *name)
{
    name->start = NAME_CAPACITY;
    name->empty = true;
}

static void prepend_bytes(name_buffer *name, const char *bytes, size_t size)
{
    size_t kept = Py_MIN(size, name->start);
    name->start -= kept;
    memcpy(name->bytes + name->start, bytes + size - kept, kept);
}

static void prepend_word(name_buffer *name, const char *bytes, size_t size)
{
    if (!name->empty)
        prepend_bytes(name, ".", 1);
    prepend_bytes(name, bytes, size);
    name->empty = false;
}

static int prepend_text(name_buffer *name, PyObject *text)
{
    if (PyUnicode_IS_ASCII(text)) {
        prepend_word(name, PyUnicode_DATA(text), (size_t)PyUnicode_GET_LENGTH(text));
        return 0;
    }
    PyObject *encoded = PyUnicode_AsEncodedString(text, "utf-8", "surrogatepass");
    if (!encoded)
        return -1;
    prepend_word(name, PyBytes_AS_STRING(encoded), (size_t)PyBytes_GET_SIZE(encoded));
    Py_DECREF(encoded);
    return 0;
}

static void prepend_position(name_buffer *name, Py_ssize_t position)
{
    char digits[24];
    prepend_word(name, digits, (size_t)snprintf(digits, sizeof digits, "%zd", position));
}

/* Accepts Python's and NumPy's integers only: converting another type could run user code. */
static bool is_integer(PyObject *key)
{
    if (PyLong_Check(key))
        return !PyBool_Check(key);
    const char *type = Py_TYPE(key)->tp_name;
    return PyIndex_Check(key) && strncmp(type, "numpy.", strlen("numpy.")) == 0 &&
           strncmp(type, "numpy.bool", strlen("numpy.bool")) != 0;
}

static int prepend_integer(name_buffer *name, PyObject *key, Py_ssize_t position)
{
    PyObject *digits = PyNumber_ToBase(key, 10);
    if (digits) {
        int status = prepend_text(name, digits);
        Py_DECREF(digits);
        return status;
    }
    if (!PyErr_ExceptionMatches(PyExc_ValueError))
        return -1;
    PyErr_Clear(); /* more digits than Python will convert */
    prepend_position(name, position);
    return 0;
}

static int prepend_step(name_buffer *name, step how)
{
    if (how.form == STEP_SILENT)
        return 0;
    if (how.form == STEP_CLASS) {
        prepend_word(name, "<class>", strlen("<class>"));
        return 0;
    }
    if (how.key && PyUnicode_Check(how.key))
        return prepend_text(name, how.key);
    if (how.key && is_integer(how.key))
        return prepend_integer(name, how.key, how.position);
    prepend_position(name, how.position);
    return 0;
}

static int prepend_levels(name_buffer *name, const search *s)
{
    for (uint32_t i = 1; i < s->levels.count && name->start > 0; i++)
        if (prepend_step(name, s->trail->edges.items[s->levels.items[i].edge].step) < 0)
            return -1;
    return 0;
}

static PyObject *decode_name(const name_buffer *name)
{
    size_t start = name->start;
    while (start < NAME_CAPACITY && (name->bytes[start] & 0xC0) == 0x80)
        start++; /* the cut fell inside a character */
    return PyUnicode_DecodeUTF8(name->bytes + start, (Py_ssize_t)(NAME_CAPACITY - start),
                                "surrogatepass");
}

static bool leads_through(const trail_edge *edge)
{
    return edge->step.form == STEP_SILENT || edge->step.role == ROLE_OWNED ||
           edge->step.role == ROLE_PART;
}

static bool is_submodule(const trail *t, const trail_node *node)
{
    for (uint32_t e = node->first_in; e != NONE; e = t->edges.items[e].next_in)
        if (t->edges.items[e].step.role == ROLE_OWNED)
            return true;
    return false;
}

static int report(search *s, const search_level *level, uint32_t entry)
{
    const trail *t = s->trail;
    const trail_edge *edge = &t->edges.items[entry];
    uint64_t cost = t->nodes.items[edge->parent].cost + trail_edge_cost(edge);
    name_rank rank;
    if (!level->in_module)
        rank = edge->step.form == STEP_KEY ? RANK_KEY
               : cost < COST_KEY_OR_CLASS  ? RANK_PLAIN
                                           : RANK_CAPTURED;
    else if (cost >= COST_KEY_OR_CLASS)
        rank = RANK_CAPTURED_MODULE;
    else
        rank = is_submodule(t, &t->nodes.items[level->node]) ? RANK_SUBMODULE : RANK_STATE_DICT;
    return s->found(s, entry, rank, level->in_module ? 0 : cost);
}

static int enter(search *s, uint32_t node, uint32_t edge, bool in_module)
{
    search_level *level = array_append(&s->levels);
    if (!level)
        return -1;
    *level = (search_level){node, s->trail->nodes.items[node].first_in, edge, in_module};
    s->trail->nodes.items[node].on_stack = true;
    return node == TRAIL_ROOT ? s->found(s, NONE, in_module ? RANK_STATE_DICT : RANK_PLAIN, 0) : 0;
}

static int search_names(search *s, uint32_t tensor)
{
    trail *t = s->trail;
    int status = enter(s, tensor, NONE, false);
    for (int budget = SEARCH_BUDGET; s->levels.count > 0;) {
        search_level *level = &s->levels.items[s->levels.count - 1];
        uint32_t e = level->next_edge;
        if (e == NONE || status < 0) {
            t->nodes.items[level->node].on_stack = false;
            s->levels.count--;
            continue;
        }
        const trail_edge *edge = &t->edges.items[e];
        level->next_edge = edge->next_in;
        if (!leads_through(edge)) {
            if (!level->in_module || e == t->nodes.items[level->node].last_edge)
                status = report(s, level, e);
        } else if (!t->nodes.items[edge->parent].on_stack && budget > 0) {
            budget--;
            status = enter(s, edge->parent, e, level->in_module || edge->step.role == ROLE_OWNED);
        }
    }
    array_free(&s->levels);
    return status;
}

typedef struct {
    name_buffer name;
    name_rank rank;
} inner_name;

static int keep_best_inner_name(search *s, uint32_t entry, name_rank rank, uint64_t cost)
{
    (void)entry, (void)cost;
    inner_name *best = s->context;
    if (rank >= best->rank)
        return 0;
    best->rank = rank;
    clear_name(&best->name);
    return prepend_levels(&best->name, s);
}

static int prepend_route(name_buffer *name, trail *t, uint32_t node, bool name_keys);

/* A value whose key is a tensor, as in an optimizer's state, is named after that tensor. */
static int prepend_keyed_step(name_buffer *name, trail *t, const trail_edge *edge)
{
    inner_name best = {.rank = RANK_PLAIN};
    search s = {.trail = t, .found = keep_best_inner_name, .context = &best};
    if (search_names(&s, edge->key_node) < 0)
        return -1;
    if (best.rank < RANK_PLAIN) {
        prepend_word(name, best.name.bytes + best.name.start, NAME_CAPACITY - best.name.start);
        return 0;
    }
    /* A longer route would run through the optimizer itself. */
    const trail_node *key = &t->nodes.items[edge->key_node];
    if (key->last_visible != NONE && key->cost <= t->nodes.items[edge->parent].cost)
        return prepend_route(name, t, edge->key_node, false);
    return prepend_step(name, edge->step);
}

static int prepend_edge(name_buffer *name, trail *t, uint32_t e, bool name_keys)
{
    const trail_edge *edge = &t->edges.items[e];
    return name_keys && edge->key_node != NONE ? prepend_keyed_step(name, t, edge)
                                               : prepend_step(name, edge->step);
}

static int prepend_route(name_buffer *name, trail *t, uint32_t node, bool name_keys)
{
    for (uint32_t e; name->start > 0 && (e = t->nodes.items[node].last_visible) != NONE;) {
        if (prepend_edge(name, t, e, name_keys) < 0)
            return -1;
        node = t->edges.items[e].parent;
    }
    return 0;
}

PyObject *trail_best_name(trail *t, uint32_t node)
{
    name_buffer name;
    clear_name(&name);
    return prepend_route(&name, t, node, true) < 0 ? NULL : decode_name(&name);
}

typedef struct {
    PyObject *name;
    name_rank rank;
    uint64_t cost;
    uint32_t order;
} candidate;

typedef ARRAY_OF(candidate) candidates;

static int add_candidate(candidates *all, PyObject *name, name_rank rank, uint64_t cost)
{
    candidate *added = name ? array_append(all) : NULL;
    if (!added) {
        Py_XDECREF(name);
        return -1;
    }
    *added = (candidate){name, rank, cost, all->count};
    return 0;
}

static int keep_candidate(search *s, uint32_t entry, name_rank rank, uint64_t cost)
{
    name_buffer name;
    clear_name(&name);
    if (prepend_levels(&name, s) < 0)
        return -1;
    if (entry != NONE &&
        (prepend_edge(&name, s->trail, entry, true) < 0 ||
         prepend_route(&name, s->trail, s->trail->edges.items[entry].parent, true) < 0))
        return -1;
    return add_candidate(
        s->context, name.empty ? PyUnicode_FromString("arr_0") : decode_name(&name), rank, cost);
}

static int compare_candidates(const void *left, const void *right)
{
    const candidate *a = left, *b = right;
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    if (a->cost != b->cost)
        return a->cost < b->cost ? -1 : 1;
    return a->order < b->order ? -1 : 1;
}

/* Returns the names in order, without duplicates. */
static PyObject *distinct_names(const candidates *all)
{
    if (all->count == 1)
        return PyTuple_Pack(1, all->items[0].name);
    PyObject *seen = PyDict_New();
    for (uint32_t i = 0; seen && i < all->count && (i == 0 || all->items[i].rank != RANK_KEY); i++)
        if (PyDict_SetItem(seen, all->items[i].name, Py_None) < 0)
            Py_CLEAR(seen);
    PyObject *names = seen ? PySequence_Tuple(seen) : NULL;
    Py_XDECREF(seen);
    return names;
}

PyObject *trail_tensor_names(trail *t, uint32_t node)
{
    candidates all = {0};
    PyObject *result = NULL;
    search s = {.trail = t, .found = keep_candidate, .context = &all};
    if (search_names(&s, node) < 0 ||
        (all.count == 0 && add_candidate(&all, trail_best_name(t, node), RANK_PLAIN, 0) < 0))
        goto done;
    qsort(all.items, all.count, sizeof *all.items, compare_candidates);
    result = Py_BuildValue("Ni", distinct_names(&all), (int)all.items[0].rank);
done:
    for (uint32_t i = 0; i < all.count; i++)
        Py_DECREF(all.items[i].name);
    array_free(&all);
    return result;
}
