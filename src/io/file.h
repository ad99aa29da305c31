/* Reads files, retrying interrupted and short reads. */
#ifndef ACHAR_IO_FILE_H
#define ACHAR_IO_FILE_H

#include <stdbool.h>

#include "achar.h"
#include "base/buffer.h"

/* Opens a regular file and gives its size. A folder fails with EISDIR, a pipe or device with
 * ESPIPE; `*fd` is then -1. */
achar_status achar_file_open(int *fd, uint64_t *size, const char *path, achar_error *err);

/* Reads exactly `size` bytes; meeting the end first is ACHAR_E_CORRUPT. Threads may share `fd`. */
achar_status achar_file_read(int fd, uint64_t offset, void *dst, size_t size, achar_error *err);

/* Copies from one descriptor's position to its end, in order. Returns an errno. */
int achar_file_copy(int from, int to);

/* Accepts -1. */
void achar_file_close(int fd);

/* Whether both paths lead to one file, perhaps through a symbolic or hard link. */
bool achar_is_same_file(const char *a, const char *b);

/* Whether both paths are the same name in the same folder. A link to a file is another name. */
bool achar_is_same_name(const char *a, const char *b);

/* Whether an untrusted path is relative, and has no `..` part and no backslash. */
bool achar_stays_in_folder(const char *path);

/* Whether symbolic links take `path` out of the folder of `anchor`. It may lead to the folder that
 * `anchor` itself leads to, as in Hugging Face's cache. False if there is no such file. */
bool achar_leads_outside(const char *path, const char *anchor);

/* Sets `joined` to the path of `name` in the folder of `path`. NULL when memory runs out. */
const char *achar_path_beside(achar_buffer *joined, const char *path, const char *name);

#endif
