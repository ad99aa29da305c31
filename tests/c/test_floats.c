/* The float codec gives back every byte, and refuses a member that breaks its rules. */
#include "base/cursor.h"
#include "support.h"
#include "syntax/floats/decode.h"
#include "syntax/floats/layout.h"

static achar_error err;

static void check_every_range(achar_planes planes)
{
    const unsigned char *block = noise(planes.size);
    unsigned char *back = lasting(planes.size + 1);
    for (size_t i = 0; i < achar_planes_part_count(&planes); i++)
        planes.parts[i] = lasting(achar_planes_part_size(&planes, i));
    achar_planes_split(&planes, block);
    size_t step = planes.size / 40 + 1;
    for (size_t begin = 0; begin < planes.size; begin += step)
        for (size_t cut = 0; cut < planes.size - begin; cut += 3 * step) {
            size_t size = planes.size - begin - cut;
            back[size] = 0x5A;
            achar_planes_join(&planes, begin, back, size);
            CHECK(memcmp(back, block + begin, size) == 0 && back[size] == 0x5A);
        }
}

static void test_any_range_of_any_filter(void)
{
    static const size_t counts[] = {1, 2, 7, 18, 2050};
    for (uint8_t width = 1; width <= ACHAR_MAX_PLANES; width *= 2)
        for (int filter = 0; filter <= ACHAR_FILTER_NIBBLES; filter++)
            for (size_t i = 0; i < ACHAR_COUNT(counts); i++) {
                bool has_nibbles = filter == ACHAR_FILTER_NIBBLES;
                achar_planes planes = {.size = counts[i] * width,
                                       .width = width,
                                       .filter = (uint8_t)filter,
                                       .base = has_nibbles ? 113 : 0};
                bool is_valid = !(filter && width == 1) && !(has_nibbles && counts[i] % 2);
                CHECK(achar_planes_are_valid(&planes) == is_valid);
                if (is_valid)
                    check_every_range(planes);
            }
}

static achar_status decode(const void *stored, size_t stored_size, size_t size, uint64_t position,
                           unsigned char first[4])
{
    achar_member member = {.name = "w.npy", .stored_size = stored_size, .size = size};
    achar_input input = achar_input_over(stored, stored_size);
    achar_floats_decoder decoder = {0};
    achar_floats_start(&decoder, &input, &member, 0);
    achar_status status = achar_floats_read(&decoder, position, first, 4, &err);
    achar_floats_decoder_free(&decoder);
    return status;
}

#define BYTES(literal) literal, sizeof(literal) - 1

/* A frame of 32 bytes of 'x', as one run. */
#define FRAME "\x28\xB5\x2F\xFD\x20\x20\x03\x01\0x"

static void test_blocks_written_out(void)
{
    unsigned char first[4];
    /* 1.0 and -0.5 in bfloat16, with a base of 120. */
    CHECK_OK(decode(BYTES("\2\2\x78\2\0\0\0\1\0\0\0\1\0\0\0\0\1\x67\0"), 4, 0, first), err);
    CHECK(memcmp(first, "\x80\x3F\0\xBF", 4) == 0);
    CHECK_OK(decode(BYTES("\1\0\0\12\0\0\0" FRAME), 32, 28, first), err);
    CHECK(memcmp(first, "xxxx", 4) == 0);

    static const struct {
        const char *stored;
        size_t stored_size, size;
        const char *fault;
    } refused[] = {
        {BYTES(""), 4, "impossible length"},
        {BYTES("\0\0\0\4\0\0\0abcd"), 4, "filter"},
        {BYTES("\3\0\0"), 6, "filter"},
        {BYTES("\20\0\0"), 16, "filter"},
        {BYTES("\4\0\0"), 6, "filter"},
        {BYTES("\2\3\0"), 4, "filter"},
        {BYTES("\2\1\1"), 4, "filter"},
        {BYTES("\1\0\0\4\0"), 4, "impossible length"},
        {BYTES("\1\0\0\4\0\0\0abc"), 4, "impossible length"},
        {BYTES("\1\0\0\5\0\0\0abcde"), 4, "impossible length"},
        {BYTES("\1\0\0\377\377\377\377abcd"), 4, "impossible length"},
        {BYTES("\1\0\0\4\0\0\0abcd\0"), 4, "do not end"},
        {BYTES("\1\0\0\0\0\0\0"), 4, "one zstd frame"},
        {BYTES("\1\0\0\24\0\0\0" FRAME FRAME), 64, "one zstd frame"},
        {BYTES("\1\0\0\12\0\0\0" FRAME), 31, "does not hold the 31 bytes"},
        {BYTES("\1\0\0\12\0\0\0" FRAME), 33, "does not hold the 33 bytes"},
        {BYTES("\1\0\0\12\0\0\0" FRAME), 3 * ACHAR_MIB + 1, "index is cut short"},
    };
    for (size_t i = 0; i < ACHAR_COUNT(refused); i++) {
        CHECK(decode(refused[i].stored, refused[i].stored_size, refused[i].size, 0, first) ==
              ACHAR_E_CORRUPT);
        CHECK_CONTAINS(err.message, refused[i].fault);
        CHECK_CONTAINS(err.message, "'w.npy'");
    }
}

static achar_member member_of_weights(const achar_buffer *file)
{
    achar_reader *reader;
    CHECK_OK(achar_reader_open_memory(&reader, file->data, file->size, &err), err);
    size_t entry = achar_reader_find(reader, BYTES("weights"));
    achar_member member = reader->table.members[reader->table.entries[entry].member];
    achar_reader_close(reader);
    CHECK(member.method == ACHAR_FLOATS);
    return member;
}

static void test_an_index_cannot_point_outside_its_member(void)
{
    achar_contents contents = contents_with_weights(2 * ACHAR_MIB / 4);
    achar_buffer file = saved(&contents, TO_PATH_AS_FLOATS);
    achar_member member = member_of_weights(&file);
    unsigned char *stored = file.data + member.offset, first[4];
    uint64_t index = member.stored_size - 2 * ACHAR_FLOATS_START_SIZE;
    uint64_t start = achar_load_le(stored + index, ACHAR_FLOATS_START_SIZE);
    const uint64_t wrong[] = {0, start - 1, start + 1, index, index + 1, INT64_MAX, UINT64_MAX};
    for (size_t i = 0; i < ACHAR_COUNT(wrong); i++) {
        achar_store_le(stored + index, wrong[i], ACHAR_FLOATS_START_SIZE);
        for (uint64_t block = 0; block < 3; block++)
            CHECK(decode(stored, member.stored_size, member.size, block * ACHAR_MIB, first) ==
                  (block < 2 ? ACHAR_E_CORRUPT : ACHAR_OK));
    }
    achar_buffer_free(&file);
}

static void test_zeros_shrink_no_more_than_with_deflate(void)
{
    size_t count = ACHAR_MIB;
    achar_tensor zeros = tensor_at("weights", "float32", lasting(4 * count), SHAPE(count), NULL);
    achar_contents contents = {.tensors = &zeros, .tensor_count = 1};
    achar_buffer file = saved(&contents, TO_PATH_AS_FLOATS);
    check_file("saved.npz", &contents);
    achar_member member = member_of_weights(&file);
    CHECK(member.stored_size >= member.size / 1024 && member.stored_size < member.size / 900);

    unsigned char first[4];
    file.data[member.offset + 1023] = 1;
    CHECK(decode(file.data + member.offset, member.stored_size, member.size, 0, first) ==
          ACHAR_E_CORRUPT);

    achar_reader *reader;
    size_t size_in_directory =
        file.size - 22 - 46 - strlen("__achar__/checksums.npy") - 46 - strlen("weights.npy") + 24;
    CHECK(achar_load_le(file.data + size_in_directory, 4) == member.size);
    achar_store_le(file.data + size_in_directory, 2 * member.size, 4);
    CHECK(achar_reader_open_memory(&reader, file.data, file.size, &err) == ACHAR_E_CORRUPT);
    CHECK_CONTAINS(err.message, "are stored");
    achar_buffer_free(&file);
}

static void test_a_flip_in_each_byte_of_a_coded_member(void)
{
    achar_contents contents = contents_with_weights(500);
    achar_buffer file = saved(&contents, TO_PATH_AS_FLOATS);
    achar_member member = member_of_weights(&file);
    for (size_t bit = member.offset * 8; bit < member.end * 8; bit += 7) {
        achar_reader *reader;
        file.data[bit / 8] ^= 1 << bit % 8;
        CHECK_OK(achar_reader_open_memory(&reader, file.data, file.size, &err), err);
        size_t last = contents.tensor_count - 1;
        achar_status status =
            check_tensor(reader, &reader->table.entries[last], &contents.tensors[last], &err);
        CHECK(status == ACHAR_OK || status == ACHAR_E_CORRUPT);
        achar_reader_close(reader);
        file.data[bit / 8] ^= 1 << bit % 8;
    }
    achar_buffer_free(&file);
}

int main(void)
{
    enter_scratch_folder();
    test_any_range_of_any_filter();
    test_blocks_written_out();
    test_an_index_cannot_point_outside_its_member();
    test_zeros_shrink_no_more_than_with_deflate();
    test_a_flip_in_each_byte_of_a_coded_member();
    return 0;
}
