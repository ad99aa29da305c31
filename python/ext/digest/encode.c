/* Encodes a graph as canonical bytes. Digests of plain data are stable, so this never changes.
 *
 * A term is a letter, a length byte and a body:
 *   - a value's body is its bytes, or the terms of its children;
 *   - if that is longer than 255 bytes the term is '#', and holds the value's letter and the digest
 *     of the body;
 *   - an entity's term is '@', and holds its number in 4 bytes. Entities are numbered from 0 as
 *     they are first mentioned.
 * The output is the root's term, then for each entity in turn its letter, its number of children
 * in 4 bytes, and their terms. The terms of a set are sorted. Numbers are little-endian. */
#include "graph.h"

#include "base/buffer.h"
#include "base/cursor.h"

enum {
    HEADER = 2,
    LONGEST_BODY = 255,
    DIGEST_SIZE = 16,
    PIECE = 1 << 16,
};

typedef struct {
    uint8_t bytes[HEADER + 1 + DIGEST_SIZE];
} digest_term;

typedef struct {
    uint32_t node, next_child;
    size_t start;
} open_value;

typedef struct {
    const graph *g;
    PyObject *write, *digest;
    achar_buffer out;
    /* By node: an entity's number or a long value's index in `digests`, plus 1; or 0. The latter
     * keeps a value that is shared many times from being encoded each time. */
    uint32_t *known;
    index_array entities;
    ARRAY_OF(digest_term) digests;
    ARRAY_OF(open_value) open;
} encoder;

static inline uint8_t *claim(encoder *e, size_t size)
{
    if (e->out.capacity - e->out.size >= size) {
        e->out.size += size;
        return e->out.data + e->out.size - size;
    }
    uint8_t *at = achar_buffer_extend(&e->out, size);
    return at ? at : (void *)PyErr_NoMemory();
}

static inline int put_term(encoder *e, uint8_t letter, const uint8_t *body, size_t size)
{
    uint8_t *at = claim(e, HEADER + size);
    if (!at)
        return -1;
    at[0] = letter;
    at[1] = (uint8_t)size;
    memcpy(at + HEADER, body, size);
    return 0;
}

static PyObject *call_on_bytes(PyObject *function, const uint8_t *bytes, size_t size)
{
    PyObject *view = PyMemoryView_FromMemory((char *)bytes, (Py_ssize_t)size, PyBUF_READ);
    PyObject *result = view ? PyObject_CallOneArg(function, view) : NULL;
    Py_XDECREF(view);
    return result;
}

static int remember_digest(encoder *e, uint32_t index, const uint8_t *body, size_t size)
{
    PyObject *digest = call_on_bytes(e->digest, body, size);
    if (digest && !(PyBytes_Check(digest) && PyBytes_GET_SIZE(digest) == DIGEST_SIZE)) {
        PyErr_SetString(PyExc_TypeError, "a digest is 16 bytes");
        Py_CLEAR(digest);
    }
    digest_term *term = digest ? array_append(&e->digests) : NULL;
    if (term) {
        *term = (digest_term){{'#', 1 + DIGEST_SIZE, e->g->nodes.items[index].kind}};
        memcpy(term->bytes + HEADER + 1, PyBytes_AS_STRING(digest), DIGEST_SIZE);
        e->known[index] = e->digests.count;
    }
    Py_XDECREF(digest);
    return term ? 0 : -1;
}

static int put_digest(encoder *e, uint32_t index)
{
    const uint8_t *term = e->digests.items[e->known[index] - 1].bytes;
    return put_term(e, term[0], term + HEADER, term[1]);
}

static int compare_terms(const void *left, const void *right)
{
    const uint8_t *a = *(const uint8_t *const *)left, *b = *(const uint8_t *const *)right;
    return memcmp(a, b, HEADER + Py_MIN(a[1], b[1]));
}

/* Sorts the last `count` terms, which begin at `start`. */
static int sort_terms(encoder *e, size_t start, size_t count)
{
    if (count < 2)
        return 0;
    size_t size = e->out.size - start;
    const uint8_t **terms = allocate(1, count * sizeof *terms + size);
    if (!terms)
        return -1;
    const uint8_t *next = memcpy(terms + count, e->out.data + start, size);
    for (size_t i = 0; i < count; i++, next += HEADER + next[1])
        terms[i] = next;
    qsort(terms, count, sizeof *terms, compare_terms);
    for (size_t i = 0; i < count; start += HEADER + terms[i++][1])
        memcpy(e->out.data + start, terms[i], HEADER + terms[i][1]);
    PyMem_Free(terms);
    return 0;
}

static int put_reference(encoder *e, uint32_t index)
{
    if (!e->known[index]) {
        if (push_index(&e->entities, index) < 0)
            return -1;
        e->known[index] = e->entities.count;
    }
    uint8_t number[4];
    achar_store_le(number, e->known[index] - 1, sizeof number);
    return put_term(e, '@', number, sizeof number);
}

/* Writes the node's term, or opens it if its children have to come first. */
static inline int begin_term(encoder *e, uint32_t index)
{
    const node *n = &e->g->nodes.items[index];
    if (n->is_atom && n->size <= LONGEST_BODY)
        return put_term(e, n->kind, bytes_of(n), n->size);
    if (is_entity(n))
        return put_reference(e, index);
    if (n->is_atom && !e->known[index] && remember_digest(e, index, n->many, n->size) < 0)
        return -1;
    if (e->known[index])
        return put_digest(e, index);
    open_value *value = array_append(&e->open);
    if (!value)
        return -1;
    *value = (open_value){.node = index, .start = e->out.size};
    return put_term(e, n->kind, n->few, 0);
}

static int close_value(encoder *e, open_value value)
{
    const node *n = &e->g->nodes.items[value.node];
    size_t body = value.start + HEADER, size = e->out.size - body;
    if (is_unordered(n) && sort_terms(e, body, n->size) < 0)
        return -1;
    if (size <= LONGEST_BODY) {
        e->out.data[value.start + 1] = (uint8_t)size;
        return 0;
    }
    if (remember_digest(e, value.node, e->out.data + body, size) < 0)
        return -1;
    e->out.size = value.start;
    return put_digest(e, value.node);
}

static inline int put_node(encoder *e, uint32_t index)
{
    int status = begin_term(e, index);
    while (status == 0 && e->open.count > 0) {
        open_value *value = &e->open.items[e->open.count - 1];
        const node *n = &e->g->nodes.items[value->node];
        if (value->next_child < n->size)
            status = begin_term(e, children_of(e->g, n)[value->next_child++]);
        else
            status = close_value(e, e->open.items[--e->open.count]);
    }
    return status;
}

static int flush(encoder *e)
{
    PyObject *result = call_on_bytes(e->write, e->out.data, e->out.size);
    Py_XDECREF(result);
    e->out.size = 0;
    return result ? PyErr_CheckSignals() : -1;
}

static int put_entity(encoder *e, const node *n)
{
    uint8_t *header = claim(e, 5);
    if (!header)
        return -1;
    header[0] = n->kind;
    achar_store_le(header + 1, n->size, 4);
    size_t start = e->out.size;
    for (size_t i = 0; i < n->size; i++) {
        if (e->out.size >= PIECE && !is_unordered(n) && flush(e) < 0)
            return -1;
        if (put_node(e, children_of(e->g, n)[i]) < 0)
            return -1;
    }
    return is_unordered(n) ? sort_terms(e, start, n->size) : 0;
}

int graph_encode(const graph *g, uint32_t root, PyObject *write, PyObject *digest)
{
    encoder e = {.g = g, .write = write, .digest = digest};
    e.known = allocate(g->nodes.count, sizeof *e.known);
    int status = e.known ? put_node(&e, root) : -1;
    for (uint32_t i = 0; status == 0 && i < e.entities.count; i++)
        status = put_entity(&e, &g->nodes.items[e.entities.items[i]]);
    if (status == 0)
        status = flush(&e);
    achar_buffer_free(&e.out);
    PyMem_Free(e.known);
    array_free(&e.entities);
    array_free(&e.digests);
    array_free(&e.open);
    return status;
}
