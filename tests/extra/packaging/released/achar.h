/* achar: read, verify and write machine-learning checkpoints.
 *
 * What is declared here never changes: later versions only add to it. */
#ifndef ACHAR_H
#define ACHAR_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ACHAR_API __attribute__((visibility("default")))

typedef enum achar_status {
    ACHAR_OK = 0,
    ACHAR_E_IO,          /* a system call failed; see `system_errno` */
    ACHAR_E_MEMORY,      /* an allocation failed */
    ACHAR_E_FORMAT,      /* not a format that achar reads */
    ACHAR_E_CORRUPT,     /* a known format, but damaged */
    ACHAR_E_UNSUPPORTED, /* whole, but it needs a newer achar or a feature that achar lacks */
    ACHAR_E_LIMIT,       /* past a stated limit on size, count or nesting */
    ACHAR_E_RANGE,       /* an index or a byte range outside the archive or the tensor */
    ACHAR_E_ARGUMENT,    /* the caller asked for something impossible */
    ACHAR_E_CANCELLED,   /* the progress callback asked to stop */
    ACHAR_E_NOT_DURABLE, /* the new file is in place and whole, but may not survive a power cut */
} achar_status;

#define ACHAR_NO_OFFSET UINT64_MAX

/* Owned by the caller, and filled only on failure. Its layout never changes. */
typedef struct achar_error {
    achar_status status;
    int system_errno;  /* or 0 */
    uint64_t offset;   /* where in the file, or ACHAR_NO_OFFSET */
    char message[496]; /* may quote names from the file: escape it before it reaches a terminal */
} achar_error;

/* The library's version, such as "0.1.0". */
ACHAR_API const char *achar_version(void);

/* Reading.
 *
 * An archive is an open checkpoint of any format that achar reads. Nothing in a file is ever run.
 * Threads may share an archive, except while it is being closed. In every function `err` may be
 * NULL, and outputs are unspecified after a failure. */

typedef struct achar_archive achar_archive;

/* Opens a file, a shard index or a folder of shards, and reads only its headers. The format is told
 * by content. `*archive` is NULL after a failure. */
ACHAR_API achar_status achar_archive_open(achar_archive **archive, const char *path,
                                          achar_error *err);

/* The same for a file in memory, which has to stay there, unchanged, until the archive is closed.
 */
ACHAR_API achar_status achar_archive_open_memory(achar_archive **archive, const void *data,
                                                 size_t size, achar_error *err);

/* Fills all `size` bytes of `dst` from `offset` and returns 0, or else returns an errno value. */
typedef int (*achar_read_callback)(void *context, uint64_t offset, void *dst, size_t size);

/* The same for `size` bytes that a callback supplies, such as a remote object. It is asked for
 * little more than is needed, and only on threads that call a function on the archive. */
ACHAR_API achar_status achar_archive_open_callback(achar_archive **archive,
                                                   achar_read_callback read, void *context,
                                                   uint64_t size, achar_error *err);

/* Ends the life of every pointer that the archive gave out. Accepts NULL. */
ACHAR_API void achar_archive_close(achar_archive *archive);

/* "achar", "torch", "torch-legacy", "safetensors", "shards", "distributed", "npz" or "npy". More
 * may come. */
ACHAR_API const char *achar_archive_format(const achar_archive *archive);

/* The file's metadata as a JSON object; "{}" if it has none. */
ACHAR_API const char *achar_archive_metadata(const achar_archive *archive);

/* Tensors are numbered from 0. One that has several names, as a tied weight does, counts once. */
ACHAR_API size_t achar_archive_count(const achar_archive *archive);

/* Looks up a name or an alias in constant time. Fails with ACHAR_E_RANGE. */
ACHAR_API achar_status achar_archive_find(const achar_archive *archive, const char *name,
                                          size_t *index, achar_error *err);

enum {
    ACHAR_TENSOR_ABSENT = 1 << 0,     /* a repair lost its data */
    ACHAR_TENSOR_OBJECTS = 1 << 1,    /* an array of Python objects, which cannot be read */
    ACHAR_TENSOR_BIG_ENDIAN = 1 << 2, /* its values are read in that byte order */
    ACHAR_TENSOR_MAPPABLE = 1 << 3,   /* its values lie in a file as they are, in C order */
};

/* Later versions may add fields at the end. Text comes from the file: escape it before it reaches a
 * terminal, and do not use it as a path. */
typedef struct achar_tensor_info {
    size_t struct_size; /* the caller sets this to sizeof(achar_tensor_info) */
    const char *name;
    const char *const *aliases;
    size_t alias_count;
    const char *dtype;  /* torch's or NumPy's name: "float32", "bfloat16", "bytes24" */
    const char *descr;  /* the type as an NPY header spells it: "'<f4'" */
    const char *device; /* where it was saved from: "cpu", "cuda:0" */
    const uint64_t *shape;
    size_t ndim;
    uint64_t item_size;
    uint64_t nbytes;
    uint32_t flags; /* ACHAR_TENSOR_*; ignore bits that you do not know */
} achar_tensor_info;

/* Fails with ACHAR_E_RANGE, or ACHAR_E_ARGUMENT if `struct_size` is not set. */
ACHAR_API achar_status achar_tensor_describe(const achar_archive *archive, size_t index,
                                             achar_tensor_info *info, achar_error *err);

/* Copies `size` bytes of a tensor's values in C order, from byte `offset` of them, to `dst`. What
 * is read is checked against the file's checksums, if its format has any. Only achar archives have
 * one for each MiB: in a torch or npz file, the first read of a part goes through its whole
 * storage. Large reads use several threads. Fails with ACHAR_E_RANGE, ACHAR_E_CORRUPT,
 * ACHAR_E_UNSUPPORTED, ACHAR_E_LIMIT, ACHAR_E_MEMORY or ACHAR_E_IO. */
ACHAR_API achar_status achar_tensor_read(const achar_archive *archive, size_t index,
                                         uint64_t offset, void *dst, size_t size, achar_error *err);

/* Gives the address of a tensor's values in a map of the file, without reading or checking them. In
 * an achar archive it is aligned for the type; in other formats it may not be. If the file is
 * overwritten in place meanwhile, reading there may raise SIGBUS; achar itself never does that.
 * Fails with ACHAR_E_UNSUPPORTED unless the tensor is ACHAR_TENSOR_MAPPABLE. */
ACHAR_API achar_status achar_tensor_map(const achar_archive *archive, size_t index,
                                        const void **data, achar_error *err);

/* Told of each fault: `tensor` is a name, or NULL for a part of the file that is no tensor. */
typedef void (*achar_fault_callback)(void *context, const char *tensor, const char *message);

/* Checks every header and checksum. Calls `report`, unless NULL, on this thread for each damaged or
 * absent tensor and each other damaged part, and then fails with ACHAR_E_CORRUPT. */
ACHAR_API achar_status achar_archive_verify(const achar_archive *archive,
                                            achar_fault_callback report, void *context,
                                            achar_error *err);

/* 0 if there are no checksums, as in safetensors, so that damaged values would pass unnoticed. */
ACHAR_API int achar_archive_has_checksums(const achar_archive *archive);

/* Writing.
 *
 * A writer collects tensors and saves them as an achar archive. One thread uses it at a time, and a
 * call that fails leaves it as it was. */

typedef struct achar_writer achar_writer;

/* `*writer` is NULL after a failure. */
ACHAR_API achar_status achar_writer_new(achar_writer **writer, achar_error *err);

/* Accepts NULL. */
ACHAR_API void achar_writer_free(achar_writer *writer);

/* Adds a tensor whose little-endian values lie at `data` in C order. `data` is borrowed until the
 * last save; the other arguments are copied. `dtype` is a name such as "float32" or "bfloat16", or
 * an NPY descr with its quotes. Tensors that overlap in memory are stored once. Characters of
 * `name` that a ZIP cannot hold are escaped, and a name that is taken gets "~2". Fails with
 * ACHAR_E_ARGUMENT or ACHAR_E_MEMORY. */
ACHAR_API achar_status achar_writer_add(achar_writer *writer, const char *name, const char *dtype,
                                        const uint64_t *shape, size_t ndim, const void *data,
                                        achar_error *err);

/* Copies a JSON object to be the file's metadata. Fails with ACHAR_E_ARGUMENT for other text. */
ACHAR_API achar_status achar_writer_set_metadata(achar_writer *writer, const char *json,
                                                 achar_error *err);

enum {
    ACHAR_SAVE_COMPRESS = 1 << 0,
    ACHAR_SAVE_NO_SYNC = 1 << 1, /* still atomic, but does not wait for the disk */
};

/* Replaces `path` atomically and durably. After ACHAR_E_NOT_DURABLE the new file is in place, and
 * after any other failure the old one. May be called again. An unknown flag is ACHAR_E_ARGUMENT. */
ACHAR_API achar_status achar_writer_save(const achar_writer *writer, const char *path,
                                         uint32_t flags, achar_error *err);

#ifdef __cplusplus
}
#endif

#endif
