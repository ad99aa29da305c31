/* Colour refinement: splits cells until all vertices of a cell have equivalent neighbours. */
#include "network.h"

typedef struct {
    partition *p;
    keyed_item *touched; /* vertices with their cells, keyed by a hash of their neighbours' cells */
    uint32_t *touch_of;  /* by vertex: its place there plus 1, or 0 */
    uint32_t *changed;   /* vertices whose new cell has not been propagated to neighbours */
    uint32_t touched_count, changed_count;
} refiner;

static int compare_keyed(const void *left, const void *right)
{
    const keyed_item *a = left, *b = right;
    if (a->group != b->group)
        return a->group < b->group ? -1 : 1;
    return (a->key > b->key) - (a->key < b->key);
}

void sort_keyed(keyed_item *items, size_t count)
{
    qsort(items, count, sizeof *items, compare_keyed);
}

static void move_to(partition *p, uint32_t vertex, uint32_t place)
{
    uint32_t displaced = p->order[place], vacated = p->place_of[vertex];
    p->order[vacated] = displaced;
    p->place_of[displaced] = vacated;
    p->order[place] = vertex;
    p->place_of[vertex] = place;
}

/* Splits one cell into its untouched vertices, then the touched ones key by key. */
static void split(refiner *r, const keyed_item *touched, uint32_t count)
{
    partition *p = r->p;
    uint32_t whole = touched->group, end = whole + p->size_of[whole], cell = whole;
    p->size_of[whole] -= count;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t place = end - count + i;
        if (i == 0 || touched[i].key != touched[i - 1].key) {
            cell = place;
            p->size_of[cell] = 0;
        }
        move_to(p, touched[i].item, place);
        p->cell_of[touched[i].item] = cell;
        p->size_of[cell]++;
    }
    /* Hopcroft's trick: the largest piece follows from the others. Skipping it gives n log n. */
    uint32_t largest = whole;
    for (cell = whole; cell < end; cell += p->size_of[cell])
        if (p->size_of[cell] > p->size_of[largest])
            largest = cell;
    for (cell = whole; cell < end; cell += p->size_of[cell])
        for (uint32_t i = 0; cell != largest && i < p->size_of[cell]; i++)
            r->changed[r->changed_count++] = p->order[cell + i];
}

static void split_touched(refiner *r)
{
    sort_keyed(r->touched, r->touched_count);
    r->changed_count = 0;
    for (uint32_t first = 0, end = 0; first < r->touched_count; first = end) {
        while (end < r->touched_count && r->touched[end].group == r->touched[first].group)
            r->touch_of[r->touched[end++].item] = 0;
        split(r, r->touched + first, end - first);
    }
    r->touched_count = 0;
}

static void touch(refiner *r, uint32_t vertex, uint64_t hash)
{
    if (!r->touch_of[vertex]) {
        r->touched[r->touched_count++] = (keyed_item){0, r->p->cell_of[vertex], vertex};
        r->touch_of[vertex] = r->touched_count;
    }
    r->touched[r->touch_of[vertex] - 1].key += hash;
}

static void touch_neighbours(refiner *r, const network *net, uint32_t vertex)
{
    const partition *p = r->p;
    for (size_t i = net->first_arc[vertex]; i < net->first_arc[vertex + 1]; i++)
        if (p->size_of[p->cell_of[net->arcs[i].to]] > 1)
            touch(r, net->arcs[i].to, mix(p->cell_of[vertex], net->arcs[i].label));
}

int partition_refine(partition *p, const network *net)
{
    size_t count = net->count;
    uint32_t *all = allocate(count, 4 * sizeof *all);
    refiner r = {.p = p, .touched = allocate(count, sizeof(keyed_item) + 2 * sizeof(uint32_t))};
    *p = (partition){.order = all};
    if (!all || !r.touched) {
        PyMem_Free(r.touched);
        return -1;
    }
    *p = (partition){all, all + count, all + 2 * count, all + 3 * count};
    r.touch_of = (uint32_t *)(r.touched + count);
    r.changed = r.touch_of + count;

    p->size_of[0] = net->count;
    for (uint32_t v = 0; v < count; v++) {
        p->order[v] = p->place_of[v] = v;
        touch(&r, v, net->colours[v]);
    }
    split_touched(&r);
    for (uint32_t v = 0; v < count; v++)
        touch_neighbours(&r, net, v);
    while (r.touched_count > 0) {
        split_touched(&r);
        for (uint32_t i = 0; i < r.changed_count; i++)
            touch_neighbours(&r, net, r.changed[i]);
    }
    PyMem_Free(r.touched);
    return 0;
}

void partition_free(partition *p)
{
    PyMem_Free(p->order);
}
