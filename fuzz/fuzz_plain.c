/* A plain pickle or a joblib dump, as it is and compressed. */
#include <stdlib.h>
#include <zlib.h>

#include "base/memory.h"
#include "formats/open.h"
#include "fuzz.h"
#include "ops/saved_object.h"

/* What the reader gives to the loader has to be a pickle too. */
static void exercise_plain(const uint8_t *data, size_t size)
{
    achar_reader *reader;
    achar_error err;
    if (achar_reader_open_memory(&reader, data, size, &err) != ACHAR_OK)
        return;
    achar_saved_object object;
    if (achar_saved_object_read(&object, reader, reader->pickle, &err) == ACHAR_E_CORRUPT &&
        strcmp(reader->format->name, "pickle") == 0)
        abort();
    achar_saved_object_free(&object);
    exercise_reader(reader);
    achar_reader_close(reader);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    exercise_plain(data, size);
    /* Inflating is slow under the sanitizers, and takes the same paths for most inputs. */
    if (size % 16)
        return 0;
    uLongf packed_size = compressBound(size);
    unsigned char *packed = achar_alloc(packed_size);
    if (packed && compress2(packed, &packed_size, data, size, Z_BEST_SPEED) == Z_OK)
        exercise_plain(packed, packed_size);
    achar_free(packed);
    return 0;
}
