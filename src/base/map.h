/* A hash map from byte strings to indexes. Start from {0}. Keys are borrowed, not copied.
 * The hash is seeded per process, so names chosen by a file's author cannot be made to collide. */
#ifndef ACHAR_BASE_MAP_H
#define ACHAR_BASE_MAP_H

#include <stddef.h>
#include <stdint.h>

#define ACHAR_NONE SIZE_MAX

typedef struct achar_map {
    struct achar_map_slot *slots;
    size_t capacity;
    size_t count;
} achar_map;

/* The key's value, or ACHAR_NONE. Threads may share a map that none of them changes. */
size_t achar_map_get(const achar_map *map, const void *key, size_t size);

/* Returns a pointer to the key's value, valid until the next call, or NULL when memory runs out. A
 * new key is inserted with the value ACHAR_NONE. */
size_t *achar_map_place(achar_map *map, const void *key, size_t size);

void achar_map_free(achar_map *map);

#endif
