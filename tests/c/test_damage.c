/* A damaged archive gives an error or the very same contents. */
#include "support.h"

static achar_error err;

static bool reads_back(const achar_buffer *file, size_t size, const achar_contents *contents)
{
    achar_reader *reader;
    achar_status status = achar_reader_open_memory(&reader, file->data, size, &err);
    if (status == ACHAR_OK)
        status = check_contents(reader, contents, &err);
    if (status == ACHAR_OK)
        CHECK(achar_text_is(reader->metadata, "{\"epoch\":3}"));
    achar_reader_close(reader);
    /* Four bytes tell a ZIP. */
    CHECK(status == ACHAR_OK || status == ACHAR_E_CORRUPT ||
          (status == ACHAR_E_FORMAT && size < 4));
    return status == ACHAR_OK;
}

static void test_every_flip_and_cut(route way)
{
    achar_contents contents = small_contents();
    achar_buffer file = saved(&contents, way);
    for (size_t bit = 0; bit < file.size * 8; bit++) {
        file.data[bit / 8] ^= 1 << bit % 8;
        (void)reads_back(&file, file.size, &contents);
        file.data[bit / 8] ^= 1 << bit % 8;
    }
    for (size_t size = 0; size <= file.size; size++)
        CHECK(reads_back(&file, size, &contents) == (size == file.size));
    achar_buffer_put_byte(&file, 0);
    CHECK(!reads_back(&file, file.size, &contents));
    achar_buffer_free(&file);
}

static void test_a_cut_never_leaves_the_zip_in_a_tensor(void)
{
    achar_buffer inner = read_seed("stored.npz");
    achar_tensor tensor = tensor_at("inner", "uint8", inner.data, SHAPE(inner.size), NULL);
    achar_contents contents = {.tensors = &tensor, .tensor_count = 1};
    achar_buffer file = saved(&contents, TO_PATH);
    for (size_t size = 0; size < file.size; size++)
        CHECK(!reads_back(&file, size, &contents));
    achar_buffer_free(&file);
    achar_buffer_free(&inner);
}

static void test_a_flip_under_a_slice(void)
{
    achar_contents contents = plain_contents(1, 3 * ACHAR_MIB);
    achar_buffer file = saved(&contents, TO_PATH);
    file.data[position_of(&file, "t0.npy") + 3 * ACHAR_MIB / 2] ^= 4;
    achar_reader *reader;
    CHECK_OK(achar_reader_open_memory(&reader, file.data, file.size, &err), err);
    for (uint64_t block = 0; block < 3; block++) {
        unsigned char slice[16];
        achar_status status = achar_read_values(reader, reader->table.entries, block * ACHAR_MIB,
                                                slice, sizeof slice, NULL, &err);
        CHECK(status == (block == 1 ? ACHAR_E_CORRUPT : ACHAR_OK));
    }
    CHECK_CONTAINS(err.message, "tensor 't0'");
    achar_reader_close(reader);
    achar_buffer_free(&file);
}

int main(void)
{
    enter_scratch_folder();
    test_every_flip_and_cut(TO_PATH);
    test_every_flip_and_cut(TO_UNSEEKABLE_COMPRESSED);
    test_a_cut_never_leaves_the_zip_in_a_tensor();
    test_a_flip_under_a_slice();
    return 0;
}
