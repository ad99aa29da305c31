#include "base/map.h"

#include <stdbool.h>
#include <string.h>

#include "base/cursor.h"
#include "base/memory.h"

struct achar_map_slot {
    const void *key; /* NULL in a free slot */
    size_t size;
    uint64_t hash;
    size_t value;
};

static uint64_t mix(uint64_t value)
{
    value = (value ^ (value >> 32)) * 0x9E3779B97F4A7C15U;
    value = (value ^ (value >> 29)) * 0xBF58476D1CE4E5B9U;
    return value ^ (value >> 32);
}

static uint64_t hash_of(const unsigned char *key, size_t size)
{
    /* Address space randomisation supplies the seed. */
    uint64_t hash = mix((uintptr_t)&achar_refuse_allocation) ^ size;
    for (; size >= 8; key += 8, size -= 8) {
        uint64_t word;
        memcpy(&word, key, 8);
        hash = mix(hash ^ word);
    }
    return mix(hash ^ achar_load_le(key, size));
}

static struct achar_map_slot *find(const achar_map *map, const void *key, size_t size,
                                   uint64_t hash)
{
    for (size_t i = (size_t)hash;; i++) {
        struct achar_map_slot *slot = &map->slots[i & (map->capacity - 1)];
        if (!slot->key ||
            (slot->hash == hash && slot->size == size && memcmp(slot->key, key, size) == 0))
            return slot;
    }
}

static bool grow(achar_map *map)
{
    achar_map grown = {.capacity = map->capacity ? map->capacity * 4 : 16, .count = map->count};
    if (!(grown.slots = achar_alloc_array(grown.capacity, sizeof *grown.slots)))
        return false;
    for (size_t i = 0; i < map->capacity; i++) {
        const struct achar_map_slot *slot = &map->slots[i];
        if (slot->key)
            *find(&grown, slot->key, slot->size, slot->hash) = *slot;
    }
    achar_free(map->slots);
    *map = grown;
    return true;
}

size_t achar_map_get(const achar_map *map, const void *key, size_t size)
{
    if (!map->count)
        return ACHAR_NONE;
    const struct achar_map_slot *slot = find(map, key, size, hash_of(key, size));
    return slot->key ? slot->value : ACHAR_NONE;
}

size_t *achar_map_place(achar_map *map, const void *key, size_t size)
{
    if (map->count >= map->capacity / 4 * 3 && !grow(map))
        return NULL;
    uint64_t hash = hash_of(key, size);
    struct achar_map_slot *slot = find(map, key, size, hash);
    if (!slot->key) {
        *slot =
            (struct achar_map_slot){.key = key, .size = size, .hash = hash, .value = ACHAR_NONE};
        map->count++;
    }
    return &slot->value;
}

void achar_map_free(achar_map *map)
{
    achar_free(map->slots);
    *map = (achar_map){0};
}
