/* Opening what is left of a cut-off or damaged file. */
#ifndef ACHAR_OPS_REPAIR_REPAIR_H
#define ACHAR_OPS_REPAIR_REPAIR_H

#include "read/reader.h"

/* Gives a reader all of whose members have passed their checksums, if the format has any. A tensor
 * that is known but lost is an absent entry, and the reader's `losses` list everything that is
 * missing. Fails with ACHAR_E_CORRUPT if nothing tells any longer what the bytes are.
 * `input` is borrowed until the reader is closed. `*reader` is NULL after a failure. */
achar_status achar_reader_salvage(achar_reader **reader, const achar_input *input,
                                  achar_progress *progress, achar_error *err);

#endif
