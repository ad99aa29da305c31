/* The interface of a file format. Each folder in formats/ defines an achar_format, which
 * formats/registry.c lists. Callers test a format's properties, never its name. */
#ifndef ACHAR_READ_FORMAT_H
#define ACHAR_READ_FORMAT_H

#include "base/error.h"
#include "base/text.h"

typedef struct achar_reader achar_reader;

/* How a file's pickled object refers to its tensors. */
typedef enum achar_pickle_kind {
    ACHAR_NO_PICKLE,
    ACHAR_PICKLE_OF_ENTRIES,  /* a persistent id is an index in the tensor table, as in ours */
    ACHAR_PICKLE_OF_STORAGES, /* a persistent id describes a storage, as torch.save writes it */
} achar_pickle_kind;

typedef struct achar_format {
    const char *name;
    achar_pickle_kind pickle_kind;
    bool escapes_names;      /* its tensors' names are percent-escaped */
    bool is_single_array;    /* its one tensor has no name in the file */
    bool is_plain_npz;       /* numpy.savez could have written it */
    bool is_index;           /* it names the files which hold the tensors */
    bool is_delegated;       /* only a delegate reads it; its `shards` are bare files */
    bool metadata_in_shards; /* the index's own metadata only describes its layout */
    bool nests;              /* it may lie inside a file of another format */
    bool lacks_repair;       /* nothing can be salvaged from a damaged one */
    const char *also_holds;  /* what it has beside its tensors that no output can hold, or NULL */
    const char *if_edited;   /* advice for a tensor that fails its checksum, or NULL */
    const struct achar_target *target; /* writes this format, or its successor; NULL if none does */

    /* Recognizes the format by `head`, the input's size and, for a ZIP, the listed members. */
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

/* The same for a member's data. */
achar_status achar_reader_keep_member(achar_reader *reader, size_t member, achar_text *text,
                                      achar_error *err);

#endif
