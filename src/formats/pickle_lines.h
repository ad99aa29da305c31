/* The values that protocols 0 and 1 spell as a line of text. */
#ifndef ACHAR_FORMATS_PICKLE_LINES_H
#define ACHAR_FORMATS_PICKLE_LINES_H

#include "formats/pickle_opcodes.h"
#include "formats/pickle_values.h"

/* Gives `value` the kind and contents of an INT, LONG, FLOAT, STRING or UNICODE opcode. Returns
 * ACHAR_E_CORRUPT or ACHAR_E_MEMORY on failure. */
achar_status achar_pickle_parse_line(const achar_op *op, achar_arena *arena, achar_value *value);

#endif
