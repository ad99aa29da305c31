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

static const char *const paths[] = {"api.npz", "api.safetensors", "api.pt"};

static achar_writer *new_writer(void)
{
    achar_writer *writer;
    CHECK_OK(achar_writer_new(&writer, &err), err);
    return writer;
}

static void add_byte(achar_writer *writer, const char *name, const uint8_t *value)
{
    CHECK_OK(achar_writer_add(writer, name, "uint8", NULL, 0, value, &err), err);
}

static achar_archive *save_and_open(achar_writer *writer, const char *path)
{
    achar_archive *archive;
    CHECK_OK(achar_writer_save(writer, path, ACHAR_SAVE_NO_SYNC, &err), err);
    CHECK_OK(achar_archive_open(&archive, path, &err), err);
    return archive;
}

static size_t find(const achar_archive *archive, const char *name)
{
    size_t index;
    CHECK_OK(achar_archive_find(archive, name, &index, &err), err);
    return index;
}

static achar_tensor_info describe(const achar_archive *archive, const char *name)
{
    achar_tensor_info info = {.struct_size = sizeof info};
    CHECK_OK(achar_tensor_describe(archive, find(archive, name), &info, &err), err);
    return info;
}

static void test_the_suffix_chooses_the_format(void)
{
    static const char *const formats[][2] = {
        {"a.safetensors", "safetensors"},
        {"a.pt", "torch"},
        {"a.BIN", "torch"},
        {"a.npz", "achar"},
        {"a.pt.dat", "achar"},
        {"a", "achar"},
    };
    achar_writer *writer = new_writer();
    for (size_t i = 0; i < ACHAR_COUNT(formats); i++) {
        achar_archive *archive = save_and_open(writer, formats[i][0]);
        CHECK(strcmp(achar_archive_format(archive), formats[i][1]) == 0);
        achar_archive_close(archive);
    }
    achar_writer_free(writer);
}

static void test_every_name_is_found(const char *path)
{
    static const char *const names[] = {"fields/grid", "a/b",    "a%2Fb", "a%252Fb", "50%",
                                        "c\\d\n",      "x",      "x~2",   "y.npy",   "",
                                        "../..",       "\u00e9", "%FF"};
    uint8_t values[ACHAR_COUNT(names)];
    achar_writer *writer = new_writer();
    for (size_t i = 0; i < ACHAR_COUNT(names); i++) {
        values[i] = (uint8_t)i;
        add_byte(writer, names[i], &values[i]);
        CHECK(achar_writer_add(writer, names[i], "int8", NULL, 0, "", &err) == ACHAR_E_ARGUMENT);
        CHECK_CONTAINS(err.message, "added before");
    }
    achar_archive *archive = save_and_open(writer, path);
    CHECK(achar_archive_count(archive) == ACHAR_COUNT(names));
    for (size_t i = 0; i < ACHAR_COUNT(names); i++) {
        size_t index = find(archive, names[i]);
        uint8_t value;
        CHECK_OK(achar_tensor_read(archive, index, 0, &value, 1, &err), err);
        achar_tensor_info info = describe(archive, names[i]);
        CHECK(value == i && strcmp(info.key, names[i]) == 0 && find(archive, info.name) == index);
    }
    achar_archive_close(archive);
    achar_writer_free(writer);
}

static void check_refused(achar_writer *writer, const char *path, uint32_t flags, const char *why)
{
    write_file(path, "old", 3);
    CHECK(achar_writer_save(writer, path, flags, &err) == ACHAR_E_ARGUMENT);
    CHECK_CONTAINS(err.message, why);
    achar_buffer file = read_file(path);
    CHECK(file.size == 3);
    achar_buffer_free(&file);
}

static void test_what_a_format_cannot_hold_is_refused(void)
{
    achar_writer *writer = new_writer();
    check_refused(writer, "api.safetensors", ACHAR_SAVE_COMPRESS, "compression");
    check_refused(writer, "api.pt", ACHAR_SAVE_COMPRESS_FLOATS, "compression");
    CHECK_OK(achar_writer_set_metadata(writer, "{\"a\": 1}", &err), err);
    check_refused(writer, "api.pt", 0, "metadata");
    CHECK_OK(achar_writer_set_metadata(writer, "{ }", &err), err);
    achar_archive_close(save_and_open(writer, "api.pt"));

    add_byte(writer, "\xff", noise(1));
    check_refused(writer, "api.pt", 0, "UTF-8");
    check_refused(writer, "api.safetensors", 0, "UTF-8");
    achar_archive *archive = save_and_open(writer, "api.npz");
    CHECK(find(archive, "\xff") == 0);
    achar_archive_close(archive);
    add_byte(writer, "\xff.npy", noise(1));
    check_refused(writer, "api.npz", 0, "NumPy");
    achar_writer_free(writer);

    writer = new_writer();
    CHECK_OK(achar_writer_add(writer, memset(lasting(343), '/', 342), "'|S2'", NULL, 0, "ab", &err),
             err);
    check_refused(writer, "api.npz", 0, "1026 bytes");
    check_refused(writer, "api.safetensors", 0, "no such type");
    achar_writer_free(writer);
}

static void check_floats(const achar_archive *archive, const char *name, size_t count,
                         const float *expected)
{
    size_t index = find(archive, name);
    float values[6];
    CHECK_OK(achar_tensor_read_float32(archive, index, 0, values, count, &err), err);
    for (size_t i = 0; i < count; i++)
        CHECK(values[i] == expected[i]);
    CHECK_OK(achar_tensor_read_float32(archive, index, count - 1, values, 1, &err), err);
    CHECK(values[0] == expected[count - 1]);
    CHECK_OK(achar_tensor_read_float32(archive, index, count, NULL, 0, &err), err);
    CHECK(achar_tensor_read_float32(archive, index, 1, values, count, NULL) == ACHAR_E_RANGE);
    CHECK(achar_tensor_read_float32(archive, index, UINT64_C(1) << 63, values, 1, NULL) ==
          ACHAR_E_RANGE);
}

static void test_strides_and_ties(const char *path)
{
    static const struct __attribute__((packed)) {
        char tag;
        double mass;
    } particles[] = {{'a', 0.5}, {'b', -2}};
    const uint64_t turned[] = {3, 2}, two[] = {2};
    achar_writer *writer = new_writer();
    CHECK_OK(
        achar_writer_add_strided(writer, "T", "float32", turned, STRIDES(4, 12), 2, weights, &err),
        err);
    CHECK_OK(achar_writer_add_strided(writer, "back", "float32", two, STRIDES(-8), 1,
                                      &weights[1][2], &err),
             err);
    CHECK_OK(
        achar_writer_add_strided(writer, "same", "'>i2'", two, STRIDES(0), 1, "\xff\xfe", &err),
        err);
    CHECK_OK(achar_writer_add_strided(writer, "mass", "float64", two, STRIDES(9), 1,
                                      (const char *)particles + 1, &err),
             err);
    CHECK_OK(achar_writer_add_strided(writer, "tied", "float32", turned, STRIDES(4, 12), 2, weights,
                                      &err),
             err);
    CHECK_OK(achar_writer_add(writer, "complex", "complex64", two, 1, weights, &err), err);
    CHECK(achar_writer_add_strided(writer, "far", "int8", turned, STRIDES(INT64_MAX, 1), 2, weights,
                                   NULL) == ACHAR_E_ARGUMENT);
    achar_archive *archive = save_and_open(writer, path);
    check_floats(archive, "T", 6, (float[]){1, 4, 2, 5, 3, 6});
    check_floats(archive, "tied", 6, (float[]){1, 4, 2, 5, 3, 6});
    check_floats(archive, "back", 2, (float[]){6, 4});
    check_floats(archive, "same", 2, (float[]){-2, -2});
    check_floats(archive, "mass", 2, (float[]){0.5F, -2});
    CHECK(achar_tensor_read_float32(archive, find(archive, "complex"), 0, &(float){0}, 1, NULL) ==
          ACHAR_E_UNSUPPORTED);

    bool stores_ties = strcmp(achar_archive_format(archive), "safetensors") != 0;
    achar_tensor_info tied = describe(archive, "tied"), back = describe(archive, "back");
    CHECK(!!(tied.flags & ACHAR_TENSOR_TIED) == stores_ties);
    CHECK(tied.tied_to == find(archive, stores_ties ? "T" : "tied"));
    CHECK(!(back.flags & ACHAR_TENSOR_TIED) && back.tied_to == find(archive, "back"));
    CHECK(describe(archive, "same").dtype_id == ACHAR_DTYPE_INT16);
    achar_archive_close(archive);
    achar_writer_free(writer);
}

static void test_each_dtype_has_its_id(void)
{
    achar_writer *writer = new_writer();
    const void *data = noise(16);
    for (achar_dtype_id id = ACHAR_DTYPE_BOOL; id <= ACHAR_DTYPE_COMPLEX128; id++)
        CHECK_OK(achar_writer_add(writer, achar_dtype_name(id), achar_dtype_name(id), NULL, 0, data,
                                  &err),
                 err);
    CHECK_OK(achar_writer_add(writer, "quantized", "qint8", NULL, 0, data, &err), err);
    CHECK(achar_writer_add(writer, "none", achar_dtype_name(ACHAR_DTYPE_OTHER), NULL, 0, data,
                           NULL) == ACHAR_E_ARGUMENT);
    achar_archive *archive = save_and_open(writer, "api.npz");
    for (achar_dtype_id id = ACHAR_DTYPE_BOOL; id <= ACHAR_DTYPE_COMPLEX128; id++)
        CHECK(describe(archive, achar_dtype_name(id)).dtype_id == id);
    CHECK(describe(archive, "bfloat16").dtype_id == 11 &&
          describe(archive, "complex128").dtype_id == 21);
    CHECK(describe(archive, "quantized").dtype_id == ACHAR_DTYPE_OTHER);
    CHECK(achar_tensor_read_float32(archive, find(archive, "quantized"), 0, &(float){0}, 1, NULL) ==
          ACHAR_E_UNSUPPORTED);
    achar_archive_close(archive);
    achar_writer_free(writer);
}

static void test_metadata_by_name(const char *path)
{
    achar_writer *writer = new_writer();
    CHECK_OK(achar_writer_set_metadata(
                 writer,
                 "{\"least\": -9223372036854775808, \"most\": 18446744073709551615, \"on\": true,"
                 "\"a\": {\"b\": 0}, \"a.b\": {\"c\": [1, 0.1]}, \"note\": \"caf\\u00e9\"}",
                 &err),
             err);
    achar_archive *archive = save_and_open(writer, path);
    const achar_scope in = ACHAR_IN_METADATA;
    int64_t integer;
    uint64_t natural;
    double real;
    char *text;
    CHECK(!achar_archive_get_int64(archive, in, "least", &integer, NULL) && integer == INT64_MIN);
    CHECK(!achar_archive_get_uint64(archive, in, "most", &natural, NULL) && natural == UINT64_MAX);
    CHECK(!achar_archive_get_double(archive, in, "a.b.c.1", &real, NULL) && real == 0.1);
    CHECK(!achar_archive_get_text(archive, in, "note", &text, NULL) && !strcmp(text, "caf\u00e9"));
    free(text);
    CHECK(!achar_archive_get_json(archive, in, "a.b.c", &text, NULL) && !strcmp(text, "[1, 0.1]"));
    free(text);
    CHECK(!achar_archive_get_int64(archive, in, "on", &integer, NULL) && integer == 1);

    CHECK(achar_archive_get_int64(archive, in, "most", &integer, NULL) == ACHAR_E_ARGUMENT);
    CHECK(achar_archive_get_int64(archive, in, "a.b.c.1", &integer, NULL) == ACHAR_E_ARGUMENT);
    CHECK(achar_archive_get_uint64(archive, in, "least", &natural, NULL) == ACHAR_E_ARGUMENT);
    CHECK(achar_archive_get_double(archive, in, "note", &real, NULL) == ACHAR_E_ARGUMENT);
    CHECK(achar_archive_get_text(archive, in, "a.b.c", &text, NULL) == ACHAR_E_ARGUMENT);
    CHECK(achar_archive_get_int64(archive, in, "a.b.c.2", &integer, NULL) == ACHAR_E_RANGE);
    CHECK(achar_archive_get_int64(archive, in, "note.0", &integer, NULL) == ACHAR_E_RANGE);
    CHECK(achar_archive_get_int64(archive, ACHAR_IN_OBJECT, "on", &integer, NULL) == ACHAR_E_RANGE);
    CHECK(integer == 1 && natural == UINT64_MAX && real == 0.1);
    achar_archive_close(archive);
    achar_writer_free(writer);
}

static void save_pickle(const void *bytes, size_t size)
{
    CHECK_OK(save_to("api.npz", &(achar_contents){.pickle = {bytes, size}}, ACHAR_STORED, &err),
             err);
}

static void test_each_allocation_for_a_value_may_fail(void)
{
    static const char pickle[] = "(dVa\n(dVb\n(lL-99999999999999999999L\naVc\nass.";
    save_pickle(pickle, sizeof pickle - 1);
    achar_status status = ACHAR_E_MEMORY;
    char *json = NULL;
    for (size_t number = 1; status != ACHAR_OK; number++) {
        achar_archive *archive;
        begin_fault((fault){.call = "memory", .number = number});
        if ((status = achar_archive_open(&archive, "api.npz", &err)) == ACHAR_OK)
            status = achar_archive_get_json(archive, ACHAR_IN_OBJECT, "a.b", &json, &err);
        achar_archive_close(archive);
        CHECK(status == (end_fault() ? ACHAR_E_MEMORY : ACHAR_OK));
    }
    CHECK(json && strcmp(json, "[-99999999999999999999,\"c\"]") == 0);
    free(json);
}

static void test_a_value_that_doubles_at_each_level_is_refused(void)
{
    achar_buffer pickle = {0};
    achar_buffer_put_byte(&pickle, 'V');
    achar_buffer_fill(&pickle, 'x', 10000);
    achar_buffer_put_byte(&pickle, '\n');
    for (int i = 0; i < 60; i++)
        achar_buffer_put_text(&pickle, "2\x86"); /* DUP and TUPLE2 */
    achar_buffer_put_byte(&pickle, '.');
    save_pickle(pickle.data, pickle.size);
    achar_archive *archive;
    char *json;
    CHECK_OK(achar_archive_open(&archive, "api.npz", &err), err);
    CHECK(achar_archive_get_json(archive, ACHAR_IN_OBJECT, "", &json, &err) == ACHAR_E_LIMIT);
    CHECK_CONTAINS(err.message, "shared references");
    achar_archive_close(archive);
    achar_buffer_free(&pickle);
}

typedef enum moment {
    NEVER,
    AT_FIRST,
    AT_THE_END,
} moment;

typedef struct watcher {
    moment cancels;
    uint64_t done, total;
} watcher;

static int watch(void *context, uint64_t done, uint64_t total)
{
    watcher *w = context;
    CHECK(done <= total);
    w->done = done;
    w->total = total;
    return w->cancels == AT_FIRST || (w->cancels == AT_THE_END && done == total);
}

static void check_watched(watcher *w, achar_status status, uint64_t least)
{
    CHECK(status == (w->cancels ? ACHAR_E_CANCELLED : ACHAR_OK));
    CHECK(w->total >= least && (w->cancels == AT_FIRST || w->done == w->total));
    w->done = w->total = 0;
}

static void test_progress_and_cancelling(const char *path, uint32_t flags, uint64_t size)
{
    achar_writer *writer = new_writer();
    achar_archive_close(save_and_open(writer, path));
    CHECK_OK(
        achar_writer_add(writer, "w", "bfloat16", (uint64_t[]){size / 2}, 1, lasting(size), &err),
        err);
    size_t files = count_files(".");
    achar_archive *archive = NULL;
    for (int when = AT_THE_END; when >= NEVER; when--) {
        watcher w = {.cancels = when};
        achar_writer_set_progress(writer, watch, &w);
        check_watched(&w, achar_writer_save(writer, path, flags, &err), size);
        achar_archive_close(archive);
        CHECK_OK(achar_archive_open(&archive, path, &err), err);
        CHECK(achar_archive_count(archive) == (when == NEVER) && count_files(".") == files);
    }
    float *values = lasting(2 * size);
    for (int when = AT_THE_END; when >= NEVER; when--) {
        watcher w = {.cancels = when};
        achar_archive_set_progress(archive, watch, &w);
        check_watched(&w, achar_tensor_read(archive, 0, 0, values, size, &err), size);
        check_watched(&w, achar_tensor_read(archive, 0, 2, values, size - 2, &err), size - 2);
        check_watched(&w, achar_tensor_read_float32(archive, 0, 0, values, size / 2, &err), size);
        check_watched(&w, achar_archive_verify(archive, NULL, NULL, &err), 0);
    }
    achar_archive_set_progress(archive, NULL, NULL);
    CHECK_OK(achar_archive_verify(archive, NULL, NULL, &err), err);
    achar_archive_close(archive);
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
    test_the_suffix_chooses_the_format();
    for (size_t i = 0; i < ACHAR_COUNT(paths); i++) {
        test_every_name_is_found(paths[i]);
        test_strides_and_ties(paths[i]);
        test_progress_and_cancelling(paths[i], ACHAR_SAVE_NO_SYNC, 100);
        test_progress_and_cancelling(paths[i], ACHAR_SAVE_NO_SYNC, 5 << 20);
    }
    test_progress_and_cancelling("api.npz", ACHAR_SAVE_COMPRESS, 100);
    test_what_a_format_cannot_hold_is_refused();
    test_each_dtype_has_its_id();
    test_metadata_by_name("api.npz");
    test_metadata_by_name("api.safetensors");
    test_a_value_that_doubles_at_each_level_is_refused();
    test_each_allocation_for_a_value_may_fail();
    test_each_allocation_may_fail();
    return 0;
}
