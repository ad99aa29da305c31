/* Formats one element of a tensor as text. */
#ifndef ACHAR_CLI_ELEMENTS_H
#define ACHAR_CLI_ELEMENTS_H

#include "base/buffer.h"
#include "tensor/numbers.h"

/* JSON gets every digit; plain text gets 7 significant digits. */
void cli_put_real(achar_buffer *out, double number, bool json);

void cli_put_integer(achar_buffer *out, achar_integer integer);

/* Appends a number, a bool, a complex pair, a string, or else the bytes in hexadecimal. Numbers are
 * little-endian. */
void cli_put_element(achar_buffer *out, const achar_dtype *dtype, const unsigned char *element,
                     bool json);

#endif
