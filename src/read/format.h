/* What a file format gives the reader: one source file, and one row in formats/registry.c. */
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

/* The first format whose probe accepts the file, or NULL. */
const achar_format *achar_format_of(const achar_reader *reader);

/* Fails with a message that says what a file of no known format is. */
achar_status achar_format_refuse(const achar_reader *reader, achar_error *err);

/* Where text would start in `head`: after a UTF-8 byte order mark and white space. */
size_t achar_head_text_start(const achar_reader *reader);

/* Reads the text at `offset` into the table's arena, if it is no longer than `limit`. */
achar_status achar_reader_keep_text(achar_reader *reader, uint64_t offset, uint64_t size,
                                    uint64_t limit, const char *what, achar_text *text,
                                    achar_error *err);

/* The steps of opening, for shards and for repair. A reader that fails in one is to be closed. */

/* Takes over `input`, also on failure, and reads its head. `path` may be NULL. */
achar_status achar_reader_new(achar_reader **reader, achar_input input, const char *path,
                              achar_error *err);
achar_status achar_reader_new_file(achar_reader **reader, const char *path, achar_error *err);

/* Reads the directory if the file is a ZIP. */
achar_status achar_reader_list_members(achar_reader *reader, achar_error *err);

/* Has the format read its index, and checks the result. */
achar_status achar_reader_index(achar_reader *reader, const achar_format *format, achar_error *err);

/* Maps the names of the members that are listed, and gives the file's format. */
achar_status achar_reader_recognize(achar_reader *reader, const achar_format **format,
                                    achar_error *err);

/* Opens a file that an index names. The folder is the one in the index's path as given, even if
 * the index is a symlink. */
achar_status achar_shard_open(achar_reader **shard, const char *index_path, const char *file,
                              achar_error *err);

/* The file that stands for a folder: its shard index, or its one model. Free with achar_free. */
achar_status achar_folder_find_model(const char *folder, char **path, achar_error *err);

/* Whether the first local header, whole or not, names our manifest. */
bool achar_own_starts(const achar_reader *reader);

bool achar_own_probe(const achar_reader *reader);
achar_status achar_own_read_index(achar_reader *reader, achar_error *err);

bool achar_npz_probe(const achar_reader *reader);
achar_status achar_npz_read_index(achar_reader *reader, achar_error *err);

bool achar_npy_probe(const achar_reader *reader);
achar_status achar_npy_read_index(achar_reader *reader, achar_error *err);

bool achar_safetensors_probe(const achar_reader *reader);
achar_status achar_safetensors_read_index(achar_reader *reader, achar_error *err);

bool achar_distributed_probe(const achar_reader *reader);
achar_status achar_distributed_read_index(achar_reader *reader, achar_error *err);

bool achar_shards_probe(const achar_reader *reader);
achar_status achar_shards_read_index(achar_reader *reader, achar_error *err);

#endif
