/* The open archive of achar.h. */
#ifndef ACHAR_API_ARCHIVE_H
#define ACHAR_API_ARCHIVE_H

#include "api/progress.h"
#include "ops/saved_object.h"
#include "read/name_list.h"

struct achar_archive {
    achar_reader *reader;
    const char *metadata;
    achar_name_list name_list;
    const char **names;      /* the one to give out for each row */
    size_t *first_rows;      /* for each entry */
    achar_listener listener; /* each call counts in a copy */

    /* Created on first use, by whichever thread is first. */
    _Atomic(achar_mapping *) *mappings; /* one for each file */
    _Atomic(achar_saved_object *) object;

    achar_read_callback read;
    void *context;
};

#endif
