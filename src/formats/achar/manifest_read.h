/* Reads the manifest of an achar archive, and matches it with the ZIP directory. */
#ifndef ACHAR_FORMATS_ACHAR_MANIFEST_READ_H
#define ACHAR_FORMATS_ACHAR_MANIFEST_READ_H

#include "syntax/json/read.h"
#include "tensor/table.h"

/* Members are indexes into the table, or ACHAR_NONE. Arrays live in its arena. */
typedef struct achar_manifest {
    size_t pickle, modules, checksums, table;
    achar_named_member *attachments;
    size_t attachment_count;
    achar_text metadata; /* a part of the manifest's text; `data` is NULL if there is none */
    achar_text packs;    /* likewise */
} achar_manifest;

/* Adds the entries to `table`, whose members `member_names` maps, and gives each member of a tensor
 * or a span its `array` and `data_offset`. A member that the directory lacks is an error, unless
 * `lenient`: its tensors are then absent. */
achar_status achar_manifest_read(achar_manifest *manifest, achar_text text, achar_table *table,
                                 const achar_map *member_names, bool lenient, achar_error *err);

/* Sets an entry's `member` to one that holds the data at `place`, or leaves the entry absent. */
typedef achar_status (*achar_pack_finder)(void *context, achar_entry *entry, achar_pack_place place,
                                          achar_error *err);

/* Adds the entries of an incremental checkpoint, given the text of its member `table`. */
achar_status achar_manifest_read_table(achar_text text, achar_table *table, achar_pack_finder find,
                                       void *context, achar_error *err);

/* Records that a member is an NPY header followed by a uint8 array of `size` bytes. */
achar_status achar_member_expect_bytes(achar_member *member, uint64_t size, achar_arena *arena,
                                       achar_error *err);

#endif
