/* Declares what the readers of torch's ZIP and legacy formats share. Each storage is one member,
 * and `pickle` is the member that holds the saved object. */
#ifndef ACHAR_READ_TORCH_FILE_H
#define ACHAR_READ_TORCH_FILE_H

#include "read/reader.h"
#include "syntax/pickle/visit.h"

typedef struct achar_torch_file {
    achar_pickle pickle;
    unsigned char *pickle_bytes;
    bool big_endian;    /* the storages' byte order */
    achar_map storages; /* from a key to its member */

    /* For a plain pickle. The table starts with `array_count` nameless entries, whose indexes are
     * persistent ids too. `rest` leads to every tensor, in case no path from the root does. */
    size_t array_count;
    achar_value *rest;
    void *source; /* what its members are read from, if the file is compressed */
    void (*free_source)(void *source);
} achar_torch_file;

/* NULL if the reader is of another format. */
const achar_torch_file *achar_torch_file_of(const achar_reader *reader);

/* Returns the member for a persistent id's key, or ACHAR_NONE. Unless the reader is salvaging,
 * every id in the pickle has a member that is large enough. */
size_t achar_torch_find_storage(const achar_reader *reader, const char *key, size_t length);

/* A format first attaches an empty torch file to the reader, fills it, and then lists its
 * tensors. */
achar_torch_file *achar_torch_attach(achar_reader *reader);
achar_status achar_torch_list_tensors(achar_reader *reader, achar_error *err);

/* Lists only the tensors at `owned` sites. `guide` visits every other site, and so decides where
 * the visit goes and what is owned. The entries borrow nothing from the pickle. */
achar_status achar_torch_list_owned(achar_reader *reader, achar_visitor guide, void *context,
                                    achar_error *err);

/* For a format that needs the pickle only to list its tensors. */
void achar_torch_detach(achar_reader *reader);

/* Describes a tensor's call or a bare storage as an entry without a name, in `arena`. Gives an
 * entry without a dtype for any other value. */
achar_status achar_torch_describe(const achar_reader *reader, achar_value *value,
                                  achar_arena *arena, achar_entry *entry, achar_error *err);

#endif
