/* Lists the checkpoints in a run's folder by their files' names, as Python's catalog does. */
#ifndef ACHAR_FORMATS_CATALOG_H
#define ACHAR_FORMATS_CATALOG_H

#include "achar.h"
#include "base/arena.h"

typedef struct achar_step_file {
    const char *path;
    uint64_t step, rank;
    uint64_t ranks; /* 0 if all ranks share the file */
} achar_step_file;

/* The files of one step. */
typedef struct achar_step {
    uint64_t number, ranks;
    const achar_step_file *files; /* at least one, by rank */
    size_t file_count;
    const char *index; /* the path of the index of its shards, or NULL */
} achar_step;

typedef struct achar_catalog {
    achar_step *steps; /* oldest first */
    size_t count;
    char *model; /* if a model lies beside the steps, its path */
    achar_step_file *files;
    achar_arena arena;
} achar_catalog;

/* Replaces `catalog`, which starts from {0}, and opens no file. Fails with ENOTDIR for a file. The
 * caller frees the catalog, whatever the status. */
achar_status achar_catalog_list(achar_catalog *catalog, const char *folder, achar_error *err);

/* A model beside the steps stands for the folder. Fails if the run has gone on since then. */
achar_status achar_catalog_check_model(const achar_catalog *catalog, achar_error *err);

void achar_catalog_free(achar_catalog *catalog);

#endif
