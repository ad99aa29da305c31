/* Writes tensors as numpy.savez does: an .npz with a member under each name, and no other. */
#ifndef ACHAR_FORMATS_NUMPY_WRITE_H
#define ACHAR_FORMATS_NUMPY_WRITE_H

#include "write/export_job.h"

extern const achar_target achar_npz_target;

/* Each name that the target is given has to pass this, so that NumPy finds it again. */
bool achar_npz_can_name(const char *key);

#endif
