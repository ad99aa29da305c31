#include "base/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/budget.h"
#include "base/checked.h"
#include "base/system.h"

#ifdef __APPLE__
#include <malloc/malloc.h>
#define malloc_usable_size malloc_size
#else
#include <malloc.h>
#endif

#define HUGE_PAGE ((size_t)2 << 20)
#define SMALLEST_POPULATED ((size_t)64 << 10)
#define LARGE_BLOCK ((size_t)32 << 20)

bool (*achar_refuse_allocation)(void);

static bool refused(size_t size)
{
    return size > PTRDIFF_MAX || (achar_refuse_allocation && achar_refuse_allocation());
}

/* Charges the budget for a block that replaces `before` bytes, or tells it of the failure. */
static void *charged(void *block, size_t before)
{
    if (block)
        achar_budget_charge((int64_t)malloc_usable_size(block) - (int64_t)before);
    else
        achar_budget_note_failure();
    return block;
}

void *achar_alloc(size_t size)
{
    return achar_realloc(NULL, size);
}

void *achar_alloc_array(size_t count, size_t size)
{
    size_t total;
    bool allowed = achar_mul(count, size, &total) && achar_budget_allows(total) && !refused(total);
    return charged(allowed ? calloc(total ? total : 1, 1) : NULL, 0);
}

void *achar_realloc(void *block, size_t size)
{
    size_t before = malloc_usable_size(block);
    bool allowed = achar_budget_allows(size - achar_min(size, before)) && !refused(size);
    return charged(allowed ? realloc(block, size ? size : 1) : NULL, before);
}

char *achar_strdup(const char *text)
{
    size_t size = strlen(text) + 1;
    char *copy = achar_alloc(size);
    return copy ? memcpy(copy, text, size) : NULL;
}

void achar_free(void *block)
{
    achar_budget_charge(-(int64_t)malloc_usable_size(block));
    free(block);
}

void *achar_grow(void *items, size_t *capacity, size_t needed, size_t size)
{
    if (items && needed <= *capacity)
        return items;
    /* A budget pays for spare room too, and the system grows a large block without a copy. */
    size_t spare = *capacity * size < LARGE_BLOCK ? *capacity : *capacity / 4;
    size_t count = achar_max(achar_max(needed, 16), *capacity + spare), total;
    if (!achar_mul(count, size, &total))
        return NULL;
    void *grown = achar_realloc(items, total);
    if (grown)
        *capacity = count;
    return grown;
}

bool achar_pages_reserve(achar_pages *pages, size_t size)
{
    if (pages->data && size <= pages->size)
        return true;
    achar_pages_free(pages);
    if (refused(size))
        return false;
    size = achar_round_up(size ? size : 1, (uint64_t)sysconf(_SC_PAGESIZE));
    /* A huge page has to start on a multiple of its size: map extra, and trim both ends. */
    size_t slack = size >= HUGE_PAGE ? HUGE_PAGE : 0;
    unsigned char *map =
        mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (map == MAP_FAILED)
        return false;
    if (slack) {
        size_t before = -(uintptr_t)map % HUGE_PAGE;
        if (before)
            (void)munmap(map, before);
        map += before;
        (void)munmap(map + size, slack - before);
        (void)achar_system.use_huge_pages(map, size);
    }
    *pages = (achar_pages){.data = map, .size = size};
    return true;
}

void achar_pages_free(achar_pages *pages)
{
    if (pages->data)
        (void)munmap(pages->data, pages->size);
    *pages = (achar_pages){0};
}

void achar_pages_populate(void *memory, size_t size)
{
#ifdef MADV_POPULATE_WRITE
    uintptr_t mask = ~((uintptr_t)sysconf(_SC_PAGESIZE) - 1), start = (uintptr_t)memory;
    /* One page stands for all. Populating memory that is resident costs as much as filling it. */
    unsigned char state;
    if (size >= SMALLEST_POPULATED &&
        mincore((void *)((start + size / 2) & mask), 1, &state) == 0 && !(state & 1))
        (void)madvise((void *)(start & mask), start + size - (start & mask), MADV_POPULATE_WRITE);
#else
    (void)memory, (void)size;
#endif
}
