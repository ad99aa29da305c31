/* A hash table from object identity to a slot and a trail node. It keeps its objects alive. */
#ifndef ACHAR_WALK_MEMO_H
#define ACHAR_WALK_MEMO_H

#include "common/array.h"

typedef struct {
    PyObject *obj;
    uint32_t slot;
    uint32_t node; /* in the trail, or NONE */
} memo_entry;

typedef struct {
    memo_entry *entries;
    size_t count, capacity; /* the capacity is 0 or a power of two */
    /* Objects that had a single reference when they were met. The walk cannot meet them again
     * unless Python code makes another, so they are hashed only before Python code runs. */
    ARRAY_OF(memo_entry) unhashed;
} memo;

/* Returns the entry that holds `obj`, or the empty one where it belongs. Objects that were made
 * together lie in one page and are mostly met together, so they get neighbouring entries. Such runs
 * would make linear probing slow, so after a cache line of four the search leaps, by a step that
 * depends on the page. */
static inline memo_entry *memo_probe(const memo *m, const PyObject *obj)
{
    uint64_t address = (uintptr_t)obj, page = (address >> 12) * UINT64_C(0x9E3779B97F4A7C15);
    for (size_t at = (size_t)((page >> 32) + (address >> 5));; at += (size_t)(page >> 16) | 1)
        for (size_t near = 0; near < 4; near++) {
            memo_entry *entry = &m->entries[(at ^ near) & (m->capacity - 1)];
            if (entry->obj == obj || !entry->obj)
                return entry;
        }
}

/* Returns NULL if `obj` is absent or not hashed yet. The entry is valid until the memo changes. */
static inline memo_entry *memo_find(const memo *m, const PyObject *obj)
{
    memo_entry *entry = m->count ? memo_probe(m, obj) : NULL;
    return entry && entry->obj ? entry : NULL;
}

static inline int memo_add_unhashed(memo *m, PyObject *obj, uint32_t slot)
{
    memo_entry *entry = array_append(&m->unhashed);
    if (!entry)
        return -1;
    *entry = (memo_entry){Py_NewRef(obj), slot, NONE};
    return 0;
}

int memo_add(memo *m, PyObject *obj, uint32_t slot, uint32_t node);
int memo_hash_all(memo *m);
int memo_traverse(const memo *m, visitproc visit, void *arg);
void memo_clear(memo *m);

#endif
