/* Assertions for the C unit tests. A failed check ends the program and names its line. */
#ifndef ACHAR_TESTS_CHECK_H
#define ACHAR_TESTS_CHECK_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline void check_at(int holds, const char *file, int line, const char *claim,
                            const char *detail)
{
    if (holds)
        return;
    (void)fprintf(stderr, "%s:%d: failed: %s %s\n", file, line, claim, detail);
    exit(EXIT_FAILURE);
}

#define CHECK(claim) check_at(!!(claim), __FILE__, __LINE__, #claim, "")

/* `call` returns an achar_status and fills the achar_error `err`. */
#define CHECK_OK(call, err) check_at((call) == ACHAR_OK, __FILE__, __LINE__, #call, (err).message)

#define CHECK_CONTAINS(text, part)                                                                 \
    check_at(strstr(text, part) != NULL, __FILE__, __LINE__, "no " #part " in", text)

#endif
