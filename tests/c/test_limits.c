/* Each limit of docs/internals/format.md is met with a refusal that names it. Large files here are
 * sparse. */
#include <fcntl.h>
#include <unistd.h>

#include "base/budget.h"
#include "base/crc32.h"
#include "base/memory.h"
#include "formats/achar/constants.h"
#include "support.h"
#include "syntax/limits.h"
#include "syntax/npy/write.h"
#include "syntax/zip/write.h"

static achar_error err;
static achar_buffer head, tail;

/* The file is `head`, a hole, and `tail`. */
static void check_refused(uint64_t hole, achar_status expected, const char *words)
{
    write_file("file", head.data, head.size);
    int fd = open("file", O_WRONLY);
    off_t end = (off_t)(head.size + hole);
    CHECK(fd >= 0 && ftruncate(fd, end) == 0);
    CHECK(!tail.size || pwrite(fd, tail.data, tail.size, end) == (ssize_t)tail.size);
    CHECK(close(fd) == 0);
    achar_reader *reader;
    CHECK(achar_reader_open_path(&reader, "file", &err) != ACHAR_OK);
    CHECK_CONTAINS(err.message, words);
    CHECK(err.status == expected);
    achar_buffer_free(&head);
    achar_buffer_free(&tail);
}

static void put_repeated(achar_buffer *out, const char *text, size_t count)
{
    while (count--)
        achar_buffer_put_text(out, text);
}

/* Makes `head` the data of a ZIP's one member, which goes on through a hole. */
static void wrap_in_zip(achar_member member, uint64_t hole)
{
    achar_buffer data = head;
    member.stored_size = data.size + hole;
    member.size = member.size ? member.size : member.stored_size;
    member.crc = achar_crc32(0, data.data, data.size);
    head = (achar_buffer){0};
    achar_zip_put_local_header(&head, &member);
    achar_buffer_put(&head, data.data, data.size);
    achar_zip_put_directory(&tail, &member, 1, head.size + hole);
    achar_buffer_free(&data);
}

static void test_header_sizes(void)
{
    uint64_t size = ACHAR_LIMIT_SAFETENSORS_HEADER + 1;
    achar_buffer_put_le(&head, size, 8);
    achar_buffer_put_text(&head, "{");
    check_refused(size, ACHAR_E_LIMIT, "safetensors header has 100000001 bytes; the limit");

    achar_buffer_put_text(&head, "{\"weight_map\":");
    check_refused(ACHAR_LIMIT_SHARD_INDEX, ACHAR_E_LIMIT, "the limit is 100000000");

    achar_buffer_put(&head, "\x93NUMPY\2\0", 8);
    achar_buffer_put_le(&head, ACHAR_LIMIT_NPY_HEADER, 4);
    check_refused(ACHAR_LIMIT_NPY_HEADER, ACHAR_E_LIMIT, "the limit is 1048576");

    size = ACHAR_LIMIT_MANIFEST + 1;
    achar_npy_put_header(&head, achar_dtype_of(ACHAR_UINT8), &size, 1, false);
    wrap_in_zip((achar_member){.name = ACHAR_MANIFEST_MEMBER}, size);
    check_refused(size, ACHAR_E_LIMIT, "the manifest has 1073741825 bytes; the limit");

    size = ACHAR_LIMIT_ZIP_DIRECTORY + 1;
    achar_buffer_put_text(&head, ACHAR_ZIP_LOCAL_MAGIC);
    achar_buffer_put_text(&tail, ACHAR_ZIP_END_MAGIC);
    achar_buffer_put_le(&tail, 0, 8);
    achar_buffer_put_le(&tail, size, 4);
    achar_buffer_put_le(&tail, head.size, 6);
    check_refused(size, ACHAR_E_LIMIT, "directory has 1073741825 bytes; the limit");
}

static void check_npy_refused(const char *opening, const char *closing, size_t depth, size_t ndim,
                              const char *words)
{
    achar_buffer_put(&head, "\x93NUMPY\1\0\0\x10{'descr':", 19);
    put_repeated(&head, opening, depth);
    achar_buffer_put_text(&head, "'<i1'");
    put_repeated(&head, closing, depth);
    achar_buffer_put_text(&head, ",'fortran_order':False,'shape':(");
    put_repeated(&head, "1,", ndim);
    achar_buffer_put_text(&head, ")}");
    achar_buffer_fill(&head, ' ', 0x1000);
    check_refused(0, ACHAR_E_LIMIT, words);
}

static void test_nesting(void)
{
    check_npy_refused("", "", 0, ACHAR_MAX_DIMS + 1, "65 dimensions; the limit is 64");
    check_npy_refused("[('f',", ")]", 33, 1, "nested more than 32 deep");

    achar_buffer_put_text(&head, "{\"weight_map\":{},\"metadata\":");
    put_repeated(&head, "[", ACHAR_LIMIT_JSON_DEPTH + 1);
    check_refused(0, ACHAR_E_LIMIT, "limit of 1024 levels");
}

/* A request that the system could meet is refused, and so is every later one in the budget. */
static void test_budget(void)
{
    CHECK(setenv("ACHAR_MEMORY_MIB", "2", 1) == 0);
    achar_budget_begin();
    for (int i = 0; i < 5; i++)
        achar_free(achar_realloc(achar_alloc(1000), ACHAR_MIB));
    achar_input input;
    write_file("file", noise(8192), 8192);
    for (int i = 0; i < 2; i++) {
        CHECK_OK(achar_input_open_path(&input, i ? "./file" : "file", &err), err);
        achar_input_close(&input);
    }
    void *held = achar_alloc(3 * ACHAR_MIB);
    CHECK(held && !achar_alloc(2 * ACHAR_MIB) && !achar_alloc(1));
    achar_free(held);
    CHECK(achar_budget_end(ACHAR_OK, &err) == ACHAR_E_LIMIT);
    CHECK_CONTAINS(err.message, "limit of 2 MiB and 256 times its 8192 bytes");
    CHECK(unsetenv("ACHAR_MEMORY_MIB") == 0);

    wrap_in_zip(
        (achar_member){.name = "a/data.pkl", .method = ACHAR_DEFLATED, .size = 600 * ACHAR_MIB},
        700000);
    check_refused(700000, ACHAR_E_LIMIT, "set the environment variable ACHAR_MEMORY_MIB");
}

static void test_expansion(void)
{
    achar_tensor tensor =
        tensor_at("wide", "int8", "x", SHAPE(ACHAR_LIMIT_EXPANSION_FLOOR + 1), STRIDES(0));
    achar_reader *reader;
    CHECK_OK(save_to("file", &(achar_contents){.tensors = &tensor, .tensor_count = 1}, false, &err),
             err);
    CHECK_OK(achar_reader_open_path(&reader, "file", &err), err);
    CHECK(achar_read_values(reader, reader->table.entries, 0, (char[1]){0}, 1, NULL, &err) ==
          ACHAR_E_LIMIT);
    CHECK_CONTAINS(err.message, "limit on expansion");
    achar_reader_close(reader);
}

static void test_tensor_count(void)
{
    achar_contents contents = {.tensor_count = ACHAR_LIMIT_TENSORS + 1};
    CHECK(save_to("file", &contents, false, &err) == ACHAR_E_LIMIT);
    CHECK_CONTAINS(err.message, "limit of 10000000");
}

static void test_shards(void)
{
    achar_buffer_put_text(&head, "{\"weight_map\":{\"\":\"first\"");
    for (unsigned i = 0; i < ACHAR_LIMIT_SHARDS; i++)
        achar_buffer_printf(&head, ",\"%u\":\"%u\"", i, i);
    achar_buffer_put_text(&head, "}}");
    check_refused(0, ACHAR_E_LIMIT, "10001 shards; the limit");

    const char *escapes[] = {"../x", "/x", "a/../../x", "..", "..\\\\x", "\\u002e./x", ""};
    for (size_t i = 0; i < ACHAR_COUNT(escapes); i++) {
        achar_buffer_printf(&head, "{\"weight_map\":{\"w\":\"%s\"}}", escapes[i]);
        check_refused(0, ACHAR_E_CORRUPT, "not a file inside its folder");
    }
}

/* One column is a single part, and each cell of the other is a part beside all the rest. */
static void test_parts_of_a_distributed_tensor(void)
{
    const unsigned rows = 3 * ACHAR_LIMIT_TILE_STEPS;
    achar_tensor parts[] = {tensor_at("column", "int8", noise(rows), SHAPE(rows, 1), NULL),
                            tensor_at("cell", "int8", noise(1), SHAPE(1, 1), NULL)};
    CHECK_OK(save_to("0.npz", &(achar_contents){.tensors = parts, .tensor_count = 2}, false, &err),
             err);
    achar_buffer_printf(&head,
                        "{\"format\":\"achar-distributed\",\"version\":1,\"files\":[\"0.npz\"],"
                        "\"tensors\":{\"w\":{\"shape\":[%u,2],\"parts\":["
                        "{\"file\":0,\"name\":\"column\",\"offsets\":[0,0]}",
                        rows);
    for (unsigned row = 0; row < rows; row++)
        achar_buffer_printf(&head, ",{\"file\":0,\"name\":\"cell\",\"offsets\":[%u,1]}", row);
    achar_buffer_put_text(&head, "]}}}");
    check_refused(0, ACHAR_E_LIMIT, "the limit is 1024 for each");
}

static void test_newer_archives(void)
{
    const char *manifests[] = {"{\"format\":\"achar\",\"version\":2,\"tensors\":0}",
                               "{\"format\":\"achar\",\"version\":1,\"requires\":[\"new\"]}"};
    for (size_t i = 0; i < ACHAR_COUNT(manifests); i++) {
        achar_npy_put_header(&head, achar_dtype_of(ACHAR_UINT8), &(uint64_t){strlen(manifests[i])},
                             1, false);
        achar_buffer_put_text(&head, manifests[i]);
        wrap_in_zip((achar_member){.name = ACHAR_MANIFEST_MEMBER}, 0);
        check_refused(0, ACHAR_E_UNSUPPORTED, "upgrade achar");
    }
}

int main(void)
{
    enter_scratch_folder();
    test_header_sizes();
    test_nesting();
    test_budget();
    test_expansion();
    test_tensor_count();
    test_shards();
    test_parts_of_a_distributed_tensor();
    test_newer_archives();
    return 0;
}
