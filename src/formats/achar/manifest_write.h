/* Appends the manifest's JSON to a buffer. */
#ifndef ACHAR_FORMATS_ACHAR_MANIFEST_WRITE_H
#define ACHAR_FORMATS_ACHAR_MANIFEST_WRITE_H

#include "base/buffer.h"
#include "syntax/json/read.h"
#include "tensor/table.h"

/* How an entry is laid out in its member. */
typedef struct achar_placement {
    bool dense; /* otherwise it is a view, with an offset and strides */
    bool fortran;
    const uint8_t *order;           /* or NULL */
    const achar_pack_place *packed; /* or NULL, if the member is in the archive itself */
} achar_placement;

typedef struct achar_manifest_draft {
    const achar_table *table;          /* achar's own members are recognized by name */
    const achar_placement *placements; /* one for each entry */
    achar_text extra;                  /* an object whose keys join the manifest's; may be empty */
    bool extra_is_manifest;            /* its structural keys are then skipped, not refused */
    const char *const *packs;          /* the files that hold the data, if the archive does not */
    size_t pack_count;
} achar_manifest_draft;

/* Fails with ACHAR_E_ARGUMENT if `extra` is not strict JSON or has a structural key. */
achar_status achar_manifest_put(achar_buffer *out, const achar_manifest_draft *draft,
                                achar_error *err);

/* Puts a feature first in the `requires` of a text from achar_manifest_put, unless it is there. */
void achar_manifest_require(achar_buffer *text, const char *feature);

/* Appends the array of entries alone. */
void achar_manifest_put_table(achar_buffer *out, const achar_table *table,
                              const achar_placement *placements);

#endif
