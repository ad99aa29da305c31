#include "support/progress.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/checked.h"
#include "support/print.h"

static const char FULL[] = "##############################";
static const int stopping_signals[] = {SIGINT, SIGTERM, SIGHUP};

static volatile sig_atomic_t caught;

static struct {
    achar_progress progress;
    const char *label;  /* NULL if there is no terminal */
    int percent, width; /* of what is drawn */
} bar;

static void note_signal(int number)
{
    caught = number;
}

static void handle_signals(void (*handler)(int))
{
    for (size_t i = 0; i < ACHAR_COUNT(stopping_signals); i++) {
        struct sigaction action = {.sa_handler = handler}, before;
        if (sigaction(stopping_signals[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            (void)sigaction(stopping_signals[i], &action, NULL);
    }
}

static bool draw(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    int percent = total ? (int)(100.0 * (double)achar_min(done, total) / (double)total) : 0;
    if (bar.label && total && percent != bar.percent) {
        int length = (int)strlen(FULL);
        bar.percent = percent;
        bar.width = fprintf(stderr, "\r%s [%-*.*s] %3d%% of %s", bar.label, length,
                            percent * length / 100, FULL, percent, cli_size(total).text);
    }
    return !caught;
}

achar_progress *cli_progress_begin(const char *label)
{
    bar.progress = (achar_progress){.report = draw};
    bar.label = isatty(STDERR_FILENO) ? label : NULL;
    bar.percent = -1;
    handle_signals(note_signal);
    return &bar.progress;
}

void cli_progress_end(void)
{
    if (bar.width > 0)
        (void)fprintf(stderr, "\r%*s\r", bar.width, "");
    bar.width = 0;
    handle_signals(SIG_DFL);
}

void cli_reraise_signal(void)
{
    if (caught)
        (void)raise(caught);
}
