/* A reader presents an open checkpoint of any format as a tensor table, and checks what it reads.
 * formats/open.h opens one. Threads may share it, and a forked child may go on using it. A callback
 * runs only on the calling thread, unless it is remote. A function that fails leaves its output
 * unspecified. */
#ifndef ACHAR_READ_READER_H
#define ACHAR_READ_READER_H

#include "io/input.h"
#include "io/parallel.h"
#include "read/format.h"
#include "syntax/json/read.h"
#include "syntax/zip/read.h"
#include "tensor/table.h"

#define ACHAR_HEAD_SIZE 1024

typedef struct achar_finding {
    const char *tensor; /* NULL for a member that holds none, such as the pickle */
    const char *message;
} achar_finding;

/* A folder that has no path, such as one behind a URL. `open` makes a reader for the file with a
 * relative `name`, as achar_reader_new does, or fails with ENOENT. If it succeeds and leaves
 * `*file` NULL for a pack, that pack's tensors are absent. `err` is never NULL. */
typedef struct achar_folder {
    achar_status (*open)(void *context, const char *name, achar_reader **file, achar_error *err);
    void *context;
} achar_folder;

/* What a file is to the one that names it. */
typedef enum achar_named_role {
    ACHAR_NAMED_SHARD, /* a checkpoint of any format but an index */
    ACHAR_NAMED_PACK,  /* the same, but named by its contents, so it cannot be taken for another */
    ACHAR_NAMED_BYTES, /* of no format: it gets no table, and may not be a link out of the folder */
} achar_named_role;

/* Repair's way to open the packs of an incremental checkpoint. `err` is never NULL. */
typedef struct achar_pack_opener {
    achar_status (*open)(void *context, const achar_reader *step, const char *name,
                         achar_reader **pack, achar_error *err);
    void *context;
} achar_pack_opener;

/* A format's `read_index` fills the fields; after that they do not change. */
struct achar_reader {
    const achar_format *format;
    achar_table table; /* every entry has a name; a bare .npy's is arr_0 */

    /* Member indexes, or ACHAR_NONE. */
    size_t pickle;
    size_t modules;
    /* In a format without a pickle, these are the pickles of the files that are nested in it. One
     * that is not a torch file has ACHAR_NONE. */
    const achar_named_member *attachments;
    size_t attachment_count;

    /* Valid JSON objects; `data` is NULL where the format has none. */
    achar_text manifest; /* of our archives */
    achar_text metadata; /* the manifest's, a safetensors file's or a shard index's */
    /* From each name of a flattened state_dict to an array that ends with its innermost key. */
    achar_text paths;

    const char *path;    /* NULL unless it was opened by path, or another file names it */
    achar_folder folder; /* where the files that it names are, if not beside `path` */
    achar_input input;
    uint64_t packed_size; /* of the file, if a delegate decompressed it into `input`; or 0 */
    uint64_t trailing;    /* bytes outside the checkpoint, such as a second one after it */
    struct achar_reader **shards; /* the files that an index names, or a step's packs */
    size_t shard_count;

    /* For formats: the file's first bytes, followed by zeros, and its directory if it is a ZIP. */
    unsigned char head[ACHAR_HEAD_SIZE];
    bool is_zip;
    achar_zip_directory directory;

    /* Opens a file that this one names, which the caller adds to `shards`. `*file` is NULL after a
     * failure, and for a pack that is to be left out. It is a pointer because only the layer above
     * knows every format. */
    achar_status (*open_named)(const struct achar_reader *reader, const char *name,
                               achar_named_role role, struct achar_reader **file, achar_error *err);

    /* Opens a file that lies inside this one, for read/nested.h. It takes over `input`. */
    achar_status (*open_nested)(struct achar_reader **nested, achar_input input, achar_error *err);

    achar_pack_opener packs; /* used for packs in place of `open_named`, if it is set */

    bool reads_first; /* of several pickles, in place of the list of them all */

    /* Set for repair: a tensor whose bytes are missing is to be marked absent, not refused. */
    bool salvaging;
    bool lost_manifest; /* it was an archive, and is read as a plain npz */
    achar_finding *losses;
    size_t loss_count, loss_capacity;

    /* Whatever else the format keeps, and how to free it. */
    void *state;
    void (*free_state)(void *state);

    uint64_t file_bytes; /* with its shards, for base/budget.h */
    achar_map entry_names, member_names;
    struct achar_cache *cache;
};

/* Opens a file that an index names, and adds it to `shards`, in which the format has made room. */
achar_status achar_reader_add_shard(achar_reader *reader, const char *name, achar_named_role role,
                                    achar_error *err);

/* Accepts NULL. */
void achar_reader_close(achar_reader *reader);

/* Whether the files that it names can be looked for. */
static inline bool achar_reader_has_folder(const achar_reader *reader)
{
    return reader->path || reader->folder.open;
}

bool achar_reader_has_checksums(const achar_reader *reader);

/* Adds to a salvaging reader's `losses`. `tensor` is NULL, or lives as long as the reader. */
__attribute__((format(printf, 4, 5))) achar_status achar_reader_note_loss(achar_reader *reader,
                                                                          const char *tensor,
                                                                          achar_error *err,
                                                                          const char *format, ...);

/* The entry with this name or alias, or ACHAR_NONE. */
size_t achar_reader_find(const achar_reader *reader, const char *name, size_t length);

/* The last ZIP member with this name, or ACHAR_NONE. */
size_t achar_reader_find_member(const achar_reader *reader, const char *name, size_t length);

/* The member of an attachment, or ACHAR_NONE. */
size_t achar_reader_find_attachment(const achar_reader *reader, const char *name);

/* Fails for an entry that is absent (ACHAR_E_CORRUPT) or holds Python objects
 * (ACHAR_E_UNSUPPORTED), with a message that names it. */
achar_status achar_entry_check_readable(const achar_entry *entry, achar_error *err);

static inline const achar_input *achar_reader_input(const achar_reader *reader,
                                                    const achar_member *member)
{
    if (member->assembled)
        return member->assembled;
    return member->file ? &reader->shards[member->file - 1]->input : &reader->input;
}

/* Entire members: the fast path. */

typedef struct achar_request {
    size_t member;
    void *dst; /* achar_member_data_size bytes, or NULL to check the member only */
} achar_request;

/* Reads each member's data as it is stored, in any order, and checks its headers and CRC. Needs a
 * few MiB for each thread. Adds the data's size to `progress->done`; the caller sets `total`. */
achar_status achar_read_members(const achar_reader *reader, const achar_request *requests,
                                size_t count, achar_progress *progress, achar_error *err);

/* The same for one member, such as a pickle. The caller frees `*data` with achar_free. */
achar_status achar_read_member(const achar_reader *reader, size_t member, unsigned char **data,
                               size_t *size, achar_error *err);

/* Parts of tensors. An achar archive has a CRC for each MiB, so checking a part reads little else.
 * Other ZIP files have one for each member, so the first read of any part reads the entire
 * member. */

/* Copies bytes [begin, begin + size) of an entry's logical values in C order, in the byte order of
 * its dtype. `entry` may be a copy of a table's entry with a narrower view, such as a slice.
 * Reading a compressed tensor piece after piece decompresses it once. */
achar_status achar_read_values(const achar_reader *reader, const achar_entry *entry, uint64_t begin,
                               void *dst, size_t size, achar_progress *progress, achar_error *err);

/* Returns a member's data as a checked source for achar_gather or the writer, in which an entry's
 * `offset` is its address. It lives as long as the reader. Call achar_entry_check_expansion before
 * gathering a view from a file. */
const achar_source *achar_member_source(const achar_reader *reader, size_t member);

/* Fails with ACHAR_E_LIMIT for a view that describes far more bytes than it spans. */
achar_status achar_entry_check_expansion(const achar_entry *entry, achar_error *err);

/* Mapping. */

/* Whether the member is stored uncompressed in a file, so that achar_input_map can serve it. */
bool achar_member_is_mappable(const achar_reader *reader, size_t member);

/* Where a mappable member's data starts in its file. Checks its headers, but not its CRC. In other
 * formats than ours, that place may not be aligned for the tensor's type. */
achar_status achar_member_locate(const achar_reader *reader, size_t member, uint64_t *offset,
                                 achar_error *err);

#endif
