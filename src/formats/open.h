/* Opens a checkpoint of any format. */
#ifndef ACHAR_FORMATS_OPEN_H
#define ACHAR_FORMATS_OPEN_H

#include "base/buffer.h"
#include "formats/registry.h"

/* Opening reads indexes and headers, and no tensor data. `*reader` is NULL after a failure.
 * A path is a file, a shard index or a folder of shards. Memory is borrowed. */
achar_status achar_reader_open_path(achar_reader **reader, const char *path, achar_error *err);
achar_status achar_reader_open_memory(achar_reader **reader, const void *data, size_t size,
                                      achar_error *err);
achar_status achar_reader_open_callback(achar_reader **reader, achar_source callback, uint64_t size,
                                        achar_error *err);

/* Opens a file that lies in a folder without a path. It takes over `input`, also on failure. */
achar_status achar_reader_open_input(achar_reader **reader, achar_input input, achar_folder folder,
                                     achar_error *err);

/* Opens the model in such a folder. That cannot be listed, so the model needs a usual name. */
achar_status achar_reader_open_folder(achar_reader **reader, achar_folder folder, achar_error *err);

/* Opens the first of the pickles that `input` may hold, and counts the rest as `trailing`. It takes
 * over `input` too. `path` may be NULL. */
achar_status achar_reader_open_first(achar_reader **reader, achar_input input, const char *path,
                                     achar_error *err);

/* Opens the file `name` in the folder of `path`, or else in that of the file which `path` is a link
 * to. `found` gets its path, which is terminated by a NUL. */
achar_status achar_input_open_beside(achar_input *input, const char *path, const char *name,
                                     achar_buffer *found, achar_error *err);

/* Repair calls the steps of opening one by one. The caller closes the reader if a step fails. */

/* Takes over `input`, also on failure, and reads its head. `path` may be NULL. */
achar_status achar_reader_new(achar_reader **reader, achar_input input, const char *path,
                              achar_error *err);

/* Indexes the members by name, and detects the format. */
achar_status achar_reader_recognize(achar_reader *reader, achar_error *err);

/* Calls the format's read_index, and checks the resulting table. */
achar_status achar_reader_index(achar_reader *reader, achar_error *err);

/* Finds a folder's shard index or its only model file. Free `*path` with achar_free. */
achar_status achar_folder_find_model(const char *folder, char **path, achar_error *err);

/* Tries the usual names of a model in order. `*file` is as `folder.open` left it. */
achar_status achar_folder_guess_model(achar_folder folder, achar_reader **file, achar_error *err);

/* Fails with a message that identifies an unsupported file, such as "a Parquet file". */
achar_status achar_format_refuse(const achar_reader *reader, achar_error *err);

#endif
