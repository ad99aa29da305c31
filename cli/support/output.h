/* What the commands that write a file ask about it. */
#ifndef ACHAR_CLI_OUTPUT_H
#define ACHAR_CLI_OUTPUT_H

#include "ops/export/export.h"
#include "read/reader.h"

bool cli_is_same_file(const char *a, const char *b);

/* The reader's own format; false if achar cannot write that. */
bool cli_own_target(const achar_reader *reader, achar_target *target);

#endif
