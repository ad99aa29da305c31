/* Checks and copies members straight from the page cache, through maps of their file. That spares
 * the copy which a read makes. It handles SIGBUS while it runs, so the C API never calls it. */
#ifndef ACHAR_READ_CACHED_H
#define ACHAR_READ_CACHED_H

#include "read/reader.h"

/* Serves the requests for large, stored, cached and valid members, and removes them from the list.
 * The rest are for achar_read_members, which also says what is wrong with a member. Fails only if
 * it is cancelled or memory runs out. */
achar_status achar_serve_from_cache(const achar_reader *reader, achar_request *requests,
                                    size_t *count, achar_progress *progress, achar_error *err);

#endif
