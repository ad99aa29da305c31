#include "achar.h"

const char *achar_version(void)
{
    return ACHAR_VERSION;
}
