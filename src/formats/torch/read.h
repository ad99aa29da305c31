/* torch.save's zip and legacy formats. A member is a whole storage, and `pickle` is the member that
 * holds the saved object. */
#ifndef ACHAR_FORMATS_TORCH_READ_H
#define ACHAR_FORMATS_TORCH_READ_H

#include "read/reader.h"
#include "syntax/pickle/values.h"

typedef struct achar_torch_file {
    achar_pickle pickle;
    unsigned char *pickle_bytes;
    bool big_endian;    /* the storages are */
    achar_map storages; /* from a key to its member */
} achar_torch_file;

/* NULL if the reader is of another format. */
const achar_torch_file *achar_torch_file_of(const achar_reader *reader);

/* The member for the key in a persistent id, or ACHAR_NONE. Every id in the pickle has one that is
 * large enough, unless the reader is salvaging. */
size_t achar_torch_find_storage(const achar_reader *reader, const char *key, size_t length);

/* For the two formats: gives the reader an empty torch file, and later the entries for its pickle
 * and storages. */
achar_torch_file *achar_torch_attach(achar_reader *reader);
achar_status achar_torch_list_tensors(achar_reader *reader, achar_error *err);

/* Describes a tensor's call or a bare storage as an entry without a name, in `arena`. Gives an
 * entry without a dtype for any other value. */
achar_status achar_torch_describe(const achar_reader *reader, achar_value *value,
                                  achar_arena *arena, achar_entry *entry, achar_error *err);

#endif
