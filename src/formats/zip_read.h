/* Reading the records of an untrusted ZIP file. */
#ifndef ACHAR_FORMATS_ZIP_READ_H
#define ACHAR_FORMATS_ZIP_READ_H

#include "base/input.h"
#include "formats/table.h"

#define ACHAR_ZIP_LOCAL_MAGIC "PK\3\4"
#define ACHAR_ZIP_END_MAGIC "PK\5\6"
#define ACHAR_ZIP_LOCAL_SIZE 30

typedef struct achar_zip_directory {
    uint64_t offset;
    bool ends_file; /* no comment and no other bytes follow the end record */
} achar_zip_directory;

/* Appends a member to `table` for each directory entry, in order, and reads no local header. Each
 * has `in_zip` set, and an `offset` of ACHAR_NO_OFFSET. No two overlap. */
achar_status achar_zip_read_directory(const achar_input *input, achar_table *table,
                                      achar_zip_directory *directory, achar_error *err);

/* Checks a member's local header against the directory, and gives its stored bytes' offset. */
achar_status achar_zip_locate(const achar_input *input, const achar_member *member,
                              uint64_t *offset, achar_error *err);

/* Checks the data descriptor, if the member has one. `offset` is what achar_zip_locate gave. */
achar_status achar_zip_check_descriptor(const achar_input *input, const achar_member *member,
                                        uint64_t offset, achar_error *err);

#endif
