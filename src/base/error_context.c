#include "base/error_context.h"

#include <string.h>

#include "base/error.h"

achar_status achar_error_in(achar_status status, const char *what, const char *name,
                            achar_error *err)
{
    if (err && achar_is_file_fault(status))
        achar_error_set(err, status, 0, err->offset, "%s '%.160s': %s", what, name, err->message);
    return status;
}

achar_status achar_error_past_repair(achar_status status, achar_error *err)
{
    char *advice =
        err && achar_is_file_fault(status) ? strstr(err->message, " (`achar repair`") : NULL;
    if (advice)
        *advice = '\0';
    return status;
}

static achar_status recast(achar_status status, achar_status verdict, achar_error *err)
{
    if (!achar_is_file_fault(status))
        return status;
    if (err)
        err->status = verdict;
    return verdict;
}

achar_status achar_error_as_damage(achar_status status, achar_error *err)
{
    return recast(status, ACHAR_E_CORRUPT, err);
}

achar_status achar_error_as_argument(achar_status status, achar_error *err)
{
    return recast(status, ACHAR_E_ARGUMENT, err);
}
