/* Finds the valid members of a damaged ZIP. */
#ifndef ACHAR_OPS_REPAIR_REPAIR_ZIP_H
#define ACHAR_OPS_REPAIR_REPAIR_ZIP_H

#include "read/reader.h"

/* A ZIP describes each member twice, and either description may be the damaged one. */
typedef enum achar_member_record {
    ACHAR_BY_DIRECTORY,
    ACHAR_BY_LOCAL_HEADERS,
} achar_member_record;

/* Lists the valid members in a new reader, which then needs no ZIP record to read them. Notes a
 * loss under the name of each other member, and without a name for bytes that hold none. */
achar_status achar_salvage_members(achar_reader *reader, achar_member_record record,
                                   achar_progress *progress, achar_error *err);

#endif
