/* What a file format gives the reader: one source file, and one row in archive/format.c. */
#ifndef ACHAR_ARCHIVE_FORMAT_H
#define ACHAR_ARCHIVE_FORMAT_H

#include "archive/reader.h"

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

/* The first format whose probe accepts the file, or NULL. */
const achar_format *achar_format_of(const achar_reader *reader);

/* Fails with a message that says what a file of no known format is. */
achar_status achar_format_refuse(const achar_reader *reader, achar_error *err);

bool achar_own_probe(const achar_reader *reader);
achar_status achar_own_read_index(achar_reader *reader, achar_error *err);

bool achar_npz_probe(const achar_reader *reader);
achar_status achar_npz_read_index(achar_reader *reader, achar_error *err);

bool achar_npy_probe(const achar_reader *reader);
achar_status achar_npy_read_index(achar_reader *reader, achar_error *err);

bool achar_safetensors_probe(const achar_reader *reader);
achar_status achar_safetensors_read_index(achar_reader *reader, achar_error *err);

bool achar_shards_probe(const achar_reader *reader);
achar_status achar_shards_read_index(achar_reader *reader, achar_error *err);

#endif
