/* Tells the ZIP members that belong to a checkpoint from those that someone added. */
#ifndef ACHAR_OPS_FOREIGN_MEMBERS_H
#define ACHAR_OPS_FOREIGN_MEMBERS_H

#include "read/reader.h"

/* Whether the name, which may be NULL, is reserved for an achar archive's own records. */
bool achar_is_own_member(const char *member);

/* Whether a member of an archive or a torch file is one that its format does not define. */
bool achar_is_foreign_member(const achar_reader *reader, const char *member);

/* Returns the name of the first such member, or NULL. Accepts a reader of any format. */
const char *achar_first_foreign_member(const achar_reader *reader);

#endif
