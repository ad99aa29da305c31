/* Canonical labelling: numbers a coloured graph's vertices so that isomorphic graphs are equal.
 *
 * The 64-bit hashes here only choose an order. If two of them collided, equal objects might get two
 * fingerprints; different objects would still not share one. */
#ifndef ACHAR_DIGEST_NETWORK_H
#define ACHAR_DIGEST_NETWORK_H

#include "graph.h"

typedef struct {
    uint32_t to, label;
} arc;

/* Adjacency lists. Each edge is stored at both ends, and the two labels give its direction. */
typedef struct {
    uint32_t count;
    uint64_t *colours;
    size_t *first_arc; /* one more than there are vertices */
    arc *arcs;
} network;

/* Groups the vertices into cells whose members cannot be told apart by their colours and
 * neighbours. A cell is a range of `order`, and is identified by its start. */
typedef struct {
    uint32_t *order;
    uint32_t *cell_of, *place_of; /* by vertex */
    uint32_t *size_of;            /* by cell */
} partition;

typedef struct {
    uint64_t key;
    uint32_t group, item;
} keyed_item;

/* What network_rank returns, with no exception set, for a network that is too symmetric. */
#define GAVE_UP (-2)

static inline uint64_t mix(uint64_t a, uint64_t b)
{
    uint64_t x = (a ^ (a >> 31)) * UINT64_C(0x9E3779B97F4A7C15) + UINT64_C(0x632BE59BD9B4E019);
    x = ((x ^ (x >> 29)) + b) * UINT64_C(0xBF58476D1CE4E5B9);
    x = (x ^ (x >> 32)) * UINT64_C(0x94D049BB133111EB);
    return x ^ (x >> 29);
}

/* refine.c */

/* Sorts by group, then by key. */
void sort_keyed(keyed_item *items, size_t count);
/* Call partition_free even after a failure. */
int partition_refine(partition *p, const network *net);
void partition_free(partition *p);

/* rank.c */

int network_allocate(network *net, uint32_t count, size_t arcs);
void network_free(network *net);
/* Gives each vertex a different rank below the count. */
int network_rank(const network *net, uint32_t *ranks);

#endif
