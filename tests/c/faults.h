/* Watching the library's system calls and allocations, and making them fail. */
#ifndef ACHAR_TESTS_FAULTS_H
#define ACHAR_TESTS_FAULTS_H

#include <stdbool.h>
#include <stddef.h>

enum {
    SHORT_COUNT = -1 /* in place of an errno: a read or a write does half of its work */
};

/* Calls are counted from 1, and named as in base/system.h. An allocation is "memory". */
typedef struct fault {
    const char *call; /* the only kind that is counted, or NULL for every system call */
    size_t number;    /* the call that fails, or 0 for none */
    bool lasting;     /* so does each after it */
    int cause;
} fault;

void begin_fault(fault planned);

/* Returns the name of the call that failed first, or NULL. */
const char *end_fault(void);

/* The system calls between those two, each name followed by a space. */
const char *calls_made(void);
size_t count_calls(const char *call);

#endif
