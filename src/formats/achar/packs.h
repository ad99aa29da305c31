/* Reads the tensors of an incremental checkpoint, whose data is in packs: archives that are named
 * by their contents, and that the checkpoints of a folder share. */
#ifndef ACHAR_FORMATS_ACHAR_PACKS_H
#define ACHAR_FORMATS_ACHAR_PACKS_H

#include "formats/achar/manifest_read.h"
#include "read/reader.h"

/* Opens the manifest's packs as the reader's shards, and adds the entries of its table. The members
 * that they use follow the archive's own. */
achar_status achar_packs_read(achar_reader *reader, const achar_manifest *manifest,
                              achar_error *err);

#endif
