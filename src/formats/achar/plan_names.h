/* Turns tensors' paths into names that are safe in a ZIP and that numpy.load tells apart. */
#ifndef ACHAR_FORMATS_ACHAR_PLAN_NAMES_H
#define ACHAR_FORMATS_ACHAR_PLAN_NAMES_H

#include "formats/achar/writer.h"

/* Sets the name and aliases of each entry. Entry i describes tensor i of `contents`. */
achar_status achar_plan_names(achar_table *table, const achar_contents *contents, achar_error *err);

#endif
