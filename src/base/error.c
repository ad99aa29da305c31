#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void achar_error_set(achar_error *err, achar_status status, int system_errno, uint64_t offset,
                     const char *format, ...)
{
    if (!err)
        return;
    /* Format into a copy, because the arguments may include the old message. */
    achar_error made = {.status = status, .system_errno = system_errno, .offset = offset};
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(made.message, sizeof made.message, format, arguments);
    va_end(arguments);
    if (system_errno) {
        size_t used = strlen(made.message);
        (void)snprintf(made.message + used, sizeof made.message - used, ": %s",
                       strerror(system_errno));
    }
    *err = made;
}
