#include "support.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <unistd.h>

static achar_arena arena;
static achar_buffer scratch;
static pid_t scratch_owner;

static int remove_one(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

static void remove_scratch_folder(void)
{
    if (getpid() == scratch_owner)
        (void)nftw(achar_buffer_text(&scratch), remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

void enter_scratch_folder(void)
{
    const char *parent = getenv("TMPDIR");
    achar_buffer_printf(&scratch, "%s/achar-test-XXXXXX", parent ? parent : "/tmp");
    CHECK(achar_buffer_text(&scratch) && mkdtemp((char *)scratch.data));
    scratch_owner = getpid();
    CHECK(atexit(remove_scratch_folder) == 0 && chdir((char *)scratch.data) == 0);
}

size_t count_files(const char *folder)
{
    DIR *listing = opendir(folder);
    CHECK(listing);
    size_t count = 0;
    while (readdir(listing))
        count++;
    CHECK(closedir(listing) == 0);
    return count - 2;
}

size_t count_descriptors(void)
{
    size_t count = 0;
    for (int fd = 0; fd < 64; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

achar_buffer read_file(const char *path)
{
    achar_input input;
    achar_error err;
    achar_buffer file = {0};
    CHECK_OK(achar_input_open_path(&input, path, &err), err);
    CHECK(achar_buffer_extend(&file, input.size));
    CHECK_OK(achar_input_read(&input, 0, file.data, file.size, &err), err);
    achar_input_close(&input);
    return file;
}

void write_file(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "wb");
    CHECK(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

achar_buffer read_seed(const char *name)
{
    const char *corpus = getenv("CORPUS");
    achar_buffer path = {0};
    CHECK(corpus);
    achar_buffer_printf(&path, "%s/file/%s", corpus, name);
    achar_buffer file = read_file(achar_buffer_text(&path));
    achar_buffer_free(&path);
    return file;
}

size_t position_of(const achar_buffer *file, const char *text)
{
    const unsigned char *found = memmem(file->data, file->size, text, strlen(text));
    CHECK(found);
    return (size_t)(found - file->data);
}

void *lasting(size_t size)
{
    void *memory = achar_arena_array(&arena, size, 1);
    CHECK(memory);
    return memory;
}

unsigned char *noise(size_t size)
{
    static uint64_t state = 1;
    unsigned char *bytes = lasting(size + sizeof state);
    for (size_t i = 0; i < size; i += sizeof state) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        memcpy(bytes + i, &(uint64_t){state ^ state >> 32}, sizeof state);
    }
    return bytes;
}

achar_tensor tensor_at(const char *name, const char *dtype, const void *data, size_t ndim,
                       const uint64_t *shape, const int64_t *strides)
{
    achar_error err;
    achar_view view = {.dtype = achar_dtype_named(dtype, strlen(dtype)),
                       .ndim = ndim,
                       .shape = achar_arena_copy(&arena, shape, ndim * sizeof *shape)};
    if (!view.dtype)
        CHECK_OK(achar_dtype_from_descr(&view.dtype, &arena, dtype, strlen(dtype), NULL, &err),
                 err);
    int64_t dense[ACHAR_MAX_DIMS];
    CHECK(achar_dense_strides(&view, NULL, false, dense));
    view.strides = achar_arena_copy(&arena, strides ? strides : dense, ndim * sizeof *strides);
    achar_bytes text = {achar_arena_text(&arena, name, strlen(name)), strlen(name)};
    return (achar_tensor){.names = achar_arena_copy(&arena, &text, sizeof text),
                          .name_count = 1,
                          .view = view,
                          .address = (uintptr_t)data};
}

#define TEXT(literal) {literal, sizeof(literal) - 1}

achar_contents small_contents(void)
{
    static const achar_bytes tied[] = {TEXT("embed"), TEXT("head")};
    static const achar_attachment note = {"note", TEXT("attached")};
    const unsigned char *weight = noise(24), *shared = noise(12);
    achar_tensor tensors[] = {
        tensor_at("", "float32", weight, SHAPE(2, 3), NULL),
        tensor_at("row", "float32", weight + 12, SHAPE(3), NULL),
        tensor_at("left", "int16", shared, SHAPE(4), NULL),
        tensor_at("right", "int16", shared + 4, SHAPE(4), NULL),
        tensor_at("turned", "bfloat16", noise(16), SHAPE(2, 2, 2), STRIDES(2, 8, 4)),
        tensor_at("record", "[('x', '>i2', (2,)), ('y', '<U1')]", noise(16), SHAPE(2), NULL),
    };
    tensors[0].names = tied;
    tensors[0].name_count = ACHAR_COUNT(tied);
    tensors[4].traits = (achar_traits){.kind = ACHAR_KIND_TORCH, .device = "cuda:0"};
    return (achar_contents){.tensors = achar_arena_copy(&arena, tensors, sizeof tensors),
                            .tensor_count = ACHAR_COUNT(tensors),
                            .pickle = TEXT("\x80\5K\0Q\x8c\6object\x86."),
                            .modules = TEXT("\x80\5}."),
                            .attachments = &note,
                            .attachment_count = 1,
                            .extra_json = TEXT("{\"metadata\":{\"epoch\":3}}")};
}

static const void *weights(size_t count)
{
    unsigned char *values = noise(4 * count);
    for (size_t i = 0; i < count; i++)
        values[4 * i + 3] = (values[4 * i + 3] & 0x81) | 0x3C;
    return values;
}

achar_contents contents_with_weights(size_t count)
{
    achar_contents contents = small_contents();
    *(achar_tensor *)&contents.tensors[contents.tensor_count - 1] =
        tensor_at("weights", "float32", weights(count), SHAPE(count), NULL);
    return contents;
}

achar_contents plain_contents(size_t count, size_t size)
{
    achar_tensor *tensors = lasting(count * sizeof *tensors);
    for (size_t i = 0; i < count; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "t%zu", i);
        tensors[i] = tensor_at(name, "uint8", noise(size), SHAPE(size), NULL);
    }
    return (achar_contents){.tensors = tensors, .tensor_count = count};
}

achar_status save_to(const char *path, const achar_contents *contents, uint16_t method,
                     achar_error *err)
{
    achar_plan *plan;
    achar_write_options options = {.method = method, .durable = true};
    achar_status status = achar_plan_new(&plan, contents, err);
    if (status == ACHAR_OK)
        status = achar_plan_write_path(plan, path, &options, err);
    achar_plan_free(plan);
    return status;
}

static achar_status append(void *file, const void *bytes, size_t size, achar_error *err)
{
    achar_buffer_put(file, bytes, size);
    return ((achar_buffer *)file)->failed ? achar_fail_memory(err) : ACHAR_OK;
}

static achar_status patch(void *context, uint64_t offset, const void *bytes, size_t size,
                          achar_error *err)
{
    (void)err;
    achar_buffer *file = context;
    CHECK(achar_within(offset, size, file->size));
    memcpy(file->data + offset, bytes, size);
    return ACHAR_OK;
}

achar_buffer saved(const achar_contents *contents, route way)
{
    achar_error err;
    static const uint16_t methods[ROUTE_COUNT] = {[TO_PATH_COMPRESSED] = ACHAR_DEFLATED,
                                                  [TO_UNSEEKABLE_COMPRESSED] = ACHAR_DEFLATED,
                                                  [TO_PATH_AS_FLOATS] = ACHAR_FLOATS,
                                                  [TO_UNSEEKABLE_AS_FLOATS] = ACHAR_FLOATS};
    achar_write_options options = {.method = methods[way]};
    achar_buffer file = {0};
    achar_sink sink = {
        .write = append, .patch = way == TO_SEEKABLE ? patch : NULL, .context = &file};
    achar_plan *plan;
    CHECK_OK(achar_plan_new(&plan, contents, &err), err);
    if (way == TO_PATH || way == TO_PATH_COMPRESSED || way == TO_PATH_AS_FLOATS) {
        CHECK_OK(achar_plan_write_path(plan, "saved.npz", &options, &err), err);
        file = read_file("saved.npz");
    } else {
        CHECK_OK(achar_plan_write_sink(plan, &sink, &options, &err), err);
    }
    achar_plan_free(plan);
    return file;
}

static void check_values(const achar_tensor *tensor, const unsigned char *values)
{
    const achar_view *view = &tensor->view;
    const unsigned char *first = (const unsigned char *)(uintptr_t)tensor->address;
    uint64_t size = view->dtype->size, nbytes = achar_view_nbytes(view);
    if (view->ndim == 1 && view->strides[0] == (int64_t)size) {
        CHECK(!nbytes || memcmp(values, first, nbytes) == 0);
        return;
    }
    for (uint64_t done = 0; done < nbytes; done += size) {
        int64_t offset = 0;
        for (uint64_t dim = view->ndim, index = done / size; dim-- > 0; index /= view->shape[dim])
            offset += (int64_t)(index % view->shape[dim]) * view->strides[dim];
        CHECK(memcmp(values + done, first + offset, size) == 0);
    }
}

achar_status check_tensor(const achar_reader *reader, const achar_entry *entry,
                          const achar_tensor *tensor, achar_error *err)
{
    const achar_view *view = &tensor->view;
    CHECK(achar_dtype_equal(entry->view.dtype, view->dtype) && entry->view.ndim == view->ndim);
    CHECK(memcmp(entry->view.shape, view->shape, view->ndim * sizeof *view->shape) == 0);
    size_t size = achar_view_nbytes(view);
    unsigned char *values = malloc(size + 1);
    CHECK(values);
    achar_status status = achar_read_values(reader, entry, 0, values, size, NULL, err);
    if (status == ACHAR_OK)
        check_values(tensor, values);
    free(values);
    return status;
}

static achar_status check_blob(const achar_reader *reader, size_t member, achar_bytes blob,
                               achar_error *err)
{
    CHECK((member == ACHAR_NONE) == !blob.data);
    unsigned char *data = NULL;
    size_t size = 0;
    achar_status status =
        blob.data ? achar_read_member(reader, member, &data, &size, err) : ACHAR_OK;
    CHECK(!data || (size == blob.size && memcmp(data, blob.data, size) == 0));
    achar_free(data);
    return status;
}

achar_status check_contents(const achar_reader *reader, const achar_contents *contents,
                            achar_error *err)
{
    CHECK(strcmp(reader->format->name, "achar") == 0);
    CHECK(reader->table.entry_count == contents->tensor_count);
    achar_status status = check_blob(reader, reader->pickle, contents->pickle, err);
    if (status == ACHAR_OK)
        status = check_blob(reader, reader->modules, contents->modules, err);
    for (size_t i = 0; status == ACHAR_OK && i < contents->attachment_count; i++) {
        const achar_attachment *attachment = &contents->attachments[i];
        status = check_blob(reader, achar_reader_find_attachment(reader, attachment->name),
                            attachment->bytes, err);
    }
    for (size_t i = 0; status == ACHAR_OK && i < contents->tensor_count; i++)
        status = check_tensor(reader, &reader->table.entries[i], &contents->tensors[i], err);
    return status;
}

void check_file(const char *path, const achar_contents *contents)
{
    achar_reader *reader;
    achar_verdict verdict;
    achar_error err;
    CHECK_OK(achar_reader_open_path(&reader, path, &err), err);
    CHECK_OK(check_contents(reader, contents, &err), err);
    CHECK_OK(achar_reader_verify(reader, &verdict, NULL, &err), err);
    CHECK(verdict.finding_count == 0 && verdict.unchecked_bytes == 0);
    achar_verdict_free(&verdict);
    achar_reader_close(reader);
}
