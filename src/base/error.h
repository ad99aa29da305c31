/* Fills in the caller's achar_error. */
#ifndef ACHAR_BASE_ERROR_H
#define ACHAR_BASE_ERROR_H

#include "achar.h"

/* Fills `err`, unless it is NULL. Prefer the macros below, which also give the status. */
__attribute__((format(printf, 5, 6))) void achar_error_set(achar_error *err, achar_status status,
                                                           int system_errno, uint64_t offset,
                                                           const char *format, ...);

/* Macros, so that compilers and analyzers see which status a failing path returns. */
#define achar_fail(err, status, offset, ...)                                                       \
    (achar_error_set(err, status, 0, offset, __VA_ARGS__), status)

/* The system's text for `system_errno` is added to the message. */
#define achar_fail_system(err, system_errno, ...)                                                  \
    (achar_error_set(err, ACHAR_E_IO, system_errno, ACHAR_NO_OFFSET, __VA_ARGS__), ACHAR_E_IO)

#define achar_fail_memory(err) achar_fail(err, ACHAR_E_MEMORY, ACHAR_NO_OFFSET, "out of memory")

#endif
