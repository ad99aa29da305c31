/* The trail records the references that lead to tensors, so that the tensors can be named.
 *
 * The walk first reaches an object by an arbitrary route: a weight through the optimizer, a model
 * through a closure. So the trail keeps every reference, and names are chosen at the end. */
#ifndef ACHAR_WALK_TRAIL_H
#define ACHAR_WALK_TRAIL_H

#include "common/array.h"
#include "terms.h"

/* How a reference is shown in a path. A silent one is left out. */
typedef enum {
    STEP_SILENT,
    STEP_ATTRIBUTE, /* .key */
    STEP_ITEM,      /* [key] */
    STEP_INDEX,     /* [position] */
    STEP_ARGUMENT,  /* .<args>[position] */
    STEP_STATE,     /* .<state>[position] */
    STEP_MEMBER,    /* .<members>[position] */
    STEP_KEY,       /* .<keys>[position] */
    STEP_CLASS,     /* .<class> */
} step_form;

typedef struct {
    step_form form;
    reference_role role;
    PyObject *key; /* or NULL */
    Py_ssize_t position;
} step;

typedef struct {
    step step; /* owns its key */
    uint32_t parent, child;
    uint32_t key_node; /* the key's own node, as for a parameter in an optimizer's state */
    uint32_t next_in, next_out;
} trail_edge;

typedef struct {
    uint32_t first_in, last_in, first_out;
    uint64_t weight; /* bytes that this node adds to the file */
    /* The rest describes the best route from the root, and is set by trail_route. */
    uint64_t cost;
    uint32_t last_edge;
    uint32_t last_visible; /* the route's last edge that is not silent */
    uint32_t capture;      /* the global or cell value on the route, or NONE */
    bool on_stack;         /* scratch for names.c */
} trail_node;

#define TRAIL_ROOT 0

/* A visible step costs 1, except for these kinds, which a name should avoid. */
#define COST_KEY_OR_CLASS (UINT64_C(1) << 24)
#define COST_CAPTURED (UINT64_C(1) << 44)

typedef struct {
    ARRAY_OF(trail_node) nodes;
    ARRAY_OF(trail_edge) edges;
    uint32_t routed_edges; /* the edge count at the last trail_route, plus one */
} trail;

/* Returns the new node, or NONE with MemoryError set. */
uint32_t trail_add_node(trail *t);
int trail_add_edge(trail *t, uint32_t parent, step how, uint32_t key_node, uint32_t child);
uint64_t trail_edge_cost(const trail_edge *edge);

/* Finds each node's cheapest route from the root. Call it before the functions below. */
int trail_route(trail *t);

/* Returns (names, rank) for the tensor at `node`. */
PyObject *trail_tensor_names(trail *t, uint32_t node);
PyObject *trail_best_name(trail *t, uint32_t node);

/* Returns a list of (path, bytes) for the large values reached only through globals or closures. */
PyObject *trail_captured(const trail *t);

int trail_traverse(const trail *t, visitproc visit, void *arg);
void trail_clear(trail *t);

/* Formats `count` steps as in `obj.callbacks[2].log_file`, eliding the middle of a long path. */
PyObject *path_text(size_t count, step (*step_at)(const void *context, size_t index),
                    const void *context);

#endif
