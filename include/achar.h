/* achar: read, verify and write machine-learning checkpoints. */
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

#ifdef __cplusplus
}
#endif

#endif
