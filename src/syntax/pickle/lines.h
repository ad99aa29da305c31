/* Parses the values that protocols 0 and 1 write as a line of text. */
#ifndef ACHAR_SYNTAX_PICKLE_LINES_H
#define ACHAR_SYNTAX_PICKLE_LINES_H

#include "syntax/pickle/opcodes.h"
#include "syntax/pickle/values.h"

/* Gives `value` the kind and contents of an INT, LONG, FLOAT, STRING or UNICODE opcode. Returns
 * ACHAR_E_CORRUPT or ACHAR_E_MEMORY on failure. */
achar_status achar_pickle_parse_line(const achar_op *op, achar_arena *arena, achar_value *value);

#endif
