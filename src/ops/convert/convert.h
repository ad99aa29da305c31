/* Writes an open file in another format, or in its own with changes. Tensors are streamed. */
#ifndef ACHAR_OPS_CONVERT_CONVERT_H
#define ACHAR_OPS_CONVERT_CONVERT_H

#include "ops/export/export.h"
#include "ops/object_info.h"
#include "ops/selection.h"
#include "read/name_list.h"

typedef struct achar_convert_settings {
    achar_export_options output; /* its metadata is added to the file's */
    achar_globs select, exclude;
    bool unwrap;
    const char *strip_prefix;
    bool weights_only;
    bool publishes;      /* the path is a model's folder, which gets just the input's model */
    bool replaces_input; /* makes it an error to drop what the output cannot hold */
    bool skips_absent;   /* when tensors are written alone, an absent one is otherwise an error */
    bool reads_lost;     /* fills the conversion's `lost_object` */
    bool keeps_gaps;     /* copies the bytes of a torch file's storages that no tensor covers */
} achar_convert_settings;

typedef struct achar_new_name {
    const char *from, *to;
} achar_new_name;

/* Names borrow from the reader, and the rest from `arena`. */
typedef struct achar_conversion {
    const char *output; /* the file of the tensors, or its index */
    bool kept_object;   /* rather than writing tensors alone */
    bool kept_metadata;
    achar_text scalars; /* those of a distributed checkpoint that the output has, or no `data` */
    achar_object_info lost_object; /* empty if the object is kept, or cannot be read */
    size_t tensor_count;
    achar_new_name *renamed;
    size_t renamed_count;
    const char **files; /* the names of those that go with a model's weights */
    size_t file_count;
    const char **left_out; /* the tensors that were not written */
    size_t left_out_count;
    const char **overflows; /* the tensors that keep their type because they would overflow */
    size_t overflow_count;
    const char **notes; /* sentences on what the user may not expect */
    size_t note_count;
    const char **removed; /* the stale files that were removed */
    size_t removed_count;
    achar_arena arena;
} achar_conversion;

/* From a torch file to a torch file, and from one of our archives to another, this keeps the whole
 * object unless there are to be shards or weights only. A tensor that is left out, or is absent
 * from a torch file, then loses its key in a plain dict; elsewhere it becomes None in a torch file
 * and absent in an archive. `path` may be the reader's own. The caller frees the conversion,
 * whatever the status. */
achar_status achar_convert_rows(const achar_name_list *name_list, const char *path,
                                const achar_convert_settings *options, achar_conversion *conversion,
                                achar_error *err);

void achar_conversion_free(achar_conversion *conversion);

#endif
