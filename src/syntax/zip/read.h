/* Reads the records of an untrusted ZIP file. */
#ifndef ACHAR_SYNTAX_ZIP_READ_H
#define ACHAR_SYNTAX_ZIP_READ_H

#include "base/buffer.h"
#include "io/input.h"
#include "tensor/table.h"

#define ACHAR_ZIP_LOCAL_MAGIC "PK\3\4"
#define ACHAR_ZIP_END_MAGIC "PK\5\6"
#define ACHAR_ZIP_DESCRIPTOR_MAGIC "PK\7\10"
#define ACHAR_ZIP_LOCAL_SIZE 30
#define ACHAR_ZIP_END_SIZE 22
#define ACHAR_ZIP_ENCRYPTED_FLAG 0x0001

typedef struct achar_zip_directory {
    uint64_t offset;
    bool ends_file;   /* no comment and no other bytes follow the end record */
    uint64_t outside; /* bytes before the first member and after the end record */
} achar_zip_directory;

/* Appends a member to `table` for each directory entry, in order, and reads no local header. Each
 * has `in_zip` set, and an `offset` of ACHAR_NO_OFFSET. No two overlap. */
achar_status achar_zip_read_directory(const achar_input *input, achar_table *table,
                                      achar_zip_directory *directory, achar_error *err);

/* Whether the stored bytes could inflate to `size`. */
bool achar_zip_sizes_are_possible(const achar_member *member);

/* A local header. Start from {0}, use it for any number of headers, and free `room`. */
typedef struct achar_zip_local {
    achar_member member; /* as that header describes it; the name lies in `room` */
    achar_buffer room;
} achar_zip_local;

achar_status achar_zip_read_local(const achar_input *input, uint64_t offset, achar_zip_local *local,
                                  achar_error *err);

/* Reads a member's local header, and checks it against the directory. */
achar_status achar_zip_locate(const achar_input *input, const achar_member *member,
                              achar_zip_local *local, achar_error *err);

/* For members of our archives, whose descriptors have one form. The size is 0 if there is none. */
size_t achar_zip_descriptor_size(const achar_member *member);
achar_status achar_zip_check_descriptor(const achar_input *input, const achar_member *member,
                                        achar_error *err);

#endif
