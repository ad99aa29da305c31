#include "arenas.h"

#include <sys/mman.h>

/* Process-wide, as the allocator is. Arenas still come from it and go back to it. */
static PyObjectArenaAllocator usual;
static bool installed;

static void *allocate_populated(void *context, size_t size)
{
    void *arena = usual.alloc(context, size);
#ifdef MADV_POPULATE_WRITE
    if (arena)
        (void)madvise(arena, size, MADV_POPULATE_WRITE);
#endif
    return arena;
}

bool arenas_start_populating(void)
{
    if (installed)
        return false;
    PyObject_GetArenaAllocator(&usual);
    PyObjectArenaAllocator populating = usual;
    populating.alloc = allocate_populated;
    PyObject_SetArenaAllocator(&populating);
    return installed = true;
}

void arenas_stop_populating(void)
{
    PyObjectArenaAllocator current;
    PyObject_GetArenaAllocator(&current);
    /* A hook that was laid over ours meanwhile goes on calling it. */
    if (current.alloc != allocate_populated)
        return;
    PyObject_SetArenaAllocator(&usual);
    installed = false;
}
