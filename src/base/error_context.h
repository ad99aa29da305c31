/* Classifies a failure, and adds to its message where it arose. */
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

/* For a file fault, prefixes the message with "<what> '<name>': ". Returns `status`. */
achar_status achar_error_in(achar_status status, const char *what, const char *name,
                            achar_error *err);

/* Removes from a file fault's message the advice to repair the file. Returns `status`. */
achar_status achar_error_past_repair(achar_status status, achar_error *err);

/* Turns any file fault into ACHAR_E_CORRUPT, for bytes that achar itself wrote. */
achar_status achar_error_as_damage(achar_status status, achar_error *err);

/* Turns any file fault into ACHAR_E_ARGUMENT, for bytes that the caller passed. */
achar_status achar_error_as_argument(achar_status status, achar_error *err);

#endif
