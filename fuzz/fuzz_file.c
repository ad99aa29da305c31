/* Whole files: ZIP, deflate, NPY and its descr, safetensors, legacy torch files, and repair. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    exercise_file(data, size);
    return 0;
}
