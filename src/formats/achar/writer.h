/* Writes achar archives: describe the contents, make a plan of them, and write the plan. The
 * progress callback and a sink are called only on the caller's thread. */
#ifndef ACHAR_FORMATS_ACHAR_WRITER_H
#define ACHAR_FORMATS_ACHAR_WRITER_H

#include "base/memory.h"
#include "write/export_job.h"

typedef struct achar_attachment {
    const char *name; /* letters, digits, '_', '-' and '.' */
    achar_bytes bytes;
} achar_attachment;

/* Unused fields are left zero. */
typedef struct achar_contents {
    const achar_tensor *tensors; /* tensor i becomes entry i, so its persistent id is i */
    size_t tensor_count;

    achar_bytes pickle;  /* no member if `data` is NULL */
    achar_bytes modules; /* likewise */
    const achar_attachment *attachments;
    size_t attachment_count;

    /* A valid JSON object, such as {"metadata":{},"rank":0}, whose keys join the manifest's. They
     * must not be among those that docs/internals/format.md lists as structural. */
    achar_bytes extra_json;
    bool extra_is_manifest; /* it is another archive's, and its structural keys are left out */
} achar_contents;

typedef struct achar_plan achar_plan;

/* Chooses names and members, and reads no tensor data. The plan borrows the tensors' data, sources
 * and dtypes, the two pickles and the attachments' bytes, and copies the rest. One thread uses it
 * at a time. Fails with ACHAR_E_ARGUMENT, ACHAR_E_LIMIT or ACHAR_E_MEMORY. */
achar_status achar_plan_new(achar_plan **plan, const achar_contents *contents, achar_error *err);

/* Accepts NULL. */
void achar_plan_free(achar_plan *plan);

/* The final names and the members. Offsets and CRCs are those of the latest write. */
const achar_table *achar_plan_table(const achar_plan *plan);

/* Copies the tensors' data into `pages`, which grow as needed and may be reused by a later plan.
 * The plan then borrows `pages` in place of that data and its sources. */
achar_status achar_plan_snapshot(achar_plan *plan, achar_pages *pages, achar_progress *progress,
                                 achar_error *err);

/* Leaves the tensors' members out of the archive, which then names `packs` for their data. `places`
 * has an item for each of those members. The plan can only be written or freed afterwards. */
achar_status achar_plan_refer(achar_plan *plan, const char *const *packs, size_t pack_count,
                              const achar_pack_place *places, achar_error *err);

/* Replaces `path` as io/output.h describes. If another thread changes a tensor meanwhile, the
 * file may hold a mix of old and new values, but its checksums are right. */
achar_status achar_plan_write_path(achar_plan *plan, const char *path,
                                   const achar_write_options *options, achar_error *err);

/* Writes from start to end, with data descriptors unless the sink can patch. */
achar_status achar_plan_write_sink(achar_plan *plan, const achar_sink *sink,
                                   const achar_write_options *options, achar_error *err);

extern const achar_target achar_own_target;

#endif
