/* Breaks the ties that colour refinement leaves, independently of the vertices' input order.
 *
 * Tied vertices need not be interchangeable: refinement cannot tell a ring of six from two
 * triangles. So they are split into connected components ("pieces"), which are ranked separately
 * and sorted. Within a piece each vertex of a cell is tried as the first, and the least hash
 * wins. */
#include "network.h"

/* Together these bound the search at some seconds, and the C stack at a few hundred kilobytes. */
#define MOST_STEPS UINT64_C(400000000)
#define MOST_DEPTH 500

typedef struct {
    uint64_t *steps;
    uint32_t depth;
    bool guessing; /* a tie goes to the first vertex, which is quick but not canonical */
} search;

/* One ranking of a network's vertices, and a hash of the network in that order. */
typedef struct {
    uint32_t *ranks;
    uint64_t shape;
} ranking;

static int rank_network(const network *net, search s, uint32_t *ranks);

int network_allocate(network *net, uint32_t count, size_t arcs)
{
    net->count = count;
    net->colours = allocate(count, sizeof *net->colours);
    net->first_arc = allocate((size_t)count + 1, sizeof *net->first_arc);
    net->arcs = allocate(arcs, sizeof *net->arcs);
    return net->colours && net->first_arc && net->arcs ? 0 : -1;
}

void network_free(network *net)
{
    PyMem_Free(net->colours);
    PyMem_Free(net->first_arc);
    PyMem_Free(net->arcs);
}

static int rank_and_hash(const network *net, search s, ranking *result)
{
    int status = rank_network(net, s, result->ranks);
    result->shape = 0;
    for (uint32_t v = 0; status == 0 && v < net->count; v++) {
        uint64_t own = mix(result->ranks[v], net->colours[v]);
        result->shape += own;
        for (size_t i = net->first_arc[v]; i < net->first_arc[v + 1]; i++)
            result->shape += mix(mix(own, result->ranks[net->arcs[i].to]), net->arcs[i].label);
    }
    return status;
}

static bool is_tied(const partition *p, uint32_t vertex)
{
    return p->size_of[p->cell_of[vertex]] > 1;
}

/* Union-find over orbits: vertices that an automorphism maps onto each other share a leader. */
static uint32_t leader_of(uint32_t *leaders, uint32_t vertex)
{
    while (leaders[vertex] != vertex)
        vertex = leaders[vertex] = leaders[leaders[vertex]];
    return vertex;
}

/* Two rankings with the same hash define an automorphism, so merge the orbits that it links. */
static void note_symmetry(uint32_t *leaders, uint32_t *by_rank, uint32_t count, ranking a,
                          ranking b)
{
    for (uint32_t v = 0; v < count; v++)
        by_rank[a.ranks[v]] = v;
    for (uint32_t v = 0; v < count; v++) {
        uint32_t one = leader_of(leaders, v), other = leader_of(leaders, by_rank[b.ranks[v]]);
        leaders[Py_MAX(one, other)] = Py_MIN(one, other);
    }
}

static uint32_t smallest_cell(const partition *p, uint32_t count)
{
    uint32_t smallest = 0;
    for (uint32_t cell = 0; cell < count; cell += p->size_of[cell])
        if (p->size_of[cell] < p->size_of[smallest])
            smallest = cell;
    return smallest;
}

/* Ranks a connected network in which every vertex is tied. */
static int rank_by_trial(const network *net, const partition *p, search s, uint32_t *ranks)
{
    uint32_t count = net->count, cell = smallest_cell(p, count);
    network marked = *net;
    marked.colours = allocate(count, sizeof(uint64_t) + 3 * sizeof(uint32_t));
    if (!marked.colours)
        return -1;
    uint32_t *leaders = (uint32_t *)(marked.colours + count), *by_rank = leaders + count;
    ranking best = {.ranks = ranks}, trial = {.ranks = by_rank + count};
    for (uint32_t v = 0; v < count; v++) {
        marked.colours[v] = p->cell_of[v];
        leaders[v] = v;
    }
    search guess = {s.steps, s.depth, true};
    int status = 0;
    bool has_best = false;
    for (uint32_t v = 0; status == 0 && v < count && !(has_best && s.guessing); v++) {
        if (p->cell_of[v] != cell || leader_of(leaders, v) != v)
            continue;
        marked.colours[v] = count;
        /* A guess is usually enough to show that this vertex is equivalent to the best so far. */
        if (has_best)
            status = rank_and_hash(&marked, guess, &trial);
        if (status == 0 && (!has_best || trial.shape != best.shape))
            status = rank_and_hash(&marked, s, &trial);
        marked.colours[v] = cell;
        if (status == 0 && has_best && trial.shape == best.shape) {
            note_symmetry(leaders, by_rank, count, best, trial);
        } else if (!has_best || trial.shape < best.shape) {
            memcpy(ranks, trial.ranks, count * sizeof *ranks);
            best.shape = trial.shape;
        }
        has_best = true;
    }
    PyMem_Free(marked.colours);
    return status;
}

/* The tied vertices, cut into connected pieces. */
typedef struct {
    keyed_item *pieces; /* each keyed by its shape; the item is where its members start */
    uint32_t *members;  /* piece after piece */
    uint32_t *place_of; /* by vertex: its place in its piece, plus 1 */
    uint32_t *size_at;  /* by where a piece starts */
    uint32_t *scratch;
    uint32_t piece_count, member_count;
} cut;

static void find_piece(const network *net, const partition *p, cut *c, uint32_t vertex)
{
    uint32_t start = c->member_count;
    c->members[c->member_count++] = vertex;
    c->place_of[vertex] = 1;
    for (uint32_t next = start; next < c->member_count; next++) {
        uint32_t from = c->members[next];
        for (size_t i = net->first_arc[from]; i < net->first_arc[from + 1]; i++) {
            uint32_t to = net->arcs[i].to;
            if (is_tied(p, to) && !c->place_of[to]) {
                c->members[c->member_count++] = to;
                c->place_of[to] = c->member_count - start;
            }
        }
    }
    c->size_at[start] = c->member_count - start;
    c->pieces[c->piece_count++] = (keyed_item){.item = start};
}

/* Puts the piece's members in order, and keys it by its shape. */
static int rank_piece(const network *net, const partition *p, cut *c, keyed_item *piece, search s)
{
    uint32_t *members = c->members + piece->item, count = c->size_at[piece->item];
    size_t arcs = 0;
    for (uint32_t i = 0; i < count; i++)
        arcs += net->first_arc[members[i] + 1] - net->first_arc[members[i]];
    network part;
    int status = network_allocate(&part, count, arcs);
    arcs = 0;
    for (uint32_t i = 0; status == 0 && i < count; i++) {
        part.colours[i] = p->cell_of[members[i]];
        for (size_t j = net->first_arc[members[i]]; j < net->first_arc[members[i] + 1]; j++)
            if (is_tied(p, net->arcs[j].to))
                part.arcs[arcs++] = (arc){c->place_of[net->arcs[j].to] - 1, net->arcs[j].label};
        part.first_arc[i + 1] = arcs;
    }
    ranking result = {.ranks = c->scratch};
    if (status == 0 && (status = rank_and_hash(&part, s, &result)) == 0) {
        for (uint32_t i = 0; i < count; i++)
            part.colours[result.ranks[i]] = members[i];
        for (uint32_t i = 0; i < count; i++)
            members[i] = (uint32_t)part.colours[i];
        piece->key = result.shape;
    }
    network_free(&part);
    return status;
}

static int rank_by_pieces(const network *net, const partition *p, cut *c, search s, uint32_t *ranks)
{
    for (uint32_t i = 0; i < c->piece_count; i++) {
        int status = rank_piece(net, p, c, &c->pieces[i], s);
        if (status < 0)
            return status;
    }
    sort_keyed(c->pieces, c->piece_count);
    uint32_t *taken = memset(c->scratch, 0, net->count * sizeof *taken);
    memcpy(ranks, p->cell_of, net->count * sizeof *ranks);
    for (uint32_t i = 0; i < c->piece_count; i++) {
        uint32_t start = c->pieces[i].item;
        for (uint32_t j = start; j < start + c->size_at[start]; j++)
            ranks[c->members[j]] += taken[p->cell_of[c->members[j]]]++;
    }
    return 0;
}

static int break_ties(const network *net, const partition *p, search s, uint32_t *ranks)
{
    uint32_t count = net->count;
    cut c = {.pieces = allocate(count, sizeof(keyed_item) + 4 * sizeof(uint32_t))};
    if (!c.pieces)
        return -1;
    c.members = (uint32_t *)(c.pieces + count);
    c.place_of = c.members + count;
    c.size_at = c.place_of + count;
    c.scratch = c.size_at + count;
    for (uint32_t v = 0; v < count; v++)
        if (is_tied(p, v) && !c.place_of[v])
            find_piece(net, p, &c, v);
    int status = c.size_at[0] == count ? rank_by_trial(net, p, s, ranks)
                                       : rank_by_pieces(net, p, &c, s, ranks);
    PyMem_Free(c.pieces);
    return status;
}

static int rank_network(const network *net, search s, uint32_t *ranks)
{
    uint64_t steps = net->count + net->first_arc[net->count];
    if (steps > *s.steps || ++s.depth > MOST_DEPTH)
        return GAVE_UP;
    *s.steps -= steps;
    partition p;
    int status = partition_refine(&p, net) < 0 ? -1 : PyErr_CheckSignals();
    if (status == 0)
        status = break_ties(net, &p, s, ranks);
    partition_free(&p);
    return status;
}

int network_rank(const network *net, uint32_t *ranks)
{
    /* The budget grows with the network, so that size alone never exhausts it. */
    uint64_t steps = MOST_STEPS + 64 * (net->count + net->first_arc[net->count]);
    return rank_network(net, (search){.steps = &steps}, ranks);
}
