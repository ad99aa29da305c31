/* Checks achar_convert of achar.h: its options, its reports, and what a failure leaves. */
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "faults.h"
#include "support.h"

#define OPTIONS(...)                                                                               \
    (&(achar_convert_options){.struct_size = sizeof(achar_convert_options), __VA_ARGS__})

static achar_error err;

/* A step of a run, with two tied weights and an optimizer. */
static void make_run(void)
{
    static const float weight[] = {1, 2}, moment[] = {3, 4};
    static const char record[] = "{\"net\":{\"weights\":[\"a.weight\"],\"files\":{"
                                 "\"config.json\":\"{\\\"model_type\\\":\\\"m\\\"}\","
                                 "\"../escape.json\":\"{}\"}}}";
    achar_tensor tensors[] = {tensor_at("net.a.weight", "float32", weight, SHAPE(2), NULL),
                              tensor_at("net.b.weight", "float32", weight, SHAPE(2), NULL),
                              tensor_at("opt.state.0.exp_avg", "float32", moment, SHAPE(2), NULL)};
    achar_contents contents = {.tensors = tensors, .tensor_count = 3};
    CHECK_OK(save_to("plain.npz", &contents, 0, &err), err);
    contents.attachments = &(achar_attachment){"models", {record, strlen(record)}};
    contents.attachment_count = 1;
    CHECK(mkdir("run", 0777) == 0);
    CHECK_OK(save_to("run/step-000000001.npz", &contents, 0, &err), err);
}

static void check_first(const char *path, size_t count, const char *name, const char *dtype)
{
    achar_archive *archive;
    achar_tensor_info info = {.struct_size = sizeof info};
    CHECK_OK(achar_archive_open(&archive, path, &err), err);
    CHECK_OK(achar_tensor_describe(archive, 0, &info, &err), err);
    CHECK(achar_archive_count(archive) == count);
    CHECK(strcmp(info.name, name) == 0 && strcmp(info.dtype, dtype) == 0);
    achar_archive_close(archive);
}

static void log_event(void *context, achar_convert_event event, const char *text,
                      const char *new_name)
{
    if (event == ACHAR_EVENT_RENAMED)
        achar_buffer_printf(context, "%s>%s ", text, new_name);
    else if (event == ACHAR_EVENT_LEFT_TENSOR)
        achar_buffer_printf(context, "-%s ", text);
    else if (event == ACHAR_EVENT_LEFT_VALUE || event == ACHAR_EVENT_LEFT_METADATA)
        achar_buffer_printf(context, "-%s:%s ", event == ACHAR_EVENT_LEFT_VALUE ? "value" : "key",
                            text);
}

static void test_options_and_reports(void)
{
    achar_buffer log = {0};
    achar_convert_options *options =
        OPTIONS(.flags = ACHAR_CONVERT_DRY_RUN, .select = (const char *[]){"net.*"},
                .select_count = 1, .exclude = (const char *[]){"*.b.*"}, .exclude_count = 1,
                .strip_prefix = "net.", .dtype = "bfloat16", .metadata = "{\"by\": \"me\"}",
                .report = log_event, .context = &log);
    CHECK_OK(achar_convert("plain.npz", "a.safetensors", options, &err), err);
    CHECK(access("a.safetensors", F_OK) != 0);
    CHECK(!strcmp(achar_buffer_text(&log),
                  "net.a.weight>a.weight -net.b.weight -opt.state.0.exp_avg "));
    options->flags = 0;
    CHECK_OK(achar_convert("plain.npz", "a.safetensors", options, &err), err);
    check_first("a.safetensors", 1, "a.weight", "bfloat16");
    CHECK(achar_convert("plain.npz", "a.safetensors", NULL, &err) == ACHAR_E_IO);
    CHECK(err.system_errno == EEXIST);
    CHECK_OK(achar_convert("a.safetensors", NULL, OPTIONS(.dtype = "float64"), &err), err);
    check_first("a.safetensors", 1, "a.weight", "float64");
    achar_buffer file = read_file("a.safetensors");
    (void)position_of(&file, "\"by\":\"me\"");
    CHECK_OK(
        achar_convert("plain.npz", "a.safetensors", OPTIONS(.flags = ACHAR_CONVERT_FORCE), NULL),
        err);
    check_first("a.safetensors", 3, "net.a.weight", "float32");
    achar_buffer_free(&file);
    achar_buffer_free(&log);
}

static void test_lost_values_and_metadata_are_reported(void)
{
    static const char pickle[] = "(dVstep\nI7\ns.", extra[] = "{\"metadata\":{\"by\":1}}";
    achar_tensor tensor = tensor_at("w", "float32", (float[]){1}, SHAPE(1), NULL);
    achar_contents contents = {.tensors = &tensor,
                               .tensor_count = 1,
                               .pickle = {pickle, strlen(pickle)},
                               .extra_json = {extra, strlen(extra)}};
    CHECK_OK(save_to("object.npz", &contents, 0, &err), err);
    achar_buffer log = {0};
    achar_convert_options *options = OPTIONS(.report = log_event, .context = &log);
    CHECK_OK(achar_convert("object.npz", "object.pt", options, &err), err);
    CHECK(!strcmp(achar_buffer_text(&log), "-value:step -key:by "));
    achar_buffer_free(&log);
}

static void test_the_output_is_no_more_readable_than_the_input(void)
{
    static const struct {
        mode_t input, umask, output;
        const char *path;
    } cases[] = {{0644, 0022, 0644, "public.npz"},
                 {0644, 0027, 0640, "masked.npz"},
                 {0640, 0022, 0600, "private.npz"},
                 {0640, 0022, 0640, "public.npz"}};
    for (size_t i = 0; i < ACHAR_COUNT(cases); i++) {
        CHECK(chmod("plain.npz", cases[i].input) == 0);
        mode_t previous = umask(cases[i].umask);
        achar_convert_options *options = OPTIONS(.flags = ACHAR_CONVERT_FORCE);
        CHECK_OK(achar_convert("plain.npz", cases[i].path, options, &err), err);
        (void)umask(previous);
        struct stat info;
        CHECK(stat(cases[i].path, &info) == 0 && (info.st_mode & 0777) == cases[i].output);
    }
}

static void test_bad_options(void)
{
    struct {
        achar_convert_options known;
        uint64_t later;
    } newer = {{.struct_size = sizeof newer}, 1};
    const achar_convert_options *bad[] = {
        &(achar_convert_options){0}, &newer.known,
        OPTIONS(.flags = 1U << 30),  OPTIONS(.dtype = "int8"),
        OPTIONS(.metadata = "[1]"),  OPTIONS(.flags = ACHAR_CONVERT_COMPRESS)};
    for (size_t i = 0; i < ACHAR_COUNT(bad); i++)
        CHECK(achar_convert("plain.npz", "b.safetensors", bad[i], NULL) == ACHAR_E_ARGUMENT);
    newer.later = 0;
    CHECK_OK(achar_convert("plain.npz", "b.safetensors", &newer.known, &err), err);
}

static int cancel(void *context, uint64_t done, uint64_t total)
{
    (void)context, (void)done, (void)total;
    return 1;
}

static void test_a_failed_publication_leaves_all_or_nothing(const char *input, const char *folder)
{
    size_t files = count_files("."), descriptors = count_descriptors();
    CHECK(achar_convert(input, folder, OPTIONS(.progress = cancel), &err) == ACHAR_E_CANCELLED);
    CHECK(count_files(".") == files);
    achar_convert_options *options =
        OPTIONS(.dtype = "float16", .shard_size = 4, .metadata = "{\"a\": 1}");
    options->flags = ACHAR_CONVERT_FORCE;
    achar_status status = ACHAR_E_MEMORY;
    for (size_t number = 1; status != ACHAR_OK; number++) {
        begin_fault((fault){.call = "memory", .number = number, .lasting = true});
        status = achar_convert(input, folder, options, &err);
        CHECK(end_fault() || status == ACHAR_OK);
        CHECK(count_descriptors() == descriptors);
        if (count_files(".") > files) /* making the report may fail after the write */
            check_first(folder, 1, "a.weight", "float16");
    }
    CHECK(count_files(".") == files + 1);
}

int main(void)
{
    enter_scratch_folder();
    make_run();
    test_options_and_reports();
    test_lost_values_and_metadata_are_reported();
    test_the_output_is_no_more_readable_than_the_input();
    test_bad_options();
    test_a_failed_publication_leaves_all_or_nothing("plain.npz", "bare/");
    test_a_failed_publication_leaves_all_or_nothing("run", "model/");
    achar_buffer config = read_file("model/config.json");
    (void)position_of(&config, "\"dtype\": \"float16\"");
    achar_buffer_free(&config);
    return 0;
}
