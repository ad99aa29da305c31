#include "io/parallel.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "base/budget.h"
#include "base/checked.h"
#include "base/error.h"
#include "base/system.h"
#include "io/cpus.h"

#define REPORT_INTERVAL_NS 20000000
#define BYTES_PER_THREAD (2 * ACHAR_MIB)

void achar_progress_add(achar_progress *progress, uint64_t amount)
{
    if (progress)
        atomic_fetch_add_explicit(&progress->done, amount, memory_order_relaxed);
}

static uint64_t now(void)
{
    struct timespec time = {0};
    (void)clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

achar_status achar_progress_report(achar_progress *progress, achar_error *err)
{
    if (!progress || !progress->report)
        return ACHAR_OK;
    progress->reported = atomic_load_explicit(&progress->done, memory_order_relaxed);
    if (!progress->report(progress->context, progress->reported, progress->total))
        return achar_fail(err, ACHAR_E_CANCELLED, ACHAR_NO_OFFSET, "cancelled");
    progress->next_report = now() + REPORT_INTERVAL_NS;
    return ACHAR_OK;
}

achar_status achar_progress_poll(achar_progress *progress, achar_error *err)
{
    if (!progress || !progress->report)
        return ACHAR_OK;
    uint64_t done = atomic_load_explicit(&progress->done, memory_order_relaxed);
    bool just_finished = done == progress->total && progress->reported != done;
    return just_finished || now() >= progress->next_report ? achar_progress_report(progress, err)
                                                           : ACHAR_OK;
}

void achar_progress_restart(achar_progress *progress, uint64_t total)
{
    if (!progress)
        return;
    progress->total = total;
    progress->done = progress->reported = progress->next_report = 0;
}

static unsigned threads_for(uint64_t bytes, unsigned per_cpu)
{
    uint64_t useful = achar_min(bytes / BYTES_PER_THREAD, ACHAR_MAX_THREADS);
    if (useful <= 1)
        return 1;
    const char *setting = getenv("ACHAR_THREADS");
    long wanted = setting ? strtol(setting, NULL, 10) : 0;
    return (unsigned)achar_min(useful,
                               wanted > 0 ? (uint64_t)wanted : achar_usable_cpus() * per_cpu);
}

unsigned achar_threads_for(uint64_t bytes)
{
    return threads_for(bytes, 1);
}

unsigned achar_io_threads_for(uint64_t bytes)
{
    return threads_for(bytes, 4);
}

unsigned achar_network_threads(void)
{
    return threads_for(UINT64_MAX, ACHAR_MAX_THREADS);
}

typedef struct job {
    achar_task task;
    void *context;
    size_t count;
    atomic_size_t next;
    atomic_bool stopped;
} job;

typedef struct worker {
    job *job;
    achar_progress *progress; /* only the calling thread has one */
    pthread_t thread;
    unsigned number;
    achar_status status;
    size_t index; /* of its latest task */
    int64_t held; /* the bytes that its thread has allocated and not freed */
    achar_error err;
} worker;

static void *work(void *argument)
{
    worker *self = argument;
    job *job = self->job;
    while (!atomic_load(&job->stopped)) {
        self->status = achar_progress_poll(self->progress, &self->err);
        if (self->status == ACHAR_OK) {
            if ((self->index = atomic_fetch_add(&job->next, 1)) >= job->count)
                break;
            self->status = job->task(job->context, self->index, self->number, &self->err);
        }
        if (self->status != ACHAR_OK)
            atomic_store(&job->stopped, true);
    }
    self->held = achar_budget_held();
    return NULL;
}

/* Returns the number of workers, the caller included. New threads block every signal but SIGSEGV
 * and SIGBUS, so that Ctrl-C reaches one of the application's threads. */
static unsigned start_workers(worker *workers, unsigned wanted)
{
    if (wanted == 1)
        return 1;
    sigset_t blocked, previous;
    (void)sigfillset(&blocked);
    (void)sigdelset(&blocked, SIGSEGV);
    (void)sigdelset(&blocked, SIGBUS);
    (void)pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    unsigned count = 1;
    while (count < wanted &&
           achar_system.start_thread(&workers[count].thread, work, &workers[count]) == 0)
        count++;
    (void)pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return count;
}

achar_status achar_parallel_for(size_t count, unsigned threads, achar_task task, void *context,
                                achar_progress *progress, achar_error *err)
{
    job job = {.task = task, .context = context, .count = count};
    worker workers[ACHAR_MAX_THREADS];
    workers[0] = (worker){.job = &job, .progress = progress};
    threads = (unsigned)achar_max(1, achar_min(achar_min(threads, count), ACHAR_MAX_THREADS));
    for (unsigned i = 1; i < threads; i++)
        workers[i] = (worker){.job = &job, .number = i};
    threads = start_workers(workers, threads);
    (void)work(&workers[0]);

    const worker *first = &workers[0];
    for (unsigned i = 1; i < threads; i++) {
        (void)pthread_join(workers[i].thread, NULL);
        achar_budget_charge(workers[i].held);
        /* A cancellation outranks any failure: its caller may have an exception pending. */
        if (workers[i].status != ACHAR_OK && first->status != ACHAR_E_CANCELLED &&
            (first->status == ACHAR_OK || workers[i].index < first->index))
            first = &workers[i];
    }
    if (first->status == ACHAR_OK)
        return achar_progress_poll(progress, err);
    if (err)
        *err = first->err;
    return first->status;
}
