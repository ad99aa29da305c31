#include "syntax/decimal.h"

#include <locale.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static locale_t neutral;

static void make_neutral(void)
{
    neutral = newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

/* Returns the locale to restore. Other threads keep theirs. */
static locale_t use_neutral(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, make_neutral);
    return uselocale(neutral);
}

double achar_parse_double(const char *text, char **end)
{
    locale_t previous = use_neutral();
    double number = strtod(text, end);
    (void)uselocale(previous);
    return number;
}

void achar_format_double(char text[ACHAR_DECIMAL_SIZE], double number)
{
    locale_t previous = use_neutral();
    for (int precision = 15; precision <= 17; precision++) {
        (void)snprintf(text, ACHAR_DECIMAL_SIZE, "%.*g", precision, number);
        if (strtod(text, NULL) == number)
            break;
    }
    (void)uselocale(previous);
}
