/* Reads a file without keeping a descriptor, for checkpoints that have more files than a process
 * may hold open. Each read opens the file, and fails if it is not the one that it was at first. */
#ifndef ACHAR_IO_REOPEN_H
#define ACHAR_IO_REOPEN_H

#include "io/input.h"

/* Like achar_input_open_path, for a file that follows `earlier` others of its checkpoint. It keeps
 * its descriptor, and so survives being deleted, unless that would leave the program too few. */
achar_status achar_input_open_among(achar_input *input, const char *path, size_t earlier,
                                    achar_error *err);

/* Whether the input is a file, with a descriptor or without. */
bool achar_input_is_file(const achar_input *input);

/* Gives the descriptor of an input that is a file, until achar_input_return_fd. It is -1 after a
 * failure. */
achar_status achar_input_borrow_fd(const achar_input *input, int *fd, achar_error *err);
void achar_input_return_fd(const achar_input *input, int fd);

#endif
