/* The tensor table, which describes a file of any format: members are runs of bytes, and entries
 * are tensors that lie in them. */
#ifndef ACHAR_TENSOR_TABLE_H
#define ACHAR_TENSOR_TABLE_H

#include "base/arena.h"
#include "base/map.h"
#include "tensor/view.h"

/* A member larger than this has a CRC for each block of this size, in our archives. */
#define ACHAR_CRC_BLOCK ((uint64_t)1 << 20)

/* ZIP's compression methods. A member with any other method cannot be read. */
enum {
    ACHAR_STORED = 0,
    ACHAR_DEFLATED = 8,
    ACHAR_FLOATS = 0xAC01, /* our own: the float codec */
};

/* A ZIP member, a torch storage, or one tensor's range of a safetensors or NPY file. */
typedef struct achar_member {
    const char *name;       /* as written in the container, or NULL */
    size_t file;            /* 0 for the file itself, and otherwise 1 + the index of a shard */
    uint64_t header_offset; /* of its ZIP local header */
    uint64_t offset;        /* of its stored bytes; ACHAR_NO_OFFSET until that header is read */
    uint64_t stored_size;
    uint64_t size;        /* once inflated */
    uint64_t data_offset; /* how much of `size` is an NPY header; the member's data is the rest */
    uint16_t method;
    uint16_t flags; /* ZIP's */
    bool has_crc;
    uint32_t crc;               /* of all `size` bytes */
    const uint32_t *block_crcs; /* of each ACHAR_CRC_BLOCK of those bytes, or NULL */
    const void *bytes;          /* if not NULL, the `size` bytes are here and not in the file */

    /* If not NULL, reading this input assembles the bytes from other files, and checks them. */
    const struct achar_input *assembled;
    bool lacks_checks; /* some of those files have no checksums */

    /* For reading. */
    bool in_zip;
    bool exact; /* its local header has to match the directory in every field, not just by name */
    bool zip64; /* the directory has its sizes in a ZIP64 field */
    uint16_t folder_size;    /* how many bytes before `name` are part of it in the ZIP's headers */
    uint64_t end;            /* where the next ZIP record starts */
    const achar_view *array; /* what its NPY header has to describe, or NULL */
} achar_member;

typedef struct achar_named_member {
    const char *name;
    size_t member;
} achar_named_member;

/* Where an incremental checkpoint has a member's data: indexes into its packs, and into that
 * pack's entries. */
typedef struct achar_pack_place {
    uint64_t pack, entry;
} achar_pack_place;

typedef enum achar_kind {
    ACHAR_KIND_NUMPY,
    ACHAR_KIND_TORCH,
} achar_kind;

/* What a load restores besides the values. */
typedef struct achar_traits {
    achar_kind kind;
    const char *device; /* such as "cuda:0"; NULL for the CPU */
    bool conj, neg;     /* torch's lazy bits */
    bool readonly;
} achar_traits;

/* Gathering `view` at `offset` in the member's data always gives the tensor's logical values.
 *
 * To restore a tensor, lay `view` over that data: entries of one member then share memory as they
 * did. Only if `order` is set, or the bits of `traits` differ from those of `view`, is the data
 * rearranged first; all entries of the member are then the same view, and share the result. */
typedef struct achar_entry {
    const char *name;
    const char *const *aliases; /* other names of the same object */
    size_t alias_count;
    achar_view view;
    size_t member;         /* ACHAR_NONE if the tensor is absent: known, but without data */
    uint64_t offset;       /* of the first element in the member's data */
    const uint8_t *order;  /* the dimensions in memory, outermost first; NULL if as in `view` */
    const char *stored_as; /* the file's own type, such as Q8_0, if the values are decoded */
    achar_traits traits;
} achar_entry;

/* Start from {0}. Whatever entries and members point to is static or lives in `arena`. */
typedef struct achar_table {
    achar_entry *entries; /* in our archives, a persistent id is an index here */
    size_t entry_count, entry_capacity;
    achar_member *members;
    size_t member_count, member_capacity;
    achar_arena arena;
} achar_table;

/* Each appends a zeroed row, valid until the next is added. NULL when memory runs out. */
achar_entry *achar_table_add_entry(achar_table *table);
achar_member *achar_table_add_member(achar_table *table);

void achar_table_free(achar_table *table);

/* Gives an entry, whose view has its dtype and shape, the strides of gapless C or Fortran order.
 * `order`, unless NULL, is the untrusted order to restore, one byte for each dimension. If it moves
 * only dimensions of size 1 it goes into the strides, so that a load copies nothing.
 * Fails with ACHAR_E_CORRUPT, ACHAR_E_LIMIT or ACHAR_E_MEMORY. */
achar_status achar_entry_make_dense(achar_entry *entry, achar_arena *arena, bool fortran,
                                    const uint8_t *order, achar_error *err);

static inline bool achar_entry_is_absent(const achar_entry *entry)
{
    return entry->member == ACHAR_NONE;
}

static inline bool achar_member_is_checked(const achar_member *member)
{
    return member->has_crc || (member->assembled && !member->lacks_checks);
}

static inline uint64_t achar_member_data_size(const achar_member *member)
{
    return member->size - member->data_offset;
}

/* How many block CRCs our archives hold for a member of `size` bytes. */
static inline uint64_t achar_block_crc_count(uint64_t size)
{
    return size > ACHAR_CRC_BLOCK ? (size - 1) / ACHAR_CRC_BLOCK + 1 : 0;
}

#endif
