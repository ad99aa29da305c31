/* The part of the object graph that leads to tensors, from which their names are chosen.
 *
 * A walk meets an object first by an arbitrary route: a weight through the optimizer, a model
 * through a closure. So the trail keeps every reference, and the choice waits for the end. */
#ifndef ACHAR_WALK_TRAIL_H
#define ACHAR_WALK_TRAIL_H

#include "common/array.h"
#include "terms.h"

/* How a reference reads in a path. */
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
    uint32_t last_spoken; /* the last edge of it that is not silent */
    uint32_t capture;     /* the global or cell content on it, or NONE */
    bool on_stack;        /* scratch for names.c */
} trail_node;

#define TRAIL_ROOT 0

/* A route's cost counts its steps, and far above that the kinds that a person would avoid. */
#define COST_ODD (UINT64_C(1) << 24)
#define COST_CAPTURED (UINT64_C(1) << 44)

typedef struct {
    ARRAY_OF(trail_node) nodes;
    ARRAY_OF(trail_edge) edges;
    uint32_t routed_edges; /* how many there were at the last trail_route, plus one */
} trail;

/* The new node, or NONE with MemoryError set. */
uint32_t trail_add_node(trail *t);
int trail_add_edge(trail *t, uint32_t parent, step how, uint32_t key_node, uint32_t child);
uint64_t trail_edge_cost(const trail_edge *edge);

/* Finds each node's best route. The functions below need it. */
int trail_route(trail *t);

/* (names, rank) for the tensor at `node`. */
PyObject *trail_tensor_names(trail *t, uint32_t node);
PyObject *trail_best_name(trail *t, uint32_t node);

/* A list of (path, bytes) for the large things that only code leads to. */
PyObject *trail_captured(const trail *t);

int trail_traverse(const trail *t, visitproc visit, void *arg);
void trail_clear(trail *t);

/* Spells `count` steps as in `obj.callbacks[2].log_file`; the middle of a long path is left out. */
PyObject *path_text(size_t count, step (*step_at)(const void *context, size_t index),
                    const void *context);

#endif
