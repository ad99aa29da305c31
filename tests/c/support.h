/* What the C tests share: a scratch folder, tensors to save, and checks on what comes back. */
#ifndef ACHAR_TESTS_SUPPORT_H
#define ACHAR_TESTS_SUPPORT_H

#include "base/checked.h"
#include "base/error.h"
#include "check.h"
#include "formats/achar/writer.h"
#include "formats/open.h"
#include "read/verify.h"

/* Makes an empty folder the current one, and removes it when the test ends. */
void enter_scratch_folder(void);

size_t count_files(const char *folder);
size_t count_descriptors(void);
achar_buffer read_file(const char *path);
void write_file(const char *path, const void *bytes, size_t size);

/* A file of fuzz/corpus/file, where real NumPy, torch and safetensors wrote the foreign ones. */
achar_buffer read_seed(const char *name);

/* Where `text` first is. It has to be there. */
size_t position_of(const achar_buffer *file, const char *text);

/* Both last until the test ends. */
void *lasting(size_t size);
unsigned char *noise(size_t size);

#define SHAPE(...) ACHAR_COUNT(((uint64_t[]){__VA_ARGS__})), ((uint64_t[]){__VA_ARGS__})
#define STRIDES(...) ((int64_t[]){__VA_ARGS__})

/* Without `strides` it is in C order. `dtype` is a name or a descr. */
achar_tensor tensor_at(const char *name, const char *dtype, const void *data, size_t ndim,
                       const uint64_t *shape, const int64_t *strides);

/* Under 200 bytes of data, with every kind of member and of entry but the absent. */
achar_contents small_contents(void);

/* The same, but the last tensor is `count` float32 values that the float codec can shrink. */
achar_contents contents_with_weights(size_t count);

/* `count` tensors of `size` bytes. */
achar_contents plain_contents(size_t count, size_t size);

typedef enum route {
    TO_PATH,
    TO_PATH_COMPRESSED,
    TO_SEEKABLE,
    TO_UNSEEKABLE,
    TO_UNSEEKABLE_COMPRESSED,
    TO_PATH_AS_FLOATS,
    TO_UNSEEKABLE_AS_FLOATS,
    ROUTE_COUNT
} route;

achar_status save_to(const char *path, const achar_contents *contents, uint16_t method,
                     achar_error *err);

/* The routes to a path leave "saved.npz". */
achar_buffer saved(const achar_contents *contents, route way);

/* Compares an entry with a tensor, whose values are worked out one element at a time. */
achar_status check_tensor(const achar_reader *reader, const achar_entry *entry,
                          const achar_tensor *tensor, achar_error *err);

/* Reads everything. A read may fail, but one that succeeds has to give what was saved. */
achar_status check_contents(const achar_reader *reader, const achar_contents *contents,
                            achar_error *err);

/* The file has to open, verify and hold the contents. */
void check_file(const char *path, const achar_contents *contents);

#endif
