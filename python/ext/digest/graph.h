/* Defines the graph from which a fingerprint is computed. Its nodes hold no Python objects.
 *
 * A node is a value or an entity. A value is immutable, so it makes no difference whether equal
 * values are one node. An entity is mutable, so sharing it is part of the fingerprint. */
#ifndef ACHAR_DIGEST_GRAPH_H
#define ACHAR_DIGEST_GRAPH_H

#include "common/array.h"

/* These letters are hashed, and so can never change. */
typedef enum {
    /* Values that hold bytes. */
    KIND_NONE = 'N',
    KIND_TRUE = 'T',
    KIND_FALSE = 'F',
    KIND_INT = 'I',   /* two's complement, little-endian, minimal length */
    KIND_FLOAT = 'D', /* binary64, little-endian, with one NaN for all */
    KIND_STR = 'S',   /* UTF-8, lone surrogates included */
    KIND_BYTES = 'B',
    KIND_TENSOR = 'A', /* its description, which holds the digest of its elements */
    /* Empty atoms that head the parts of an object after its arguments. */
    KIND_ITEMS = '1',
    KIND_PAIRS = '2',
    KIND_STATE = '3',
    KIND_SETTER = '4',
    /* Values that hold nodes. These always come before their holder in the graph. */
    KIND_TUPLE = 'U',
    KIND_FROZENSET = 'Z',
    KIND_GLOBAL = 'G', /* a module and a name */
    KIND_NAMED = 'L',  /* a value and its label */
    KIND_WRAPPED = 'W',
    /* Entities. */
    KIND_LIST = 'l',
    KIND_DICT = 'd', /* keys and values in turn */
    KIND_SET = 's',
    KIND_BYTEARRAY = 'b', /* one node of bytes */
    KIND_CALL = 'c',      /* a callable and its arguments, then the later parts */
    KIND_INSTANCE = 'o',  /* the same with a class, whose __new__ is called */
} node_kind;

typedef struct {
    uint8_t kind;
    uint8_t part;  /* of an object: the heading last added */
    bool is_atom;  /* it holds bytes */
    bool is_pure;  /* it is a value that leads to no entity */
    uint32_t room; /* the capacity for children */
    size_t size;   /* in bytes or children */
    union {
        uint8_t few[8];      /* up to 8 bytes, inline */
        const uint8_t *many; /* more bytes, borrowed */
        uint32_t first;      /* in the graph's `children` */
    };
} node;

typedef ARRAY_OF(uint32_t) index_array;

typedef struct {
    ARRAY_OF(node) nodes;
    index_array children;
    index_array sets; /* frozen ones too */
    uint32_t root;
} graph;

static inline bool is_entity(const node *n)
{
    return n->kind >= 'a';
}

static inline bool is_unordered(const node *n)
{
    return n->kind == KIND_SET || n->kind == KIND_FROZENSET;
}

static inline const uint8_t *bytes_of(const node *n)
{
    return n->size <= sizeof n->few ? n->few : n->many;
}

static inline uint32_t *children_of(const graph *g, const node *n)
{
    return g->children.items + n->first;
}

static inline int push_index(index_array *array, uint32_t index)
{
    uint32_t *added = array_append(array);
    if (!added)
        return -1;
    *added = index;
    return 0;
}

/* Zeroed, or NULL with MemoryError set. */
static inline void *allocate(size_t count, size_t size)
{
    void *items = PyMem_Calloc(count, size);
    return items ? items : PyErr_NoMemory();
}

/* Fills an empty graph from the walk's stream and a tuple of its tensors' descriptions. The graph
 * borrows from both. Free it even after a failure. */
int graph_read(graph *g, PyObject *stream, PyObject *tensors);

/* Sorts the members of each set in an order that depends only on the graph's structure. If that
 * would take too long, `*failed_set` is the likeliest cause; otherwise it is NONE. */
int graph_order_sets(graph *g, uint32_t *failed_set);

/* Hands the canonical bytes of what `root` leads to to `write`, in pieces. `digest` turns a buffer
 * into 16 bytes. */
int graph_encode(const graph *g, uint32_t root, PyObject *write, PyObject *digest);

void graph_free(graph *g);

#endif
