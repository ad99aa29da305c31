/* Reads a file that is compressed with gzip or zlib as if it were not. */
#ifndef ACHAR_FORMATS_PICKLE_COMPRESSED_H
#define ACHAR_FORMATS_PICKLE_COMPRESSED_H

#include "io/input.h"

typedef struct achar_compressed achar_compressed;

/* Whether these two bytes begin a gzip or a zlib stream. */
bool achar_starts_compressed(const unsigned char *start);

/* Inflates up to `size` bytes from the start of `stored`, and returns how many it got. */
size_t achar_inflate_head(const unsigned char *stored, size_t stored_size, unsigned char *head,
                          size_t size);

/* Inflates the streams that follow each other in `file` once, which checks their checksums.
 * `trailing` gets the count of bytes after the last. The result borrows `file`, and the caller
 * frees it, whatever the status. */
achar_status achar_compressed_open(achar_compressed **compressed, const achar_input *file,
                                   uint64_t *trailing, achar_error *err);

/* The inflated bytes. Threads may share the input. */
const achar_input *achar_compressed_contents(const achar_compressed *compressed);

/* Accepts NULL. */
void achar_compressed_free(achar_compressed *compressed);

#endif
