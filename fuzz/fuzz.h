/* What the fuzz targets share. Each defines the entry point, for libFuzzer or for replay.c. */
#ifndef ACHAR_FUZZ_FUZZ_H
#define ACHAR_FUZZ_FUZZ_H

#include "read/reader.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Verifies a file, reads the start and the end of each tensor, and converts it if it is whole.
 * Aborts if a tensor of a whole file turns out damaged. */
void exercise_reader(const achar_reader *reader);

/* The same for a file in memory that may not open. */
void exercise_file(const void *data, size_t size);

/* Makes a ZIP of these members, each with a name, `bytes` and `size`. Its CRCs are right, which
 * a fuzzer could not achieve by itself. */
achar_buffer make_zip(achar_member *members, size_t count);

void exercise_zip(achar_member *members, size_t count);

#endif
