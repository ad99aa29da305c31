/* Whole files: ZIP, deflate, NPY and its descr, safetensors, legacy torch files, and repair. */
#include "base/budget.h"
#include "fuzz.h"
#include "ops/repair/repair.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    exercise_file(data, size);

    achar_input input = achar_input_over(data, size);
    achar_reader *reader;
    achar_error err;
    achar_budget_begin();
    achar_budget_add_file(-1, size);
    achar_status status = achar_reader_salvage(&reader, &input, NULL, NULL, &err);
    if (achar_budget_end(status, &err) == ACHAR_OK)
        exercise_reader(reader);
    achar_reader_close(reader);
    return 0;
}
