/* Appends ZIP records to a buffer. ZIP64 fields appear only where a value needs them. */
#ifndef ACHAR_SYNTAX_ZIP_WRITE_H
#define ACHAR_SYNTAX_ZIP_WRITE_H

#include "base/buffer.h"
#include "tensor/table.h"

/* In a member's `flags`: the CRC and sizes follow the data, and the local header has zeros. */
#define ACHAR_ZIP_DESCRIPTOR_FLAG 0x0008
#define ACHAR_ZIP_UTF8_FLAG 0x0800

/* Where the CRC lies in a local header. */
#define ACHAR_ZIP_LOCAL_CRC_OFFSET 14

/* Uses the member's name (UTF-8), header_offset, size, stored_size, method, flags and crc. The
 * header's length does not depend on stored_size or crc, so it can be written again once they are
 * known. A stored member is padded to start at a multiple of 64 bytes. */
void achar_zip_put_local_header(achar_buffer *out, const achar_member *member);

void achar_zip_put_descriptor(achar_buffer *out, const achar_member *member);

/* The central directory, which will lie at `offset` in the file, and the end records. */
void achar_zip_put_directory(achar_buffer *out, const achar_member *members, size_t count,
                             uint64_t offset);

#endif
