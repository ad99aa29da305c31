/* What a reader remembers so that reading parts of members stays cheap. */
#ifndef ACHAR_READ_READ_RANGE_H
#define ACHAR_READ_READ_RANGE_H

#include "read/reader.h"

typedef struct achar_cache achar_cache;

/* For a reader whose members are all listed. */
achar_status achar_cache_new(achar_cache **cache, const achar_reader *reader, achar_error *err);

/* Accepts NULL. */
void achar_cache_free(achar_cache *cache);

#endif
