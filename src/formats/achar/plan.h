/* The internals of a plan, which the files of the archive writer share. */
#ifndef ACHAR_FORMATS_ACHAR_PLAN_H
#define ACHAR_FORMATS_ACHAR_PLAN_H

#include "base/buffer.h"
#include "formats/achar/manifest_write.h"
#include "formats/achar/writer.h"

/* Where a member's bytes come from: an NPY header, `lead` zeros, and the values of a view. */
typedef struct achar_payload {
    const unsigned char *header;
    uint64_t lead;
    achar_view view;
    const achar_source *source;
    uint64_t address;
    bool plain;                 /* the values can be copied straight from `address` */
    const achar_dtype *numbers; /* the values' type; for a span, that of a tensor in it */
    size_t first_block;         /* in the plan's `block_crcs`, where even a small member has one */
} achar_payload;

struct achar_plan {
    achar_table table;       /* the last member is the checksums, which has no payload */
    achar_payload *payloads; /* one for each of the other members */
    size_t payload_count, payload_capacity;
    size_t first_tensor; /* the first member that holds tensor data */
    uint64_t size;       /* the total size of the members that have a payload */
    uint32_t *block_crcs;
    size_t block_count;
    achar_placement *placements; /* one for each entry */
    achar_buffer manifest;
    achar_buffer entries; /* the text of the member that lists them, once the data is in packs */
    bool has_snapshot;
};

/* Sets the name and aliases of each entry. Entry i describes tensor i of `contents`. */
achar_status achar_plan_names(achar_table *table, const achar_contents *contents, achar_error *err);

/* Adds the float codec to the manifest's `requires`. Fails with ACHAR_E_IO without zstd. */
achar_status achar_plan_require_floats(achar_plan *plan, achar_error *err);

/* Writes bytes [begin, begin + size) of a member to `dst`, and continues `*crc` over them. */
achar_status achar_plan_render(const achar_plan *plan, size_t member, uint64_t begin,
                               unsigned char *dst, size_t size, uint32_t *crc, achar_error *err);

/* Sets a member's CRC from those of its blocks. */
void achar_plan_sum_blocks(achar_plan *plan, size_t member);

/* Appends the checksums member and the ZIP directory, which start at `offset` in the file. */
void achar_plan_put_ending(achar_plan *plan, achar_buffer *out, uint64_t offset, uint16_t flags);

/* Stores every member in a seekable output, with threads on disjoint ranges of it. */
achar_status achar_write_parallel(achar_plan *plan, achar_output *output, achar_progress *progress,
                                  achar_error *err);

/* Threads prepare blocks, and the caller's thread hands them to the sink in order. */
achar_status achar_write_ordered(achar_plan *plan, const achar_sink *sink, uint16_t method,
                                 achar_progress *progress, achar_error *err);

#endif
