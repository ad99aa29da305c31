/* Creates the temporary files of io/output.h, named ".TARGET.achar-<16 hex digits>.tmp". The writer
 * holds a lock on its file, which the system drops when the writer dies. */
#ifndef ACHAR_IO_TEMPORARY_H
#define ACHAR_IO_TEMPORARY_H

#include <stdbool.h>
#include <sys/types.h>

enum {
    ACHAR_TEMPORARY_NAME_SIZE = 256
};

/* Makes a new name. Without a lock, the name ends in ".unlocked.tmp". */
void achar_temporary_name(const char *target, bool has_lock, char name[ACHAR_TEMPORARY_NAME_SIZE]);

/* Creates and locks one in the open `folder`. Returns its descriptor, or -1 with errno set. */
int achar_temporary_create(int folder, const char *target, mode_t mode,
                           char name[ACHAR_TEMPORARY_NAME_SIZE]);

/* Marks a temporary file as one that no sweep may remove, or takes the mark off. The mark is an
 * empty file, NAME.keep, since the mount may not rename. Returns an errno. */
int achar_temporary_keep(int folder, const char *name, bool keeps);

#endif
