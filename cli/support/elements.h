/* One element of a tensor, as text. */
#ifndef ACHAR_CLI_ELEMENTS_H
#define ACHAR_CLI_ELEMENTS_H

#include "base/buffer.h"
#include "tensor/numbers.h"

/* JSON gets every digit, and people get enough to tell float32 values apart. */
void cli_put_real(achar_buffer *out, double number, bool json);

void cli_put_integer(achar_buffer *out, achar_integer integer);

/* A number, a truth value, a pair for a complex number, a string, or else hexadecimal bytes.
 * Numbers are little-endian. */
void cli_put_element(achar_buffer *out, const achar_dtype *dtype, const unsigned char *element,
                     bool json);

#endif
