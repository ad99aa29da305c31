/* Lets the library's count of work report to a callback of achar.h. */
#ifndef ACHAR_API_PROGRESS_H
#define ACHAR_API_PROGRESS_H

#include "io/parallel.h"

typedef struct achar_listener {
    achar_progress_callback callback; /* or NULL */
    void *context;
    achar_progress progress;
} achar_listener;

static inline bool achar_listener_report(void *context, uint64_t done, uint64_t total)
{
    const achar_listener *listener = context;
    return listener->callback(listener->context, done, total) == 0;
}

/* Starts a count that lives in `listener`, or returns NULL if there is no callback. */
static inline achar_progress *achar_listener_start(achar_listener *listener)
{
    listener->progress = (achar_progress){.report = achar_listener_report, .context = listener};
    return listener->callback ? &listener->progress : NULL;
}

#endif
