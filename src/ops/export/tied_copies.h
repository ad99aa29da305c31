/* Finds the copies of a tied weight that a format without ties, or a move between devices, made. */
#ifndef ACHAR_OPS_EXPORT_TIED_COPIES_H
#define ACHAR_OPS_EXPORT_TIED_COPIES_H

#include "ops/export/files.h"

/* Sets `is_copy[i]` for each tensor that transformers will tie to another with the same bytes.
 * `vocabulary` is as from achar_config_tied_vocabulary. */
achar_status achar_find_tied_copies(const achar_export_job *job, uint64_t vocabulary, bool *is_copy,
                                    achar_error *err);

#endif
