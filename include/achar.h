/* achar: read, verify and write machine-learning checkpoints.
 *
 * What is declared here never changes: later versions only add to it. A pointer may be NULL only
 * where that is stated, or where it points to no items, but `err` and `context` always may. */
#ifndef ACHAR_H
#define ACHAR_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ACHAR_API __attribute__((visibility("default")))

/* The version of this header. achar_version gives the library's. */
#define ACHAR_VERSION "0.1.0"
#define ACHAR_VERSION_MAJOR 0
#define ACHAR_VERSION_MINOR 1
#define ACHAR_VERSION_PATCH 0

typedef enum achar_status {
    ACHAR_OK = 0,
    ACHAR_E_IO,          /* a system call failed; see `system_errno` */
    ACHAR_E_MEMORY,      /* an allocation failed */
    ACHAR_E_FORMAT,      /* not a format that achar reads */
    ACHAR_E_CORRUPT,     /* a known format, but damaged */
    ACHAR_E_UNSUPPORTED, /* valid, but needs a newer achar or a feature that achar lacks */
    ACHAR_E_LIMIT,       /* past a stated limit on size, count or nesting */
    ACHAR_E_RANGE,       /* a name, an index or a range that the archive or the tensor lacks */
    ACHAR_E_ARGUMENT,    /* the caller asked for something impossible */
    ACHAR_E_CANCELLED,   /* the progress callback asked to stop */
    ACHAR_E_NOT_DURABLE, /* the new file is complete, but may not survive a power cut */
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

/* Hears that `done` of a call's `total` bytes are finished: early on, about every 20 ms and at
 * the end, and only on the calling thread. A call with several passes counts each from 0. Returning
 * anything but 0 makes the call fail with ACHAR_E_CANCELLED. */
typedef int (*achar_progress_callback)(void *context, uint64_t done, uint64_t total);

/* The types of numbers. Later versions may add more. */
typedef enum achar_dtype_id {
    ACHAR_DTYPE_OTHER = 0, /* strings, dates, records, long doubles, packed and quantized types */
    ACHAR_DTYPE_BOOL,
    ACHAR_DTYPE_INT8,
    ACHAR_DTYPE_INT16,
    ACHAR_DTYPE_INT32,
    ACHAR_DTYPE_INT64,
    ACHAR_DTYPE_UINT8,
    ACHAR_DTYPE_UINT16,
    ACHAR_DTYPE_UINT32,
    ACHAR_DTYPE_UINT64,
    ACHAR_DTYPE_FLOAT16,
    ACHAR_DTYPE_BFLOAT16,
    ACHAR_DTYPE_FLOAT32,
    ACHAR_DTYPE_FLOAT64,
    ACHAR_DTYPE_FLOAT8_E4M3FN,
    ACHAR_DTYPE_FLOAT8_E4M3FNUZ,
    ACHAR_DTYPE_FLOAT8_E5M2,
    ACHAR_DTYPE_FLOAT8_E5M2FNUZ,
    ACHAR_DTYPE_FLOAT8_E8M0FNU,
    ACHAR_DTYPE_COMPLEX32,
    ACHAR_DTYPE_COMPLEX64,
    ACHAR_DTYPE_COMPLEX128,
} achar_dtype_id;

/* The name that achar_writer_add takes, such as "bfloat16". NULL for ACHAR_DTYPE_OTHER. */
ACHAR_API const char *achar_dtype_name(achar_dtype_id id);

/* Reading.
 *
 * An archive is an open checkpoint of any format that achar reads. Nothing in a file is ever run.
 * Threads may share an archive, except while it is being closed. Outputs are unspecified after a
 * failure, unless stated. */

typedef struct achar_archive achar_archive;

/* Opens a file, a shard index or a folder of shards, and reads only its headers. The format is
 * detected from the content. `*archive` is NULL after a failure. */
ACHAR_API achar_status achar_archive_open(achar_archive **archive, const char *path,
                                          achar_error *err);

/* The same for a file in memory, which must stay valid and unchanged until the archive closes. */
ACHAR_API achar_status achar_archive_open_memory(achar_archive **archive, const void *data,
                                                 size_t size, achar_error *err);

/* Fills all `size` bytes of `dst` from `offset` and returns 0, or else returns an errno value. */
typedef int (*achar_read_callback)(void *context, uint64_t offset, void *dst, size_t size);

/* The same for `size` bytes that a callback supplies, such as a remote object. It is asked for
 * little more than is needed, and only on threads that call a function on the archive. */
ACHAR_API achar_status achar_archive_open_callback(achar_archive **archive,
                                                   achar_read_callback read, void *context,
                                                   uint64_t size, achar_error *err);

/* Invalidates every pointer that the archive gave out. Accepts NULL. */
ACHAR_API void achar_archive_close(achar_archive *archive);

/* Has each later read of a tensor, and each verification, report to `progress`, or to nothing if it
 * is NULL. A cancelled call leaves the archive usable. No other thread may use the archive during
 * this call; afterwards several may be in the callback at once. */
ACHAR_API void achar_archive_set_progress(achar_archive *archive, achar_progress_callback progress,
                                          void *context);

/* "achar", "torch", "torch-legacy", "safetensors", "shards", "distributed", "npz", "npy",
 * "pickle", "dcp", "torchscript", "pt2" or "stable-baselines3". More may come. */
ACHAR_API const char *achar_archive_format(const achar_archive *archive);

/* The file's metadata as a JSON object; "{}" if it has none. */
ACHAR_API const char *achar_archive_metadata(const achar_archive *archive);

/* Tensors are numbered from 0. One object that was saved under several names has one number, and
 * aliases. Separate objects over the same bytes each have a number: see ACHAR_TENSOR_TIED. */
ACHAR_API size_t achar_archive_count(const achar_archive *archive);

/* Looks up a tensor in constant time, by any name that it was saved under, or else by the escaped
 * form of one. Fails with ACHAR_E_RANGE or ACHAR_E_MEMORY. */
ACHAR_API achar_status achar_archive_find(const achar_archive *archive, const char *name,
                                          size_t *index, achar_error *err);

enum {
    ACHAR_TENSOR_ABSENT = 1 << 0,     /* a repair lost its data */
    ACHAR_TENSOR_OBJECTS = 1 << 1,    /* an array of Python objects, which cannot be read */
    ACHAR_TENSOR_BIG_ENDIAN = 1 << 2, /* its values are read in that byte order */
    ACHAR_TENSOR_MAPPABLE = 1 << 3,   /* it is stored uncompressed in a file, in C order */
    ACHAR_TENSOR_TIED = 1 << 4,       /* see `tied_to`; a total leaves this tensor out */
};

/* Later versions may add fields at the end. Text comes from the file: escape it before it reaches a
 * terminal, and do not use it as a path. */
typedef struct achar_tensor_info {
    size_t struct_size; /* the caller sets this to sizeof(achar_tensor_info) */
    const char *name;   /* an achar archive escapes some characters, as in "a%2Fb"; see `key` */
    const char *const *aliases;
    size_t alias_count;
    const char *dtype;  /* torch's or NumPy's name: "float32", "bfloat16", "bytes24" */
    const char *descr;  /* the type as written in an NPY header: "'<f4'" */
    const char *device; /* where it was saved from: "cpu", "cuda:0" */
    const uint64_t *shape;
    size_t ndim;
    uint64_t item_size;
    uint64_t nbytes;
    uint32_t flags;  /* ACHAR_TENSOR_*; ignore bits that you do not know */
    const char *key; /* `name` as it was saved, "a/b", which is the same in every format */
    size_t tied_to;  /* the first tensor that is the same view of the same bytes; may be this one */
    achar_dtype_id dtype_id; /* the same for both byte orders */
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

/* Reads `count` elements in C order, from element `first`, and converts each to the nearest float,
 * as torch does. Takes booleans, integers and floating-point types in any byte order and layout.
 * Fails as achar_tensor_read does, and with ACHAR_E_UNSUPPORTED for a complex type or
 * ACHAR_DTYPE_OTHER. Progress counts the bytes before conversion. */
ACHAR_API achar_status achar_tensor_read_float32(const achar_archive *archive, size_t index,
                                                 uint64_t first, float *dst, size_t count,
                                                 achar_error *err);

/* Gives the address of a tensor's values in a map of the file, without reading or checking them. In
 * an achar archive it is aligned for the type; in other formats it may not be. If the file is
 * overwritten in place meanwhile, reading there may raise SIGBUS; achar itself never does that.
 * Fails with ACHAR_E_UNSUPPORTED unless the tensor is ACHAR_TENSOR_MAPPABLE. */
ACHAR_API achar_status achar_tensor_map(const achar_archive *archive, size_t index,
                                        const void **data, achar_error *err);

/* Called for each fault. `tensor` is a name, or NULL if the damaged part is not a tensor. */
typedef void (*achar_fault_callback)(void *context, const char *tensor, const char *message);

/* Checks every header and checksum. Calls `report`, unless NULL, on this thread for each damaged or
 * absent tensor and each other damaged part, and then fails with ACHAR_E_CORRUPT. */
ACHAR_API achar_status achar_archive_verify(const achar_archive *archive,
                                            achar_fault_callback report, void *context,
                                            achar_error *err);

/* 0 if there are no checksums, as in safetensors, so that damaged values would pass unnoticed. */
ACHAR_API int achar_archive_has_checksums(const achar_archive *archive);

/* Plain values.
 *
 * A value's name is its path of keys, attributes and indexes, joined by dots: "config.layers.0". A
 * key may itself contain dots, and "" is the whole. Each function fails with ACHAR_E_RANGE if there
 * is no such value, and with ACHAR_E_ARGUMENT if it is of another type or does not fit, and then
 * leaves its output alone, so that a default can stay there. It may also fail as a read does.
 * ACHAR_E_UNSUPPORTED is for a dict that a "dcp" checkpoint stores in parts, and for a format whose
 * values achar does not read, such as "torchscript".
 *
 * Since safetensors stores all metadata as text, text that spells a number counts as one, and a
 * path may lead into metadata that spells JSON. */

typedef enum achar_scope {
    ACHAR_IN_OBJECT,   /* the Python object that was saved */
    ACHAR_IN_METADATA, /* the object that achar_archive_metadata gives */
} achar_scope;

/* Give an integer exactly, or a boolean as 0 or 1. */
ACHAR_API achar_status achar_archive_get_int64(const achar_archive *archive, achar_scope scope,
                                               const char *name, int64_t *value, achar_error *err);
ACHAR_API achar_status achar_archive_get_uint64(const achar_archive *archive, achar_scope scope,
                                                const char *name, uint64_t *value,
                                                achar_error *err);

/* Gives a float exactly, or the nearest to any other number. The locale has no effect. */
ACHAR_API achar_status achar_archive_get_double(const achar_archive *archive, achar_scope scope,
                                                const char *name, double *value, achar_error *err);

/* Gives what achar_archive_get_json gives as a string, in UTF-8, if it has no NUL in it. The caller
 * passes `*text` to free(). */
ACHAR_API achar_status achar_archive_get_text(const achar_archive *archive, achar_scope scope,
                                              const char *name, char **text, achar_error *err);

/* Gives a value in full as JSON, which the caller passes to free(). An instance is an object of its
 * attributes, and one that was saved as a call is like {"torch.device":["cpu"]}. These are text:
 * "nan", "inf", "-inf", and the name of a class or a dtype, such as "torch.float16". Fails with
 * ACHAR_E_ARGUMENT if any part is something else that JSON lacks, such as a tensor or bytes, and
 * with ACHAR_E_LIMIT for a cycle, more than 100 levels, or parts repeated far beyond real use. */
ACHAR_API achar_status achar_archive_get_json(const achar_archive *archive, achar_scope scope,
                                              const char *name, char **json, achar_error *err);

/* Writing.
 *
 * A writer collects tensors and saves them as an achar archive, a safetensors file or a torch file.
 * One thread uses it at a time, and a call that fails leaves it as it was. */

typedef struct achar_writer achar_writer;

/* `*writer` is NULL after a failure. */
ACHAR_API achar_status achar_writer_new(achar_writer **writer, achar_error *err);

/* Accepts NULL. */
ACHAR_API void achar_writer_free(achar_writer *writer);

/* Adds a tensor whose little-endian values lie at `data` in C order. `data` is borrowed until the
 * last save; the other arguments are copied. `dtype` is a name such as "float32" or "bfloat16", or
 * an NPY descr with its quotes. An achar archive stores tensors that overlap in memory once, and a
 * torch file those that are the same view. Fails with ACHAR_E_ARGUMENT, also for a name that was
 * added before, or with ACHAR_E_MEMORY. */
ACHAR_API achar_status achar_writer_add(achar_writer *writer, const char *name, const char *dtype,
                                        const uint64_t *shape, size_t ndim, const void *data,
                                        achar_error *err);

/* The same for any layout. `data` is the first element, and `strides` are in bytes, as in NumPy.
 * They may be zero or negative, and NULL means C order. */
ACHAR_API achar_status achar_writer_add_strided(achar_writer *writer, const char *name,
                                                const char *dtype, const uint64_t *shape,
                                                const int64_t *strides, size_t ndim,
                                                const void *data, achar_error *err);

/* Has each later save report to `progress`, or to nothing if it is NULL. */
ACHAR_API void achar_writer_set_progress(achar_writer *writer, achar_progress_callback progress,
                                         void *context);

/* Copies a JSON object to be the file's metadata. Fails with ACHAR_E_ARGUMENT for other text. */
ACHAR_API achar_status achar_writer_set_metadata(achar_writer *writer, const char *json,
                                                 achar_error *err);

enum {
    ACHAR_SAVE_COMPRESS = 1 << 0,
    ACHAR_SAVE_NO_SYNC = 1 << 1,         /* still atomic, but does not wait for the disk */
    ACHAR_SAVE_COMPRESS_FLOATS = 1 << 2, /* the float codec, in place of deflate */
};

/* Replaces `path` atomically and durably. After ACHAR_E_NOT_DURABLE the new file is in place, and
 * after any other failure, or a cancellation, the old one. May be called again.
 *
 * The suffix chooses the format: ".safetensors"; torch's for ".pt", ".pth", ".bin" and ".ckpt"; and
 * an achar archive for any other. The first two also replace the index `path`.index.json and its
 * shards, which readers might prefer; if those cannot be removed, the save fails with ACHAR_E_IO
 * though the new file is in place.
 *
 * achar_archive_find finds every name in the file. Fails with ACHAR_E_ARGUMENT for an unknown flag,
 * and for what the format cannot hold:
 * - achar: a name of over 1024 bytes once escaped, or both "x" and "x.npy", which NumPy confuses;
 * - safetensors: compression, a type that it lacks, a name that is not UTF-8 or is "__metadata__";
 * - torch: compression, a type that it lacks, a name that is not UTF-8, or metadata. */
ACHAR_API achar_status achar_writer_save(const achar_writer *writer, const char *path,
                                         uint32_t flags, achar_error *err);

/* Converting.
 *
 * achar_convert does what the command `achar convert` does, by the same rules. */

enum {
    ACHAR_CONVERT_UNWRAP = 1 << 0,       /* removes `_orig_mod.` and DDP's `module.` from names */
    ACHAR_CONVERT_WEIGHTS_ONLY = 1 << 1, /* writes tensors alone, with no code */
    ACHAR_CONVERT_COMPRESS = 1 << 2,
    ACHAR_CONVERT_COMPRESS_FLOATS = 1 << 3, /* the float codec, in place of deflate */
    ACHAR_CONVERT_FORCE = 1 << 4,           /* replaces an output that exists, and stale shards */
    ACHAR_CONVERT_DRY_RUN = 1 << 5,         /* checks and reports, and changes no file */
};

/* Later versions may add more: ignore those that you do not know. */
typedef enum achar_convert_event {
    ACHAR_EVENT_RENAMED,       /* the tensor `text` is now `new_name` */
    ACHAR_EVENT_LEFT_TENSOR,   /* the tensor `text` is not in the output */
    ACHAR_EVENT_LEFT_VALUE,    /* nor is the plain value `text` */
    ACHAR_EVENT_LEFT_CODE,     /* nor is the stored function or class `text` */
    ACHAR_EVENT_LEFT_METADATA, /* nor is the metadata's key `text` */
    ACHAR_EVENT_OVERFLOW,      /* the tensor `text` keeps its type, since it would overflow */
    ACHAR_EVENT_REMOVED,       /* the file `text` was stale */
    ACHAR_EVENT_NOTE,          /* `text` is a sentence on what the user may not expect */
} achar_convert_event;

/* `new_name` is NULL for all but the first event. Both texts last only for the call, and may come
 * from the file: escape them before they reach a terminal. */
typedef void (*achar_convert_callback)(void *context, achar_convert_event event, const char *text,
                                       const char *new_name);

/* Zero it, set `struct_size`, and then set what you need. Later versions may add fields at the end.
 */
typedef struct achar_convert_options {
    size_t struct_size;        /* sizeof(achar_convert_options) */
    uint32_t flags;            /* ACHAR_CONVERT_UNWRAP and so on */
    const char *const *select; /* shell patterns for the tensors to write; none stands for all */
    size_t select_count;
    const char *const *exclude; /* and for those to leave out */
    size_t exclude_count;
    const char *strip_prefix; /* for a model's folder, it also chooses among several models */
    const char *dtype;        /* such as "bfloat16", for the floating-point tensors */
    uint64_t shard_size;      /* the most bytes of tensors in a file; 0 writes one file */
    const char *metadata;     /* a JSON object, whose items are added to the input's */
    achar_progress_callback progress;
    achar_convert_callback report; /* called on this thread, once the conversion has succeeded */
    void *context;                 /* for both callbacks */
} achar_convert_options;

/* Writes `input` to `output`, in the format that its suffix names, or in place if it is NULL. An
 * `output` that is a folder or ends in a slash gets the input's model and its configuration. A
 * run's folder as `input` stands for its newest step. `options` may be NULL.
 *
 * Between two formats it may write tensors alone: `report` hears what is left behind.
 *
 * No file is replaced before all are written, so a failure or a cancellation up to then changes
 * nothing. No output's mode lets anyone read it whom the input's mode does not. Threads may
 * convert different files at once. Fails as achar_archive_open and achar_tensor_read do; with
 * ACHAR_E_IO and EEXIST for an output that exists and is not the input; with ACHAR_E_CANCELLED or
 * ACHAR_E_NOT_DURABLE; and with ACHAR_E_ARGUMENT for options that are unknown, do not suit the
 * files, or would lose data. Messages name an option as the command does. */
ACHAR_API achar_status achar_convert(const char *input, const char *output,
                                     const achar_convert_options *options, achar_error *err);

#ifdef __cplusplus
}
#endif

#endif
