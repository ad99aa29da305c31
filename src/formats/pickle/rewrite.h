/* Gives a scanned pickle the form of a torch file's, so that a load reads its tensors from the
 * table: each becomes a persistent id, and the calls that made it are left out. */
#ifndef ACHAR_FORMATS_PICKLE_REWRITE_H
#define ACHAR_FORMATS_PICKLE_REWRITE_H

#include "formats/pickle/scan.h"
#include "read/torch/file.h"

/* Adds the members and the nameless entries, and sets `reader->pickle`. The scan's pickle is the
 * file's, and is left ready for achar_torch_list_tensors. */
achar_status achar_rewrite_scanned(achar_reader *reader, achar_torch_file *file,
                                   const achar_scan *scan, achar_error *err);

#endif
