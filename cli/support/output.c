#include "support/output.h"

#include <sys/stat.h>

#include "formats/torch/read.h"

bool cli_is_same_file(const char *a, const char *b)
{
    struct stat left, right;
    return stat(a, &left) == 0 && stat(b, &right) == 0 && left.st_dev == right.st_dev &&
           left.st_ino == right.st_ino;
}

bool cli_own_target(const achar_reader *reader, achar_target *target)
{
    if (achar_torch_file_of(reader))
        *target = ACHAR_TARGET_TORCH;
    else if (strcmp(reader->format, "safetensors") == 0)
        *target = ACHAR_TARGET_SAFETENSORS;
    else if (strcmp(reader->format, "achar") == 0)
        *target = ACHAR_TARGET_ARCHIVE;
    else
        return false;
    return true;
}
