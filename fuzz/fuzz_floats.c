/* The float codec. The input is decoded as a member, whose size is in its first three bytes. It is
 * also coded as a block of numbers, and has to come back. */
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/cursor.h"
#include "fuzz.h"
#include "syntax/floats/decode.h"
#include "syntax/floats/encode.h"

/* Returns the member's bytes, or NULL. Aborts if a range of them reads differently alone. */
static unsigned char *decode(const uint8_t *stored, size_t stored_size, size_t size)
{
    achar_member member = {.name = "a", .stored_size = stored_size, .size = size};
    achar_input input = achar_input_over(stored, stored_size);
    achar_floats_decoder decoder = {0};
    achar_error err;
    unsigned char *whole = malloc(size), range[100];
    achar_floats_start(&decoder, &input, &member, 0);
    bool is_whole = achar_floats_read(&decoder, 0, whole, size, &err) == ACHAR_OK;
    for (size_t thirds = 3; size && thirds-- > 0;) {
        size_t begin = size * thirds / 3, length = achar_min(sizeof range, size - begin);
        achar_status status = achar_floats_read(&decoder, begin, range, length, &err);
        if (is_whole && (status != ACHAR_OK || memcmp(range, whole + begin, length) != 0))
            abort();
    }
    achar_floats_decoder_free(&decoder);
    if (is_whole)
        return whole;
    free(whole);
    return NULL;
}

static void round_trip(const uint8_t *block, size_t size, const achar_dtype *dtype)
{
    achar_floats_encoder encoder = {0};
    unsigned char *coded = malloc(size + ACHAR_FLOATS_LONGEST_HEADER), *back = NULL;
    size_t coded_size;
    if (achar_floats_encode(&encoder, coded, &coded_size, block, size, dtype, NULL) != ACHAR_OK ||
        !(back = decode(coded, coded_size, size)) || memcmp(back, block, size) != 0)
        abort();
    achar_floats_encoder_free(&encoder);
    free(coded);
    free(back);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 3 || size > ACHAR_CRC_BLOCK)
        return 0;
    /* The ZIP reader would refuse a larger size, and allocating it slows the fuzzer. */
    free(decode(data + 3, size - 3,
                achar_min(achar_load_le(data, 3), 2 * ACHAR_FLOATS_MOST_RATIO * size)));
    round_trip(data, size, achar_dtype_of((achar_type)(data[0] % ACHAR_NAMED_TYPES)));
    return 0;
}
