/* Orders each set's members, which decides the numbers of the entities that they lead to.
 *
 * A pure member leads to no entity. For the others the graph is turned into a network, in which
 * pure values are part of their holders' colours, and the members are sorted by their ranks in
 * it. */
#include "network.h"

#include "base/cursor.h"

typedef struct {
    graph *g;
    uint64_t *hashes;    /* by node: of a value's contents, or an entity's index */
    uint32_t *originals; /* by node: the first equal node, so that equal values are merged */
    uint32_t *vertices;  /* by original node: its vertex plus 1, or 0 */
    index_array nodes;   /* by vertex */
} ordering;

static uint64_t hash_atom(const node *n)
{
    uint64_t hash = mix(n->kind, n->size);
    for (size_t at = 0; at < n->size; at += 8)
        hash = mix(hash, achar_load_le(bytes_of(n) + at, Py_MIN(n->size - at, 8)));
    return hash;
}

static uint32_t label_of(const node *holder, uint32_t position)
{
    return is_unordered(holder) ? 0 : position;
}

static uint64_t hash_children(const ordering *s, const node *n, bool pure_only)
{
    uint64_t sum = 0;
    for (uint32_t i = 0; i < n->size; i++) {
        uint32_t child = children_of(s->g, n)[i];
        if (!pure_only || s->g->nodes.items[child].is_pure)
            sum += mix(s->hashes[child], label_of(n, i));
    }
    return mix(mix(n->kind, n->size), sum);
}

static int find_originals(ordering *s)
{
    const graph *g = s->g;
    keyed_item *values = allocate(g->nodes.count, sizeof *values);
    if (!values)
        return -1;
    uint32_t count = 0;
    for (uint32_t i = 0; i < g->nodes.count; i++) {
        const node *n = &g->nodes.items[i];
        s->originals[i] = i;
        s->hashes[i] = n->is_atom     ? hash_atom(n)
                       : is_entity(n) ? mix(0, i)
                                      : hash_children(s, n, false);
        if (!n->is_pure && !is_entity(n))
            values[count++] = (keyed_item){.key = s->hashes[i], .item = i};
    }
    sort_keyed(values, count);
    for (uint32_t i = 1; i < count; i++)
        if (values[i].key == values[i - 1].key)
            s->originals[values[i].item] = s->originals[values[i - 1].item];
    PyMem_Free(values);
    return 0;
}

/* Returns NONE for a pure value, and for a node that the root does not lead to. */
static uint32_t vertex_of(const ordering *s, uint32_t index)
{
    return s->vertices[s->originals[index]] - 1;
}

static int reach(ordering *s, uint32_t index)
{
    if (s->g->nodes.items[index].is_pure || vertex_of(s, index) != NONE)
        return 0;
    s->vertices[s->originals[index]] = s->nodes.count + 1;
    return push_index(&s->nodes, index);
}

/* Counts each vertex's arcs; or, once `first_arc` holds where they end, puts them in place. */
static void link_vertices(const ordering *s, network *net, bool counting)
{
    for (uint32_t from = 0; from < s->nodes.count; from++) {
        const node *n = &s->g->nodes.items[s->nodes.items[from]];
        for (uint32_t i = 0; i < n->size; i++) {
            uint32_t to = vertex_of(s, children_of(s->g, n)[i]);
            if (to != NONE && counting) {
                net->first_arc[from]++;
                net->first_arc[to]++;
            } else if (to != NONE) {
                net->arcs[--net->first_arc[from]] = (arc){to, 2 * label_of(n, i)};
                net->arcs[--net->first_arc[to]] = (arc){from, 2 * label_of(n, i) + 1};
            }
        }
    }
}

static int build_network(ordering *s, network *net)
{
    size_t links = 0;
    if (find_originals(s) < 0 || reach(s, s->g->root) < 0)
        return -1;
    for (uint32_t v = 0; v < s->nodes.count; v++) {
        const node *n = &s->g->nodes.items[s->nodes.items[v]];
        for (uint32_t i = 0; i < n->size; i++) {
            uint32_t child = children_of(s->g, n)[i];
            links += !s->g->nodes.items[child].is_pure;
            if (reach(s, child) < 0)
                return -1;
        }
    }
    if (network_allocate(net, s->nodes.count, 2 * links) < 0)
        return -1;
    link_vertices(s, net, true);
    for (uint32_t v = 0; v < s->nodes.count; v++) {
        const node *n = &s->g->nodes.items[s->nodes.items[v]];
        net->colours[v] = mix(hash_children(s, n, true), v == 0);
        net->first_arc[v + 1] += net->first_arc[v];
    }
    link_vertices(s, net, false);
    return 0;
}

static int sort_members(const ordering *s, const node *set, const uint32_t *ranks)
{
    uint32_t *members = children_of(s->g, set);
    keyed_item *sorted = allocate(set->size, sizeof *sorted);
    if (!sorted)
        return -1;
    for (uint32_t i = 0; i < set->size; i++) {
        uint32_t vertex = vertex_of(s, members[i]);
        sorted[i] = (keyed_item){.key = vertex == NONE ? NONE : ranks[vertex], .item = members[i]};
    }
    sort_keyed(sorted, set->size);
    for (uint32_t i = 0; i < set->size; i++)
        members[i] = sorted[i].item;
    PyMem_Free(sorted);
    return 0;
}

/* Returns the set with the most members that need an order, or NONE if no set has two. */
static uint32_t hardest_set(const graph *g)
{
    uint32_t hardest = NONE, most = 1;
    for (uint32_t i = 0; i < g->sets.count; i++) {
        const node *set = &g->nodes.items[g->sets.items[i]];
        uint32_t count = 0;
        for (uint32_t j = 0; j < set->size; j++)
            count += !g->nodes.items[children_of(g, set)[j]].is_pure;
        if (count > most) {
            most = count;
            hardest = g->sets.items[i];
        }
    }
    return hardest;
}

int graph_order_sets(graph *g, uint32_t *failed_set)
{
    uint32_t hardest = hardest_set(g), count = g->nodes.count;
    *failed_set = NONE;
    if (hardest == NONE || g->nodes.items[g->root].is_pure)
        return 0;
    ordering s = {.g = g, .hashes = allocate(count, sizeof(uint64_t) + 3 * sizeof(uint32_t))};
    if (!s.hashes)
        return -1;
    s.originals = (uint32_t *)(s.hashes + count);
    s.vertices = s.originals + count;
    uint32_t *ranks = s.vertices + count;
    network net = {0};
    int status = build_network(&s, &net) < 0 ? -1 : network_rank(&net, ranks);
    for (uint32_t i = 0; status == 0 && i < g->sets.count; i++)
        status = sort_members(&s, &g->nodes.items[g->sets.items[i]], ranks);
    network_free(&net);
    array_free(&s.nodes);
    PyMem_Free(s.hashes);
    if (status != GAVE_UP)
        return status;
    *failed_set = hardest;
    return 0;
}
