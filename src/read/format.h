/* What a file format gives the reader: one folder in formats/, and a row in formats/registry.c. */
#ifndef ACHAR_READ_FORMAT_H
#define ACHAR_READ_FORMAT_H

#include "read/reader.h"

typedef struct achar_format {
    const char *name;

    /* Judges by `head`, the input's size and, for a ZIP, the members that are already listed. */
    bool (*probe)(const achar_reader *reader);

    /* Adds the entries, each with a name of its own, and any members that are not a ZIP's: those
     * need `offset`, `stored_size` and `size`, or else `bytes` and `size`. It may read members with
     * achar_read_member, but not parts of them. The reader then checks that every member lies in
     * the file and every entry in its member. */
    achar_status (*read_index)(achar_reader *reader, achar_error *err);
} achar_format;

/* Where text would start in `head`: after a UTF-8 byte order mark and white space. */
size_t achar_head_text_start(const achar_reader *reader);

/* Reads the text at `offset` into the table's arena, if it is no longer than `limit`. */
achar_status achar_reader_keep_text(achar_reader *reader, uint64_t offset, uint64_t size,
                                    uint64_t limit, const char *what, achar_text *text,
                                    achar_error *err);

#endif
