/* Decides what a conversion writes and what it may replace, for the command and the C API alike. */
#ifndef ACHAR_OPS_CONVERT_DESTINATION_H
#define ACHAR_OPS_CONVERT_DESTINATION_H

#include "ops/convert/convert.h"

typedef struct achar_destination {
    const char *path; /* of a file, or of a model's folder */
    bool in_place;    /* `path` is the input as the user named it, and shards stay shards */
    bool force;       /* any file may be replaced, and not only the input's own */
    mode_t umask;     /* for an output that is not to be public */
} achar_destination;

/* Calls achar_convert_rows, having set the settings' target, access and right to replace. */
achar_status achar_convert_to(const achar_name_list *name_list, const achar_destination *to,
                              achar_convert_settings settings, achar_conversion *conversion,
                              achar_error *err);

/* Works out who may read all of the reader's files. Returns `room`, or NULL if everyone may. */
const achar_access *achar_access_of(const achar_reader *reader, mode_t umask, achar_access *room);

#endif
