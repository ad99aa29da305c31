/* The contracts of achar.h. */
#include <errno.h>

#include "faults.h"
#include "support.h"

static achar_error err;
static const float weights[2][3] = {{1, 2, 3}, {4, 5, 6}};

static achar_status write_sample(uint32_t flags)
{
    achar_writer *writer;
    achar_status status = achar_writer_new(&writer, &err);
    if (status == ACHAR_OK)
        status = achar_writer_add(writer, "a/w", "float32", (uint64_t[]){2, 3}, 2, weights, &err);
    if (status == ACHAR_OK)
        status = achar_writer_add(writer, "big", "'>i2'", NULL, 0, "\1\2", &err);
    if (status == ACHAR_OK)
        status = achar_writer_set_metadata(writer, "{\"step\": 7}", &err);
    if (status == ACHAR_OK)
        status = achar_writer_save(writer, "api.npz", flags, &err);
    achar_writer_free(writer);
    return status;
}

static void check_sample(achar_archive *archive, bool mappable)
{
    CHECK(strcmp(achar_archive_format(archive), "achar") == 0 && achar_archive_count(archive) == 2);
    CHECK(strcmp(achar_archive_metadata(archive), "{\"step\": 7}") == 0);
    size_t index;
    CHECK(achar_archive_find(archive, "none", &index, NULL) == ACHAR_E_RANGE);
    CHECK_OK(achar_archive_find(archive, "a%2Fw", &index, &err), err);

    achar_tensor_info info = {0};
    CHECK(achar_tensor_describe(archive, index, &info, NULL) == ACHAR_E_ARGUMENT);
    info.struct_size = sizeof info;
    CHECK(achar_tensor_describe(archive, 2, &info, NULL) == ACHAR_E_RANGE);
    CHECK_OK(achar_tensor_describe(archive, 1, &info, &err), err);
    CHECK(info.flags & ACHAR_TENSOR_BIG_ENDIAN && strcmp(info.dtype, "int16") == 0 && !info.ndim);
    CHECK_OK(achar_tensor_describe(archive, index, &info, &err), err);
    CHECK(info.ndim == 2 && info.shape[1] == 3 && info.nbytes == sizeof weights &&
          strcmp(info.device, "cpu") == 0);
    CHECK(info.flags == (mappable ? ACHAR_TENSOR_MAPPABLE : 0));

    float row[3];
    const void *mapped;
    CHECK_OK(achar_tensor_read(archive, index, sizeof row, row, sizeof row, &err), err);
    CHECK(row[0] == 4 && row[2] == 6);
    CHECK(achar_tensor_read(archive, index, sizeof row + 1, row, sizeof row, NULL) ==
          ACHAR_E_RANGE);
    CHECK(achar_tensor_map(archive, index, &mapped, NULL) ==
          (mappable ? ACHAR_OK : ACHAR_E_UNSUPPORTED));
    CHECK(!mappable || ((uintptr_t)mapped % 64 == 0 && ((const float *)mapped)[5] == 6));
    CHECK_OK(achar_archive_verify(archive, NULL, NULL, &err), err);
    CHECK(achar_archive_has_checksums(archive));
    achar_archive_close(archive);
}

static int serve(void *file, uint64_t offset, void *dst, size_t size)
{
    if (!file)
        return ETIMEDOUT;
    memcpy(dst, ((achar_buffer *)file)->data + offset, size);
    return 0;
}

static void test_each_way_to_open(uint32_t flags)
{
    CHECK_OK(write_sample(flags), err);
    achar_buffer file = read_file("api.npz");
    achar_archive *archive;
    CHECK_OK(achar_archive_open(&archive, "api.npz", &err), err);
    check_sample(archive, !(flags & ACHAR_SAVE_COMPRESS));
    CHECK_OK(achar_archive_open_memory(&archive, file.data, file.size, &err), err);
    check_sample(archive, false);
    CHECK_OK(achar_archive_open_callback(&archive, serve, &file, file.size, &err), err);
    check_sample(archive, false);
    CHECK(achar_archive_open_callback(&archive, serve, NULL, file.size, &err) == ACHAR_E_IO);
    CHECK(!archive && err.system_errno == ETIMEDOUT);
    CHECK(achar_archive_open(&archive, "missing", &err) == ACHAR_E_IO &&
          err.system_errno == ENOENT);
    achar_buffer_free(&file);
}

static void note_fault(void *names, const char *tensor, const char *message)
{
    CHECK_CONTAINS(message, "checksum");
    achar_buffer_put_text(names, tensor);
}

static void test_damage_is_named(void)
{
    achar_buffer file = read_seed("zip.pt"), names = {0};
    file.data[position_of(&file, "BBBB")] ^= 1;
    achar_archive *archive;
    CHECK_OK(achar_archive_open_memory(&archive, file.data, file.size, &err), err);
    CHECK(achar_archive_verify(archive, note_fault, &names, NULL) == ACHAR_E_CORRUPT);
    CHECK(strcmp(achar_buffer_text(&names), "b") == 0);
    CHECK(achar_tensor_read(archive, 1, 8, (char[4]){0}, 4, NULL) == ACHAR_E_CORRUPT);
    achar_archive_close(archive);
    achar_buffer_free(&file);
    achar_buffer_free(&names);
}

static void test_wrong_arguments(void)
{
    achar_writer *writer;
    CHECK_OK(achar_writer_new(&writer, &err), err);
    const uint64_t huge[] = {UINT64_MAX, 2};
    CHECK(achar_writer_add(writer, "w", "float", NULL, 0, weights, NULL) == ACHAR_E_ARGUMENT);
    CHECK(achar_writer_add(writer, "w", "'|O'", NULL, 0, weights, NULL) == ACHAR_E_ARGUMENT);
    CHECK(achar_writer_add(writer, "w", "int8", huge, 2, weights, NULL) == ACHAR_E_ARGUMENT);
    CHECK(achar_writer_add(writer, "w", "int8", NULL, 0, NULL, NULL) == ACHAR_E_ARGUMENT);
    CHECK(achar_writer_set_metadata(writer, "[1]", NULL) == ACHAR_E_ARGUMENT);
    CHECK(achar_writer_set_metadata(writer, "{},\"version\":2", NULL) == ACHAR_E_ARGUMENT);
    CHECK(achar_writer_save(writer, "api.npz", 1 << 9, NULL) == ACHAR_E_ARGUMENT);
    CHECK_OK(achar_writer_save(writer, "api.npz", 0, &err), err);
    check_file("api.npz", &(achar_contents){0});
    achar_writer_free(writer);
}

static void test_each_allocation_may_fail(void)
{
    achar_status status = ACHAR_E_MEMORY;
    for (size_t number = 1; status != ACHAR_OK; number++) {
        achar_archive *archive = NULL;
        const void *mapped;
        begin_fault((fault){.call = "memory", .number = number});
        if ((status = write_sample(ACHAR_SAVE_NO_SYNC)) == ACHAR_OK &&
            (status = achar_archive_open(&archive, "api.npz", &err)) == ACHAR_OK)
            status = achar_tensor_map(archive, 0, &mapped, &err);
        achar_archive_close(archive);
        CHECK(status == (end_fault() ? ACHAR_E_MEMORY : ACHAR_OK));
    }
}

int main(void)
{
    enter_scratch_folder();
    test_each_way_to_open(0);
    test_each_way_to_open(ACHAR_SAVE_COMPRESS | ACHAR_SAVE_NO_SYNC);
    test_each_way_to_open(ACHAR_SAVE_COMPRESS_FLOATS);
    test_damage_is_named();
    test_wrong_arguments();
    test_each_allocation_may_fail();
    return 0;
}
