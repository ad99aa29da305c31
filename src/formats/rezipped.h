/* Undoes what unzipping a checkpoint and zipping it again does to the list of its members. */
#ifndef ACHAR_FORMATS_REZIPPED_H
#define ACHAR_FORMATS_REZIPPED_H

#include "tensor/table.h"

/* Drops the entries of folders and the files of macOS's Finder, and takes off the names any folders
 * that were put around an archive or a torch file. */
void achar_tidy_members(achar_table *table);

#endif
