/* A repair gives every tensor that the damage spared, never a wrong one, and lists the rest. */
#include "ops/repair/repair.h"
#include "support.h"
#include "syntax/zip/write.h"

static achar_error err;
static achar_input input;

static achar_reader *salvaged(const unsigned char *bytes, size_t size)
{
    achar_reader *reader;
    input = achar_input_over(bytes, size);
    achar_status status = achar_reader_salvage(&reader, &input, NULL, NULL, &err);
    CHECK(status == ACHAR_OK || status == ACHAR_E_CORRUPT || status == ACHAR_E_FORMAT ||
          status == ACHAR_E_LIMIT);
    return reader;
}

static achar_contents seed_contents(void)
{
    achar_tensor *tensors = lasting(3 * sizeof *tensors);
    for (int i = 0; i < 3; i++)
        tensors[i] = tensor_at((char[]){(char)('a' + i), 0}, "float32",
                               memset(lasting(16), 'A' + i, 16), SHAPE(2, 2), NULL);
    return (achar_contents){.tensors = tensors, .tensor_count = 3};
}

static bool recovers(const achar_reader *reader, const achar_tensor *tensor)
{
    size_t index =
        reader ? achar_reader_find(reader, tensor->names->data, tensor->names->size) : ACHAR_NONE;
    if (index == ACHAR_NONE || achar_entry_is_absent(&reader->table.entries[index])) {
        CHECK(!reader || reader->loss_count);
        return false;
    }
    CHECK_OK(check_tensor(reader, &reader->table.entries[index], tensor, &err), err);
    return true;
}

typedef struct sample {
    achar_buffer file;
    achar_contents contents;
    achar_reader *whole;
} sample;

static sample sample_of(achar_buffer file, achar_contents contents)
{
    sample s = {.file = file, .contents = contents};
    CHECK_OK(achar_reader_open_memory(&s.whole, file.data, file.size, &err), err);
    return s;
}

static const achar_member *member_of(const sample *s, const achar_tensor *tensor)
{
    const achar_table *table = &s->whole->table;
    return &table->members[table
                               ->entries[achar_reader_find(s->whole, tensor->names->data,
                                                           tensor->names->size)]
                               .member];
}

static void check_cuts(const sample *s)
{
    for (size_t size = 0; size <= s->file.size; size++) {
        achar_reader *reader = salvaged(s->file.data, size);
        for (const achar_tensor *t = s->contents.tensors;
             t < s->contents.tensors + s->contents.tensor_count; t++) {
            const achar_member *member = member_of(s, t);
            CHECK(recovers(reader, t) ||
                  size < (member->in_zip ? member->end : member->offset + member->size));
        }
        CHECK(size < s->file.size || !reader->loss_count);
        achar_reader_close(reader);
    }
}

/* The first member describes the others, in all formats but npz. */
static void check_flips(const sample *s)
{
    const achar_member *first = s->whole->table.members;
    size_t start = strcmp(s->whole->format->name, "npz") == 0 ? 0 : first->end;
    for (size_t at = 0; at < s->file.size; at++) {
        s->file.data[at] ^= 1 << at % 8;
        achar_reader *reader = salvaged(s->file.data, s->file.size);
        for (const achar_tensor *t = s->contents.tensors;
             t < s->contents.tensors + s->contents.tensor_count; t++) {
            const achar_member *member = member_of(s, t);
            bool hit = at < start || (at >= member->header_offset && at < member->end);
            bool renamed =
                !start && at >= s->whole->directory.offset && reader && reader->loss_count;
            CHECK(recovers(reader, t) || hit || renamed);
        }
        achar_reader_close(reader);
        s->file.data[at] ^= 1 << at % 8;
    }
}

static void check_sample(sample s)
{
    check_cuts(&s);
    if (s.whole->is_zip)
        check_flips(&s);
    achar_reader_close(s.whole);
    achar_buffer_free(&s.file);
}

static void test_a_blank_start_and_a_cut_end(void)
{
    achar_contents contents = plain_contents(3, 100);
    achar_buffer file = saved(&contents, TO_PATH);
    memset(file.data, 0, position_of(&file, "t0.npy"));
    achar_reader *reader = salvaged(file.data, position_of(&file, "t2.npy") + 100);
    CHECK(!recovers(reader, &contents.tensors[0]) && recovers(reader, &contents.tensors[1]) &&
          !recovers(reader, &contents.tensors[2]));
    achar_reader_close(reader);
    achar_buffer_free(&file);
}

static void test_an_archive_in_a_tensor_is_not_taken_for_the_file(route way)
{
    achar_contents inner = plain_contents(3, 100), outer = plain_contents(3, 100);
    achar_buffer nested = saved(&inner, way);
    ((achar_tensor *)outer.tensors)[0] =
        tensor_at("t0", "uint8", nested.data, SHAPE(nested.size), NULL);
    achar_buffer file = saved(&outer, way);
    file.data[position_of(&file, "t0.npy") - ACHAR_ZIP_LOCAL_SIZE] = 0;
    for (size_t size = 0; size <= file.size; size += 7) {
        achar_reader *reader = salvaged(file.data, size);
        CHECK(recovers(reader, &outer.tensors[1]) + recovers(reader, &outer.tensors[2]) == 2 ||
              size < file.size - 400);
        achar_reader_close(reader);
    }
    achar_buffer_free(&file);
    achar_buffer_free(&nested);
}

static void test_a_damaged_safetensors_header(const char *place)
{
    achar_contents contents = seed_contents();
    achar_buffer file = read_seed("plain.safetensors");
    file.data[position_of(&file, place) + 1] = 0;
    achar_reader *reader = salvaged(file.data, file.size);
    CHECK(recovers(reader, &contents.tensors[0]) && !recovers(reader, &contents.tensors[1]) &&
          recovers(reader, &contents.tensors[2]));
    achar_reader_close(reader);
    achar_buffer_free(&file);
}

static achar_buffer maze;
static uint64_t bytes_read;

static achar_status read_maze(void *context, uint64_t offset, void *dst, size_t size,
                              achar_error *cause)
{
    (void)context, (void)cause;
    memcpy(dst, maze.data + offset, size);
    bytes_read += size;
    return ACHAR_OK;
}

/* Each header promises a descriptor, and sends the search to the end of the file. */
static void test_work_follows_the_size_of_the_file(void)
{
    while (maze.size < ACHAR_MIB / 4)
        achar_zip_put_local_header(
            &maze, &(achar_member){.name = "a", .flags = ACHAR_ZIP_DESCRIPTOR_FLAG});
    achar_input endless = {.size = maze.size, .fd = -1, .callback.read = read_maze};
    achar_reader *reader;
    CHECK(achar_reader_salvage(&reader, &endless, NULL, NULL, &err) == ACHAR_E_CORRUPT);
    CHECK(bytes_read < 100 * maze.size);
    achar_buffer_free(&maze);
}

int main(void)
{
    enter_scratch_folder();
    const char *seeds[] = {"stored.npz", "deflated.npz", "piped.npz",
                           "zip.pt",     "legacy.pt",    "plain.safetensors"};
    for (size_t i = 0; i < ACHAR_COUNT(seeds); i++)
        check_sample(sample_of(read_seed(seeds[i]), seed_contents()));
    achar_contents contents = small_contents();
    check_sample(sample_of(saved(&contents, TO_PATH), contents));
    check_sample(sample_of(saved(&contents, TO_UNSEEKABLE_COMPRESSED), contents));
    /* Zeros code to few bytes, and each byte costs two repairs. */
    achar_tensor zeros[] = {tensor_at("a", "float32", lasting(1024), SHAPE(256), NULL),
                            tensor_at("b", "bfloat16", lasting(1024), SHAPE(512), NULL)};
    contents = (achar_contents){.tensors = zeros, .tensor_count = ACHAR_COUNT(zeros)};
    check_sample(sample_of(saved(&contents, TO_PATH_AS_FLOATS), contents));
    check_sample(sample_of(saved(&contents, TO_UNSEEKABLE_AS_FLOATS), contents));
    test_a_blank_start_and_a_cut_end();
    test_an_archive_in_a_tensor_is_not_taken_for_the_file(TO_PATH);
    test_an_archive_in_a_tensor_is_not_taken_for_the_file(TO_UNSEEKABLE);
    test_a_damaged_safetensors_header("\"b\"");
    test_a_damaged_safetensors_header("[16,32]");
    test_work_follows_the_size_of_the_file();
    return 0;
}
