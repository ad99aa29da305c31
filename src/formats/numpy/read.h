/* Reading NumPy's .npz and .npy files. */
#ifndef ACHAR_FORMATS_NUMPY_READ_H
#define ACHAR_FORMATS_NUMPY_READ_H

#include "read/format.h"

bool achar_npz_probe(const achar_reader *reader);
achar_status achar_npz_read_index(achar_reader *reader, achar_error *err);

bool achar_npy_probe(const achar_reader *reader);
achar_status achar_npy_read_index(achar_reader *reader, achar_error *err);

#endif
