/* Chooses the step that stands for a run's folder. */
#ifndef ACHAR_OPS_NEWEST_H
#define ACHAR_OPS_NEWEST_H

#include "ops/checkpoint.h"

/* Start from {0}. */
typedef struct achar_newest {
    achar_checkpoint checkpoint;
    /* For each of the catalog's steps, why it was passed over, or NULL. */
    const char **skipped;
} achar_newest;

/* Opens the step that `Checkpoints.resume` would take: the newest that is complete, is finite and
 * passes every checksum. If none is finite, it takes the newest of the others. Lists `folder` again
 * whenever a step has gone. Borrows from the catalog; the caller closes the checkpoint, whatever
 * the status. */
achar_status achar_newest_open(achar_newest *newest, achar_catalog *catalog, const char *folder,
                               achar_progress *progress, achar_error *err);

#endif
