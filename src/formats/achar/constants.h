/* The fixed names and numbers of our archives; docs/internals/format.md explains them. */
#ifndef ACHAR_FORMATS_ACHAR_CONSTANTS_H
#define ACHAR_FORMATS_ACHAR_CONSTANTS_H

#include "syntax/npz.h"

#define ACHAR_FORMAT_VERSION 1
#define ACHAR_MAX_NAME 1024

#define ACHAR_OWN_PREFIX "__achar__/"
#define ACHAR_MANIFEST_MEMBER ACHAR_OWN_PREFIX "manifest.npy"
#define ACHAR_PICKLE_MEMBER ACHAR_OWN_PREFIX "pickle.npy"
#define ACHAR_MODULES_MEMBER ACHAR_OWN_PREFIX "modules.npy"
#define ACHAR_CHECKSUMS_MEMBER ACHAR_OWN_PREFIX "checksums.npy"
#define ACHAR_TABLE_MEMBER ACHAR_OWN_PREFIX "tensors.npy"
#define ACHAR_ATTACHMENT_PREFIX ACHAR_OWN_PREFIX "attachments/"
#define ACHAR_SPAN_PREFIX ACHAR_OWN_PREFIX "spans/"

/* The features that a manifest's `requires` may list. */
#define ACHAR_FEATURE_FLOATS "floats"
#define ACHAR_FEATURE_PACKS "packs"

#define ACHAR_PACK_FOLDER "shared-data"

#endif
