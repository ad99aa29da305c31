/* Quicker fresh memory for the many small objects of a large load. */
#ifndef ACHAR_LOADER_ARENAS_H
#define ACHAR_LOADER_ARENAS_H

#include "common/compat.h"

#include <stdbool.h>

/* Until arenas_stop_populating, each new arena of Python's allocator gets all its pages in one
 * system call, in place of a fault for each. False if that is so already; then
 * there is nothing to stop. Both need the GIL. */
bool arenas_start_populating(void);
void arenas_stop_populating(void);

#endif
