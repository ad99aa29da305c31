/* The Plan type, an archive that is ready to be written, and the Pages that hold its snapshot. */
#ifndef ACHAR_EXT_ARCHIVE_PLAN_TYPE_H
#define ACHAR_EXT_ARCHIVE_PLAN_TYPE_H

#include "module.h"

extern PyType_Spec plan_spec;
extern PyType_Spec pages_spec;

#endif
