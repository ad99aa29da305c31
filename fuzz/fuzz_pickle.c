/* A pickle: read as inert values, written again, and listed as the data.pkl of a torch file. */
#include <stdlib.h>

#include "base/checked.h"
#include "fuzz.h"
#include "syntax/pickle/write.h"

static void rewrite(const achar_pickle *pickle)
{
    achar_buffer written = {0};
    achar_pickle again = {0};
    achar_error err;
    if (achar_pickle_write(pickle, pickle->root, &written, &err) == ACHAR_OK &&
        achar_pickle_read(&again, written.data, written.size, &err) != ACHAR_OK)
        abort();
    achar_pickle_free(&again);
    achar_buffer_free(&written);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    achar_pickle pickle;
    achar_error err;
    if (achar_pickle_read(&pickle, data, size, &err) != ACHAR_OK)
        return 0;
    rewrite(&pickle);
    achar_pickle_free(&pickle);

    static const unsigned char storage[96] = {1};
    achar_member members[] = {
        {.name = "a/data.pkl", .bytes = data, .size = size},
        {.name = "a/data/0", .bytes = storage, .size = sizeof storage},
        {.name = "a/data/1", .bytes = storage, .size = sizeof storage},
        {.name = "a/data/2", .bytes = storage, .size = sizeof storage},
        {.name = "a/data/3", .bytes = storage, .size = sizeof storage},
    };
    exercise_zip(members, ACHAR_COUNT(members));
    return 0;
}
