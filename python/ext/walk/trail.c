#include "trail.h"

#define CAPTURE_WORTH_LISTING 1000000

uint32_t trail_add_node(trail *t)
{
    trail_node *node = array_append(&t->nodes);
    if (!node)
        return NONE;
    *node = (trail_node){.first_in = NONE, .last_in = NONE, .first_out = NONE};
    return t->nodes.count - 1;
}

int trail_add_edge(trail *t, uint32_t parent, step how, uint32_t key_node, uint32_t child)
{
    trail_edge *edge = array_append(&t->edges);
    if (!edge)
        return -1;
    uint32_t index = t->edges.count - 1;
    trail_node *from = &t->nodes.items[parent], *to = &t->nodes.items[child];
    Py_XINCREF(how.key);
    *edge = (trail_edge){how, parent, child, key_node, NONE, from->first_out};
    from->first_out = index;
    if (to->last_in == NONE)
        to->first_in = index;
    else
        t->edges.items[to->last_in].next_in = index;
    to->last_in = index;
    return 0;
}

uint64_t trail_edge_cost(const trail_edge *edge)
{
    if (edge->step.role == ROLE_CAPTURED)
        return COST_CAPTURED;
    if (edge->step.form == STEP_KEY || edge->step.form == STEP_CLASS)
        return COST_KEY_OR_CLASS;
    return edge->step.form != STEP_SILENT;
}

/* Dijkstra's queue: a binary heap of edges by the cost of arriving over them, then walk order. */
typedef struct {
    uint64_t cost;
    uint32_t edge;
} queued_edge;

static bool precedes(queued_edge a, queued_edge b)
{
    return a.cost != b.cost ? a.cost < b.cost : a.edge < b.edge;
}

static void heap_push(queued_edge *heap, size_t *count, queued_edge added)
{
    size_t at = (*count)++;
    for (; at > 0 && precedes(added, heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = added;
}

static queued_edge heap_pop(queued_edge *heap, size_t *count)
{
    queued_edge first = heap[0], moved = heap[--*count];
    size_t at = 0;
    for (size_t child = 1; child < *count; at = child, child = 2 * at + 1) {
        if (child + 1 < *count && precedes(heap[child + 1], heap[child]))
            child++;
        if (!precedes(heap[child], moved))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
    return first;
}

static void push_out_edges(const trail *t, const trail_node *node, queued_edge *heap, size_t *count)
{
    for (uint32_t e = node->first_out; e != NONE; e = t->edges.items[e].next_out) {
        uint64_t cost = node->cost + trail_edge_cost(&t->edges.items[e]);
        heap_push(heap, count, (queued_edge){Py_MIN(cost, UINT64_MAX / 2), e});
    }
}

static void set_route(trail *t, queued_edge best)
{
    const trail_edge *edge = &t->edges.items[best.edge];
    const trail_node *parent = &t->nodes.items[edge->parent];
    trail_node *node = &t->nodes.items[edge->child];
    bool visible = edge->step.form != STEP_SILENT;
    node->cost = best.cost;
    node->last_edge = best.edge;
    node->last_visible = visible ? best.edge : parent->last_visible;
    node->capture = parent->capture;
    if (visible && node->capture == NONE && parent->cost >= COST_CAPTURED)
        node->capture = edge->child;
}

int trail_route(trail *t)
{
    if (t->nodes.count == 0 || t->routed_edges == t->edges.count + 1)
        return 0;
    queued_edge *heap = PyMem_Calloc((size_t)t->edges.count + 1, sizeof *heap);
    if (!heap) {
        PyErr_NoMemory();
        return -1;
    }
    for (uint32_t i = 0; i < t->nodes.count; i++) {
        trail_node *node = &t->nodes.items[i];
        node->cost = i == TRAIL_ROOT ? 0 : UINT64_MAX;
        node->last_edge = node->last_visible = node->capture = NONE;
    }
    size_t count = 0;
    push_out_edges(t, &t->nodes.items[TRAIL_ROOT], heap, &count);
    while (count > 0) {
        queued_edge best = heap_pop(heap, &count);
        const trail_node *node = &t->nodes.items[t->edges.items[best.edge].child];
        if (node->cost != UINT64_MAX)
            continue;
        set_route(t, best);
        push_out_edges(t, node, heap, &count);
    }
    PyMem_Free(heap);
    t->routed_edges = t->edges.count + 1;
    return 0;
}

typedef ARRAY_OF(step) backward_steps;

static step step_from_end(const void *context, size_t index)
{
    const backward_steps *steps = context;
    return steps->items[steps->count - 1 - index];
}

static PyObject *best_path(const trail *t, uint32_t node)
{
    backward_steps steps = {0};
    PyObject *path = NULL;
    for (uint32_t e; (e = t->nodes.items[node].last_visible) != NONE;) {
        step *added = array_append(&steps);
        if (!added)
            goto done;
        *added = t->edges.items[e].step;
        node = t->edges.items[e].parent;
    }
    path = path_text(steps.count, step_from_end, &steps);
done:
    array_free(&steps);
    return path;
}

PyObject *trail_captured(const trail *t)
{
    uint64_t *totals = PyMem_Calloc((size_t)t->nodes.count + 1, sizeof *totals);
    if (!totals)
        return PyErr_NoMemory();
    for (uint32_t i = 0; i < t->nodes.count; i++)
        if (t->nodes.items[i].capture != NONE)
            totals[t->nodes.items[i].capture] += t->nodes.items[i].weight;

    PyObject *found = PyList_New(0);
    for (uint32_t i = 0; found && i < t->nodes.count; i++) {
        if (totals[i] < CAPTURE_WORTH_LISTING)
            continue;
        PyObject *item = Py_BuildValue("NK", best_path(t, i), (unsigned long long)totals[i]);
        if (!item || PyList_Append(found, item) < 0)
            Py_CLEAR(found);
        Py_XDECREF(item);
    }
    PyMem_Free(totals);
    return found;
}

int trail_traverse(const trail *t, visitproc visit, void *arg)
{
    for (uint32_t i = 0; i < t->edges.count; i++)
        Py_VISIT(t->edges.items[i].step.key);
    return 0;
}

void trail_clear(trail *t)
{
    trail old = *t;
    *t = (trail){0};
    for (uint32_t i = 0; i < old.edges.count; i++)
        Py_XDECREF(old.edges.items[i].step.key);
    array_free(&old.edges);
    array_free(&old.nodes);
}

#define STEPS_SHOWN_AT_EACH_END 24

/* A key is shown only if its repr runs no user code. */
static bool is_simple_key(PyObject *key)
{
    int overflow = 0;
    if (PyLong_CheckExact(key))
        (void)PyLong_AsLongLongAndOverflow(key, &overflow);
    return PyUnicode_CheckExact(key) || PyBytes_CheckExact(key) || PyFloat_CheckExact(key) ||
           PyBool_Check(key) || key == Py_None || (PyLong_CheckExact(key) && !overflow);
}

static PyObject *step_text(step how)
{
    switch (how.form) {
    case STEP_ATTRIBUTE:
        if (PyUnicode_Check(how.key))
            return PyUnicode_FromFormat(".%.200U", how.key);
        /* fall through */
    case STEP_ITEM:
        if (is_simple_key(how.key))
            return PyUnicode_FromFormat("[%.200R]", how.key);
        return PyUnicode_FromFormat(".<values>[%zd]", how.position);
    case STEP_INDEX:
        return PyUnicode_FromFormat("[%zd]", how.position);
    case STEP_ARGUMENT:
        return PyUnicode_FromFormat(".<args>[%zd]", how.position);
    case STEP_STATE:
        return PyUnicode_FromFormat(".<state>[%zd]", how.position);
    case STEP_MEMBER:
        return PyUnicode_FromFormat(".<members>[%zd]", how.position);
    case STEP_KEY:
        return PyUnicode_FromFormat(".<keys>[%zd]", how.position);
    case STEP_CLASS:
        return PyUnicode_FromString(".<class>");
    case STEP_SILENT:
        break;
    }
    return PyUnicode_FromString("");
}

PyObject *path_text(size_t count, step (*step_at)(const void *context, size_t index),
                    const void *context)
{
    size_t visible = 0;
    for (size_t i = 0; i < count; i++)
        visible += step_at(context, i).form != STEP_SILENT;

    PyObject *path = PyUnicode_FromString("obj");
    for (size_t i = 0, seen = 0; path && i < count; i++) {
        step how = step_at(context, i);
        if (how.form == STEP_SILENT)
            continue;
        if (seen < STEPS_SHOWN_AT_EACH_END || visible - seen <= STEPS_SHOWN_AT_EACH_END)
            PyUnicode_AppendAndDel(&path, step_text(how));
        else if (seen == STEPS_SHOWN_AT_EACH_END)
            PyUnicode_AppendAndDel(&path,
                                   PyUnicode_FromFormat(".<%zu more steps>", visible - 2 * seen));
        seen++;
    }
    return path;
}
