/* Runs numbered tasks on threads. The threads last for one call, so there is no pool for a fork to
 * break. */
#ifndef ACHAR_IO_PARALLEL_H
#define ACHAR_IO_PARALLEL_H

#include <stdbool.h>

#include "achar.h"

/* Counts work across any number of achar_parallel_for calls. Set `report`, `context` and `total`,
 * and zero the rest. Every function accepts NULL for it. */
typedef struct achar_progress {
    /* Runs only on the thread that called the library: at the start, about every 20 ms, and when
     * `done` reaches `total`. Returning false stops the work with ACHAR_E_CANCELLED. May be NULL.
     */
    bool (*report)(void *context, uint64_t done, uint64_t total);
    void *context;
    uint64_t total;
    _Atomic uint64_t done;
    uint64_t reported;
    uint64_t next_report; /* on the monotonic clock, in nanoseconds */
} achar_progress;

/* Any thread may call this. */
void achar_progress_add(achar_progress *progress, uint64_t amount);

/* Calls `report` if it is due. Only for the calling thread. Fails with ACHAR_E_CANCELLED. */
achar_status achar_progress_poll(achar_progress *progress, achar_error *err);

/* The same, whether due or not. */
achar_status achar_progress_report(achar_progress *progress, achar_error *err);

void achar_progress_restart(achar_progress *progress, uint64_t total);

/* How many threads should move `bytes`: 1 for a small job, and at most ACHAR_THREADS if that is
 * set, or else the CPUs that affinity and the cgroup's quota allow. */
unsigned achar_threads_for(uint64_t bytes);

/* The same for threads that spend much of their time waiting for a disk. */
unsigned achar_io_threads_for(uint64_t bytes);

/* How many requests to a network should be in progress, whatever the number of CPUs. */
unsigned achar_network_threads(void);

#define ACHAR_MAX_THREADS 16

/* `worker` is below the number of threads, and no two running tasks have the same one. A task
 * should take milliseconds, since progress and cancellation happen between tasks. */
typedef achar_status (*achar_task)(void *context, size_t index, unsigned worker, achar_error *err);

/* Runs tasks 0 to `count` - 1, started in order, on up to `threads` threads of which the caller is
 * worker 0; on fewer if the system refuses. After a failure no more start, and the failure of the
 * lowest task is returned. */
achar_status achar_parallel_for(size_t count, unsigned threads, achar_task task, void *context,
                                achar_progress *progress, achar_error *err);

#endif
