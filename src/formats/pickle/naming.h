/* Prepares a rewritten pickle's values for the listing, once they are no longer to be loaded. */
#ifndef ACHAR_FORMATS_PICKLE_NAMING_H
#define ACHAR_FORMATS_PICKLE_NAMING_H

#include "read/torch/file.h"
#include "syntax/pickle/read.h"

/* Changes the calls that would put their arguments' positions in a tensor's name into what they
 * stand for, and sets the file's `rest`. Returns false when memory runs out. */
bool achar_prepare_naming(achar_torch_file *file, const achar_trace *trace, const uint8_t *fates);

#endif
