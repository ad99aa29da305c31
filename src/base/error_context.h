/* Judging a failure on its way up, and saying where it arose. */
#ifndef ACHAR_BASE_ERROR_CONTEXT_H
#define ACHAR_BASE_ERROR_CONTEXT_H

#include <stdbool.h>

#include "achar.h"

/* Whether the file's bytes caused the failure, and not the system or the caller. */
static inline bool achar_is_file_fault(achar_status status)
{
    return status == ACHAR_E_FORMAT || status == ACHAR_E_CORRUPT || status == ACHAR_E_UNSUPPORTED ||
           status == ACHAR_E_LIMIT;
}

/* If the file is to blame, puts "<what> '<name>': " before the message. Returns `status`. */
achar_status achar_error_in(achar_status status, const char *what, const char *name,
                            achar_error *err);

/* For bytes that we wrote ourselves, where whatever looks foreign or too large is damage. */
achar_status achar_error_as_damage(achar_status status, achar_error *err);

/* For bytes that the caller passed, where any such fault is a wrong argument. */
achar_status achar_error_as_argument(achar_status status, achar_error *err);

#endif
