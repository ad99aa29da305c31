/* What a reader remembers so that reading parts of members stays cheap. */
#ifndef ACHAR_ARCHIVE_PARTS_H
#define ACHAR_ARCHIVE_PARTS_H

#include "archive/reader.h"

typedef struct achar_cache achar_cache;

/* For a reader whose members are all listed. */
achar_status achar_cache_new(achar_cache **cache, const achar_reader *reader, achar_error *err);

/* Accepts NULL. */
void achar_cache_free(achar_cache *cache);

#endif
