/* Gathers a distributed checkpoint's scalars, such as the epoch, for a merged file. */
#ifndef ACHAR_OPS_CONVERT_SCALARS_H
#define ACHAR_OPS_CONVERT_SCALARS_H

#include "ops/selection.h"

/* Sets `*scalars` to a JSON object in the arena. It has every number, boolean and null, and the
 * strings that `strings` takes. That may be NULL for none, since a string can be a secret. */
achar_status achar_gather_scalars(const achar_reader *reader, const achar_selection *strings,
                                  achar_arena *arena, achar_text *scalars, achar_error *err);

/* For a file that has scalars beside its tensors, selects and renames them as it does those. Leaves
 * in `*scalars` the ones that are taken and whose new names are free, and sets `*renamed`. */
achar_status achar_place_scalars(const achar_selection *selection, const achar_renaming *renaming,
                                 const achar_bytes *tensor_names, size_t tensor_count,
                                 achar_arena *arena, achar_text *scalars, achar_text *renamed,
                                 achar_error *err);

#endif
