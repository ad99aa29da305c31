#include "base/arena.h"

#include <string.h>

#include "base/checked.h"
#include "base/memory.h"

enum {
    ALIGNMENT = 8,
    FIRST_BLOCK = 4096,
    LARGEST_BLOCK = 1 << 20
};

struct achar_arena_block {
    struct achar_arena_block *previous;
    size_t size;
    _Alignas(ALIGNMENT) unsigned char bytes[];
};

static void *take(achar_arena *arena, size_t size)
{
    if (size > PTRDIFF_MAX)
        return NULL;
    size = achar_round_up(size, ALIGNMENT);
    struct achar_arena_block *block = arena->newest;
    if (!block || size > block->size - arena->used) {
        size_t usual = block ? achar_min(block->size * 2, LARGEST_BLOCK) : FIRST_BLOCK;
        size_t room = achar_max(size, usual);
        if (!(block = achar_alloc(sizeof *block + room)))
            return NULL;
        block->previous = arena->newest;
        block->size = room;
        *arena = (achar_arena){.newest = block};
    }
    arena->used += size;
    return block->bytes + arena->used - size;
}

void *achar_arena_array(achar_arena *arena, size_t count, size_t size)
{
    size_t total;
    void *items = achar_mul(count, size, &total) ? take(arena, total) : NULL;
    return items ? memset(items, 0, total) : NULL;
}

void *achar_arena_copy(achar_arena *arena, const void *bytes, size_t size)
{
    void *copy = take(arena, size);
    return copy && size ? memcpy(copy, bytes, size) : copy;
}

char *achar_arena_text(achar_arena *arena, const char *text, size_t length)
{
    char *copy = length < SIZE_MAX ? take(arena, length + 1) : NULL;
    if (!copy)
        return NULL;
    if (length)
        memcpy(copy, text, length);
    copy[length] = '\0';
    return copy;
}

void achar_arena_release(achar_arena *arena, const void *start, size_t size)
{
    if (size <= LARGEST_BLOCK)
        return;
    for (struct achar_arena_block *newer = arena->newest; newer->previous; newer = newer->previous)
        if (newer->previous->bytes == start) {
            struct achar_arena_block *block = newer->previous;
            newer->previous = block->previous;
            achar_free(block);
            return;
        }
}

void achar_arena_free(achar_arena *arena)
{
    while (arena->newest) {
        struct achar_arena_block *block = arena->newest;
        arena->newest = block->previous;
        achar_free(block);
    }
    arena->used = 0;
}
