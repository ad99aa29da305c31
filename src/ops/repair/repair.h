/* Opens what is left of a truncated or damaged file. */
#ifndef ACHAR_OPS_REPAIR_REPAIR_H
#define ACHAR_OPS_REPAIR_REPAIR_H

#include "read/reader.h"

/* Gives a reader whose members have all passed their checksums, if the format has any. A lost
 * tensor whose name is known is an absent entry, and the reader's `losses` list everything that is
 * missing. Fails with ACHAR_E_CORRUPT if no description of the data survives. `input` is borrowed
 * until the reader is closed. An incremental checkpoint's packs are salvaged too, if they are
 * beside `path`, which may be NULL. `*reader` is NULL after a failure. */
achar_status achar_reader_salvage(achar_reader **reader, const achar_input *input, const char *path,
                                  achar_progress *progress, achar_error *err);

/* Adds to the reader's `losses` the object and the metadata, if the output does not keep them. */
achar_status achar_note_unwritten(achar_reader *reader, bool kept_object, bool kept_metadata,
                                  achar_error *err);

#endif
