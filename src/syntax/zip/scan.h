/* Finds the members of a damaged ZIP without its directory. */
#ifndef ACHAR_SYNTAX_ZIP_SCAN_H
#define ACHAR_SYNTAX_ZIP_SCAN_H

#include "io/parallel.h"
#include "syntax/zip/read.h"

/* Appends to `table`, in order, each member that has a local header, with its `offset` and `end`.
 * The `end` is 0 if the member is cut off or its extent cannot be told. Checks no CRC, and leaves
 * out a ZIP that lies in a damaged member's data.
 * The directory's `offset` is where the members end, or ACHAR_NO_OFFSET if the last ones may be
 * missing. */
achar_status achar_zip_scan(const achar_input *input, achar_table *table,
                            achar_zip_directory *directory, achar_progress *progress,
                            achar_error *err);

#endif
