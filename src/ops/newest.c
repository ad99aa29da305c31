#include "ops/newest.h"

#include <stdio.h>

#include "base/error_context.h"
#include "read/verify.h"

/* Records damage as the file's fault. */
static achar_status verify(achar_checkpoint_file *file, achar_verified *verified,
                           achar_progress *progress, achar_error *err)
{
    achar_verdict verdict;
    achar_progress_restart(progress, 0);
    achar_status status = achar_reader_verify_rest(file->reader, verified, &verdict, progress, err);
    if (status == ACHAR_OK && verdict.finding_count)
        (void)achar_fail(&file->fault, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET, "%s",
                         verdict.findings[0].message);
    achar_verdict_free(&verdict);
    return status;
}

static achar_status skip(const char **note, achar_arena *arena, const char *state,
                         const char *reason, achar_error *err)
{
    char text[sizeof err->message + 32];
    (void)snprintf(text, sizeof text, "%s: %s", state, reason);
    return (*note = achar_arena_text(arena, text, strlen(text))) ? ACHAR_OK
                                                                 : achar_fail_memory(err);
}

/* Sets `*note` if the step is to be passed over. A step that may be valid never is. */
static achar_status judge(achar_checkpoint *checkpoint, const char **note, achar_arena *arena,
                          achar_verified *verified, achar_progress *progress, achar_error *err)
{
    if (checkpoint->lack[0])
        return skip(note, arena, "incomplete", checkpoint->lack, err);
    const achar_checkpoint_file *faulty = achar_checkpoint_faulty_file(checkpoint);
    for (size_t i = 0; !faulty && i < checkpoint->step->file_count; i++) {
        achar_checkpoint_file *file = &checkpoint->files[i];
        achar_status status = verify(file, verified, progress, err);
        checkpoint->is_gone = (status != ACHAR_OK || file->fault.status != ACHAR_OK) &&
                              status != ACHAR_E_CANCELLED && achar_is_gone(file->path);
        if (status != ACHAR_OK)
            return checkpoint->is_gone ? ACHAR_OK : status;
        faulty = file->fault.status != ACHAR_OK ? file : NULL;
    }
    if (!faulty)
        return ACHAR_OK;
    if (faulty->fault.status == ACHAR_E_CORRUPT)
        return skip(note, arena, "damaged", faulty->fault.message, err);
    if (err)
        *err = faulty->fault;
    return achar_error_in(faulty->fault.status, "file", strrchr(faulty->path, '/') + 1, err);
}

/* Leaves open the step that it chose, or one that has gone. */
static achar_status choose(achar_newest *newest, achar_catalog *catalog, achar_verified *verified,
                           achar_progress *progress, achar_error *err)
{
    static const char diverged[] = "not finite";
    achar_checkpoint *checkpoint = &newest->checkpoint;
    for (int takes_diverged = 0; takes_diverged <= 1; takes_diverged++) {
        for (size_t i = catalog->count; i--;) {
            const char **note = &newest->skipped[i];
            if (takes_diverged && *note != diverged)
                continue;
            *note = NULL;
            achar_status status = achar_checkpoint_open(checkpoint, &catalog->steps[i], err);
            if (status != ACHAR_OK || checkpoint->is_gone)
                return status;
            if (checkpoint->notes.has_diverged && !takes_diverged)
                *note = diverged;
            else
                status = judge(checkpoint, note, &catalog->arena, verified, progress, err);
            if (status != ACHAR_OK || checkpoint->is_gone || !*note)
                return status;
            achar_checkpoint_close(checkpoint);
        }
    }
    return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                      "no step is complete and valid; name a file in the folder, or recover one "
                      "with `achar repair`");
}

achar_status achar_newest_open(achar_newest *newest, achar_catalog *catalog, const char *folder,
                               achar_progress *progress, achar_error *err)
{
    for (int i = 0; i < ACHAR_MOST_LISTINGS; i++) {
        newest->skipped = achar_arena_array(&catalog->arena, catalog->count, sizeof(const char *));
        achar_verified verified = {0};
        achar_status status = newest->skipped ? choose(newest, catalog, &verified, progress, err)
                                              : achar_fail_memory(err);
        achar_verified_free(&verified);
        if (!newest->checkpoint.is_gone)
            return status;
        achar_checkpoint_close(&newest->checkpoint);
        newest->skipped = NULL;
        if ((status = achar_catalog_list(catalog, folder, err)) != ACHAR_OK)
            return status;
    }
    return achar_fail(err, ACHAR_E_IO, ACHAR_NO_OFFSET,
                      "another process keeps replacing the checkpoints");
}
