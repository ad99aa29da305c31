/* Opens the files of one step of a run, which may be saving and deleting steps meanwhile. */
#ifndef ACHAR_OPS_CHECKPOINT_H
#define ACHAR_OPS_CHECKPOINT_H

#include <time.h>

#include "formats/catalog.h"
#include "ops/notes.h"

enum {
    ACHAR_MOST_LISTINGS = 100 /* of a folder whose steps keep being deleted */
};

typedef struct achar_checkpoint_file {
    const char *path;
    achar_reader *reader; /* NULL if it cannot be opened */
    achar_error fault;    /* its status is ACHAR_OK if none is known, and E_CORRUPT for damage */
} achar_checkpoint_file;

/* Borrows from the catalog. */
typedef struct achar_checkpoint {
    const achar_step *step;
    achar_checkpoint_file *files; /* one for each of the step's */
    achar_checkpoint_file index;  /* has a path only if the step is complete and all files open */
    bool is_gone;                 /* it was deleted after the listing, and the rest means nothing */
    char lack[96];                /* why the step is incomplete, or "" */
    achar_notes notes;
    uint64_t bytes, shared_bytes; /* of its own files, and of the packs that they name */
    time_t time;                  /* when its last file was written */
} achar_checkpoint;

/* Reads headers only. What is wrong with a file is recorded, and is not a failure. The caller
 * closes the checkpoint, whatever the status. */
achar_status achar_checkpoint_open(achar_checkpoint *checkpoint, const achar_step *step,
                                   achar_error *err);

/* Accepts {0}. */
void achar_checkpoint_close(achar_checkpoint *checkpoint);

/* The first of the ranks' files that has a fault, or NULL. */
const achar_checkpoint_file *achar_checkpoint_faulty_file(const achar_checkpoint *checkpoint);

/* The file that stands for the step: the index if that opens, or else the lowest rank's. */
achar_checkpoint_file *achar_checkpoint_main_file(achar_checkpoint *checkpoint);

/* Adds to `*bytes` the size of each pack that the file or its shards name, unless its path is in
 * `counted`, which then borrows it. */
achar_status achar_measure_packs(const achar_reader *reader, achar_map *counted, uint64_t *bytes,
                                 achar_error *err);

/* Whether the file that was listed as `path` has been deleted since. */
bool achar_is_gone(const char *path);

#endif
