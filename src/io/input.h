/* Reads bytes at any offset from a file, from memory or through a callback. */
#ifndef ACHAR_IO_INPUT_H
#define ACHAR_IO_INPUT_H

#include <stdbool.h>

#include "tensor/view.h"

typedef struct achar_input {
    uint64_t size;
    int fd;                /* or -1 */
    achar_source callback; /* used if its `read` is set; on other threads only if it is remote */

    /* Ranges that are in memory: the entire input, or the two ends of a callback's. */
    struct achar_held {
        const unsigned char *data;
        uint64_t offset;
        size_t size;
    } held[2];
    void *owned;
    bool borrowed; /* a copy of another input, which closing leaves open */
} achar_input;

/* An input that failed to open needs no closing. */
achar_status achar_input_open_path(achar_input *input, const char *path, achar_error *err);

/* Borrows `data`. */
achar_input achar_input_over(const void *data, size_t size);

/* Fetches both ends at once, since that is where formats keep their indexes. */
achar_status achar_input_open_callback(achar_input *input, achar_source callback, uint64_t size,
                                       achar_error *err);

void achar_input_close(achar_input *input);

/* Reads exactly `size` bytes; a range past the end is ACHAR_E_CORRUPT. */
achar_status achar_input_read(const achar_input *input, uint64_t offset, void *dst, size_t size,
                              achar_error *err);

/* Returns the range's bytes if they are in memory, or else NULL. */
const unsigned char *achar_input_peek(const achar_input *input, uint64_t offset, uint64_t size);

/* Reads a range into `room`, and makes `near` a copy of `input` that serves the range from there.
 * Do not close `near`. */
achar_status achar_input_hold(achar_input *near, const achar_input *input, uint64_t offset,
                              void *room, size_t size, achar_error *err);

/* Whether reading at `offset` would wait for a disk. False if the system does not say. */
bool achar_input_is_cold(const achar_input *input, uint64_t offset);

/* A hint that lets the system read further ahead. */
void achar_input_expect_long_reads(const achar_input *input);

/* A private, writable map of a whole file: writes never reach the file. It outlives the input. */
typedef struct achar_mapping {
    unsigned char *data;
    size_t size;
} achar_mapping;

/* Fails with ACHAR_E_UNSUPPORTED unless the input is a file. */
achar_status achar_input_map(const achar_input *input, achar_mapping *mapping, achar_error *err);

/* Accepts {0}. */
void achar_mapping_free(achar_mapping *mapping);

#endif
