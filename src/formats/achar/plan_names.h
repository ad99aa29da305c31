/* Turning the paths of tensors into names that are safe in a ZIP and unique to NumPy. */
#ifndef ACHAR_FORMATS_ACHAR_PLAN_NAMES_H
#define ACHAR_FORMATS_ACHAR_PLAN_NAMES_H

#include "formats/achar/writer.h"

/* Sets the name and aliases of the table's entries, which are one for each tensor. */
achar_status achar_plan_names(achar_table *table, const achar_contents *contents, achar_error *err);

#endif
