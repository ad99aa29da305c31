/* What the writer writes, the reader reads, and it is laid out as docs/internals/format.md says. */
#include "base/crc32.h"
#include "formats/achar/constants.h"
#include "support.h"

static achar_error err;

#define CONTENTS(array) (&(achar_contents){.tensors = (array), .tensor_count = ACHAR_COUNT(array)})

static achar_reader *reopened(const achar_contents *contents)
{
    achar_buffer file = saved(contents, TO_PATH);
    achar_buffer_free(&file);
    achar_reader *reader;
    CHECK_OK(achar_reader_open_path(&reader, "saved.npz", &err), err);
    return reader;
}

static const char *member_of(const achar_reader *reader, size_t entry)
{
    return reader->table.members[reader->table.entries[entry].member].name;
}

static void check_layout(const achar_buffer *file)
{
    achar_reader *reader;
    CHECK_OK(achar_reader_open_memory(&reader, file->data, file->size, &err), err);
    const achar_table *table = &reader->table;
    CHECK(strcmp(table->members[0].name, ACHAR_MANIFEST_MEMBER) == 0);
    CHECK(strcmp(table->members[table->member_count - 1].name, ACHAR_CHECKSUMS_MEMBER) == 0);
    for (const achar_member *m = table->members; m < table->members + table->member_count; m++) {
        if (m->method != ACHAR_STORED)
            continue;
        CHECK(m->offset % 64 == 0 && m->data_offset % 64 == 0);
        CHECK(achar_crc32(0, file->data + m->offset, m->size) == m->crc);
    }
    achar_reader_close(reader);
}

static void check_every_route(const achar_contents *contents)
{
    achar_buffer files[ROUTE_COUNT];
    for (route way = 0; way < ROUTE_COUNT; way++) {
        files[way] = saved(contents, way);
        check_layout(&files[way]);
        write_file("copy.npz", files[way].data, files[way].size);
        check_file("copy.npz", contents);
    }
    CHECK(files[TO_PATH].size == files[TO_SEEKABLE].size);
    CHECK(memcmp(files[TO_PATH].data, files[TO_SEEKABLE].data, files[TO_PATH].size) == 0);
    for (route way = 0; way < ROUTE_COUNT; way++)
        achar_buffer_free(&files[way]);
}

/* With an argument, the files are kept there as seeds for the fuzzers. */
static void test_small_archives(const char *seed_folder)
{
    achar_contents contents = small_contents();
    check_every_route(&contents);
    check_every_route(&(achar_contents){0});
    for (route way = 0; seed_folder && way < TO_PATH_AS_FLOATS; way++) {
        achar_buffer file = saved(&contents, way), path = {0};
        achar_buffer_printf(&path, "%s/achar-%u.npz", seed_folder, way);
        if (way != TO_SEEKABLE)
            write_file(achar_buffer_text(&path), file.data, file.size);
        achar_buffer_free(&file);
        achar_buffer_free(&path);
    }
}

static void test_every_type(void)
{
    achar_tensor tensors[ACHAR_NAMED_TYPES + 6] = {
        tensor_at("big", "'>f8'", noise(16), SHAPE(2), NULL),
        tensor_at("dates", "'<M8[ns]'", noise(16), SHAPE(2), NULL),
        tensor_at("no bytes", "'|S0'", noise(1), SHAPE(5), NULL),
        tensor_at("accent", "[('\xC3\xA9', '<i4')]", noise(8), SHAPE(2), NULL),
        tensor_at("empty", "float32", NULL, SHAPE(3, 0), NULL),
        tensor_at("scalar", "int64", noise(8), 0, NULL, NULL),
    };
    for (achar_type type = 0; type < ACHAR_NAMED_TYPES; type++) {
        const char *name = achar_dtype_of(type)->name;
        tensors[6 + type] = tensor_at(name, name, noise(48), SHAPE(3), NULL);
    }
    check_every_route(CONTENTS(tensors));
}

static void test_members_around_block_and_chunk_edges(void)
{
    const size_t full = ACHAR_CRC_BLOCK - 128;
    achar_tensor tensors[] = {
        tensor_at("under", "uint8", noise(full), SHAPE(full - 1), NULL),
        tensor_at("full", "uint8", lasting(full), SHAPE(full), NULL),
        tensor_at("over", "uint8", lasting(full + 1), SHAPE(full + 1), NULL),
        tensor_at("gaps", "'|V1000'", noise(5000000), SHAPE(50, 50), STRIDES(2000, 100000)),
    };
    check_every_route(CONTENTS(tensors));
}

static void test_sharing(void)
{
    const unsigned char *a = noise(96), *b = noise(4000), *c = noise(64), *d = noise(8);
    achar_tensor tensors[] = {
        tensor_at("row", "float32", a + 16, SHAPE(4), NULL),
        tensor_at("whole", "float32", a, SHAPE(6, 4), NULL),
        tensor_at("twin", "float32", a, SHAPE(6, 4), NULL),
        tensor_at("first", "int32", b + 400, SHAPE(4), NULL),
        tensor_at("second", "int32", b + 408, SHAPE(4), NULL),
        tensor_at("even", "int32", c, SHAPE(8), STRIDES(8)),
        tensor_at("odd", "int32", c + 4, SHAPE(8), STRIDES(8)),
        tensor_at("repeated", "int32", d, SHAPE(1000, 2), STRIDES(0, 4)),
    };
    check_every_route(CONTENTS(tensors));
    achar_reader *reader = reopened(CONTENTS(tensors));
    const char *members[] = {"whole.npy",
                             "whole.npy",
                             "whole.npy",
                             "__achar__/spans/0.npy",
                             "__achar__/spans/0.npy",
                             "even.npy",
                             "odd.npy",
                             "__achar__/spans/1.npy"};
    const uint64_t sizes[] = {96, 96, 96, 24, 24, 32, 32, 8};
    for (size_t i = 0; i < ACHAR_COUNT(tensors); i++) {
        CHECK(strcmp(member_of(reader, i), members[i]) == 0);
        CHECK(achar_member_data_size(&reader->table.members[reader->table.entries[i].member]) ==
              sizes[i]);
    }
    achar_reader_close(reader);
}

/* Marks the bytes of a two-dimensional view, and tells whether any was marked already. */
static bool mark(const achar_tensor *tensor, const unsigned char *base, bool *marks)
{
    const achar_view *view = &tensor->view;
    bool met = false;
    for (int64_t i = 0; i < (int64_t)(view->shape[0] * view->shape[1]); i++) {
        int64_t columns = (int64_t)view->shape[1];
        bool *at = marks + (tensor->address - (uintptr_t)base) +
                   (i / columns * view->strides[0] + i % columns * view->strides[1]);
        met |= *at;
        *at = true;
    }
    return met;
}

static void test_random_views(void)
{
    const unsigned char *base = noise(512);
    for (int round = 0; round < 1500; round++) {
        achar_tensor tensors[3];
        for (size_t i = 0; i < ACHAR_COUNT(tensors); i++) {
            const unsigned char *r = noise(5);
            tensors[i] = tensor_at("view", "int16", base + 200 + r[0] % 32 * 2,
                                   SHAPE(1 + r[1] % 4, 1 + r[2] % 4),
                                   STRIDES((r[3] % 21 - 10) * 2, (r[4] % 9 - 4) * 2));
        }
        achar_buffer file = saved(CONTENTS(tensors), TO_SEEKABLE);
        achar_reader *reader;
        CHECK_OK(achar_reader_open_memory(&reader, file.data, file.size, &err), err);
        CHECK_OK(check_contents(reader, CONTENTS(tensors), &err), err);
        for (size_t i = 0; i < ACHAR_COUNT(tensors); i++) {
            size_t next = (i + 1) % ACHAR_COUNT(tensors);
            bool marks[512] = {0}, own[512] = {0};
            if (mark(&tensors[next], base, own) || mark(&tensors[i], base, marks))
                continue;
            const achar_entry *entries = reader->table.entries;
            CHECK(!mark(&tensors[next], base, marks) || entries[i].member == entries[next].member);
        }
        achar_reader_close(reader);
        achar_buffer_free(&file);
    }
}

static void test_orders_and_lazy_bits(void)
{
    const float pair[] = {1, 2};
    achar_tensor tensors[] = {
        tensor_at("fortran", "int8", noise(6), SHAPE(2, 3), STRIDES(1, 2)),
        tensor_at("channels last", "int8", noise(24), SHAPE(2, 3, 2, 2), STRIDES(12, 1, 6, 3)),
        tensor_at("conjugate", "complex64", pair, SHAPE(1), NULL),
        tensor_at("lost", "float32", NULL, SHAPE(7), NULL),
    };
    tensors[2].view.conj = tensors[2].traits.conj = true;
    tensors[3].absent = true;
    achar_reader *reader = reopened(CONTENTS(tensors));
    const achar_entry *entries = reader->table.entries;
    CHECK(achar_view_is_dense(&entries[0].view, true) && !entries[0].order);
    CHECK(entries[1].order && memcmp(entries[1].order, "\0\2\3\1", 4) == 0);
    CHECK_OK(check_tensor(reader, &entries[1], &tensors[1], &err), err);

    float stored[2];
    CHECK_OK(achar_read_members(reader, &(achar_request){entries[2].member, stored}, 1, NULL, &err),
             err);
    CHECK(stored[0] == 1 && stored[1] == -2 && entries[2].traits.conj);
    CHECK(check_tensor(reader, &entries[3], &tensors[3], &err) == ACHAR_E_CORRUPT);
    CHECK_CONTAINS(err.message, "'lost' is absent");
    achar_reader_close(reader);
}

static void test_names(void)
{
    char *long_name = memset(lasting(2001), 'n', 2000);
    const char *names[][2] = {
        {"x", "x"},
        {"x", "x~3"},
        {"x~2", "x~2"},
        {"x.npy", "x.npy~4"},
        {"a/b\\c%\n", "a%2Fb%5Cc%25%0A"},
        {"__achar__/manifest", "__achar__%2Fmanifest"},
        {"\xED\xA0\x80\xC3\xA9", "%ED%A0%80\xC3\xA9"},
        {"", ""},
        {long_name, long_name + 2000 - ACHAR_MAX_NAME},
    };
    achar_tensor tensors[ACHAR_COUNT(names)];
    for (size_t i = 0; i < ACHAR_COUNT(names); i++)
        tensors[i] = tensor_at(names[i][0], "int8", noise(1), SHAPE(1), NULL);
    achar_reader *reader = reopened(CONTENTS(tensors));
    for (size_t i = 0; i < ACHAR_COUNT(names); i++)
        CHECK(achar_reader_find(reader, names[i][1], strlen(names[i][1])) == i);
    CHECK_OK(check_contents(reader, CONTENTS(tensors), &err), err);
    achar_reader_close(reader);
}

static void test_counts_that_need_zip64(void)
{
    achar_contents contents = plain_contents(UINT16_MAX - 1, 1);
    /* With the manifest and the checksums, that is the count that saturates, and one more. */
    for (int i = 0; i < 2; i++, contents.tensor_count--) {
        achar_reader *reader = reopened(&contents);
        size_t last = contents.tensor_count - 1;
        CHECK(reader->table.member_count == contents.tensor_count + 2);
        CHECK_OK(check_tensor(reader, &reader->table.entries[last], &contents.tensors[last], &err),
                 err);
        achar_reader_close(reader);
    }
}

static void test_snapshot(void)
{
    achar_contents contents = small_contents();
    unsigned char *changing = (unsigned char *)(uintptr_t)contents.tensors[0].address;
    achar_plan *plan;
    achar_pages pages = {0};
    CHECK_OK(achar_plan_new(&plan, &contents, &err), err);
    CHECK_OK(achar_plan_snapshot(plan, &pages, NULL, &err), err);
    changing[0] ^= 1;
    CHECK_OK(achar_plan_write_path(plan, "saved.npz", &(achar_write_options){0}, &err), err);
    changing[0] ^= 1;
    check_file("saved.npz", &contents);
    achar_plan_free(plan);
    achar_pages_free(&pages);
}

static void test_what_could_not_be_read_back_is_not_written(void)
{
    const char *extras[] = {"{\"metadata\":{\"loss\":NaN}}", "{\"tensors\":[]}", "[]", "{} {}"};
    for (size_t i = 0; i < ACHAR_COUNT(extras); i++) {
        achar_contents contents = {.extra_json = {extras[i], strlen(extras[i])}};
        CHECK(save_to("refused.npz", &contents, false, &err) == ACHAR_E_ARGUMENT);
    }
    achar_buffer descr = {0};
    achar_buffer_put_text(&descr, "[('");
    achar_buffer_fill(&descr, 'f', ACHAR_MIB);
    achar_buffer_put_text(&descr, "', '<i4')]");
    achar_tensor tensors[] = {
        tensor_at("wide", achar_buffer_text(&descr), noise(4), SHAPE(1), NULL)};
    CHECK(save_to("refused.npz", CONTENTS(tensors), false, &err) == ACHAR_E_LIMIT);
    achar_buffer_free(&descr);
}

int main(int argc, char **argv)
{
    enter_scratch_folder();
    test_small_archives(argc > 1 ? argv[1] : NULL);
    test_every_type();
    test_members_around_block_and_chunk_edges();
    test_sharing();
    test_random_views();
    test_orders_and_lazy_bits();
    test_names();
    test_counts_that_need_zip64();
    test_snapshot();
    test_what_could_not_be_read_back_is_not_written();
    return 0;
}
