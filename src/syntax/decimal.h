/* Converts between doubles and text with a decimal point, whatever locale the program has set. */
#ifndef ACHAR_SYNTAX_DECIMAL_H
#define ACHAR_SYNTAX_DECIMAL_H

#define ACHAR_DECIMAL_SIZE 32

/* Does what strtod does in the "C" locale. */
double achar_parse_double(const char *text, char **end);

/* Writes a finite number as "%g" does, with as many digits as it takes to read it back. */
void achar_format_double(char text[ACHAR_DECIMAL_SIZE], double number);

#endif
