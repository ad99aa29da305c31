/* The formats that achar only recognizes. A delegate reads them: the Python extension sets one that
 * uses each format's own library. */
#ifndef ACHAR_FORMATS_DELEGATED_DELEGATE_H
#define ACHAR_FORMATS_DELEGATED_DELEGATE_H

#include "read/reader.h"

/* Does the work of `read_index` for `reader->format`. `what` describes the file, as in "a GGUF
 * model". A program sets it before it opens any file. The default refuses the file. */
extern achar_status (*achar_delegate)(achar_reader *reader, const char *what, achar_error *err);

/* Refuses the file, and says that `command` reads it. */
achar_status achar_refer_to_python(const char *what, const char *command, achar_error *err);

/* Whether a ZIP's first member is one of a Keras model's. */
bool achar_starts_as_keras(const achar_reader *reader);

#endif
