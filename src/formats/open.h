/* Opening a checkpoint of any format. */
#ifndef ACHAR_FORMATS_OPEN_H
#define ACHAR_FORMATS_OPEN_H

#include "formats/registry.h"

/* Opening reads indexes and headers, and no tensor data. `*reader` is NULL after a failure.
 * A path is a file, a shard index or a folder of shards. Memory is borrowed. */
achar_status achar_reader_open_path(achar_reader **reader, const char *path, achar_error *err);
achar_status achar_reader_open_memory(achar_reader **reader, const void *data, size_t size,
                                      achar_error *err);
achar_status achar_reader_open_callback(achar_reader **reader, achar_source callback, uint64_t size,
                                        achar_error *err);

/* The steps of opening, for repair. A reader that fails in one is to be closed. */

/* Takes over `input`, also on failure, and reads its head. `path` may be NULL. */
achar_status achar_reader_new(achar_reader **reader, achar_input input, const char *path,
                              achar_error *err);

/* Maps the names of the members that are listed, and sets `format`. */
achar_status achar_reader_recognize(achar_reader *reader, achar_error *err);

/* Has the format read its index, and checks the result. */
achar_status achar_reader_index(achar_reader *reader, achar_error *err);

/* The file that stands for a folder: its shard index, or its one model. Free with achar_free. */
achar_status achar_folder_find_model(const char *folder, char **path, achar_error *err);

/* Fails with a message that says what a file of no known format is. */
achar_status achar_format_refuse(const achar_reader *reader, achar_error *err);

#endif
