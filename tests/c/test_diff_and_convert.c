/* Checks what achar_diff_files reports and what achar_convert_rows writes, in every format. */
#include <math.h>
#include <unistd.h>

#include "ops/convert/convert.h"
#include "ops/diff/diff.h"
#include "support.h"

#define FLOATS(...) ((float[]){__VA_ARGS__})

static achar_error err;

typedef struct file {
    achar_reader *reader;
    achar_name_list names;
} file;

static file open_file(const char *path)
{
    file f;
    CHECK_OK(achar_reader_open_path(&f.reader, path, &err), err);
    CHECK_OK(achar_name_list_read(&f.names, f.reader, &err), err);
    return f;
}

static void close_file(file *f)
{
    achar_name_list_free(&f->names);
    achar_reader_close(f->reader);
}

static file save_and_open(const char *path, const achar_tensor *tensors, size_t count)
{
    achar_contents contents = {.tensors = tensors, .tensor_count = count};
    CHECK_OK(save_to(path, &contents, false, &err), err);
    return open_file(path);
}

static void check_difference(const achar_difference *found, const achar_difference *expected)
{
    CHECK(strcmp(found->name, expected->name) == 0 && found->kind == expected->kind);
    CHECK(!found->a == (found->kind == ACHAR_ADDED) && !found->b == (found->kind == ACHAR_REMOVED));
    if (found->kind == ACHAR_CHANGED)
        CHECK(found->elements == expected->elements && found->largest == expected->largest);
}

static void check_diff(const file *a, const file *b, achar_diff_options options, size_t same_count,
                       const achar_difference *expected, size_t count)
{
    achar_diff diff;
    CHECK_OK(achar_diff_files(&diff, &a->names, &b->names, &options, &err), err);
    CHECK(diff.same_count == same_count && diff.count == count);
    for (size_t i = 0; i < count; i++)
        check_difference(&diff.differences[i], &expected[i]);
    achar_diff_free(&diff);
}

static void test_each_kind_of_difference(void)
{
    const achar_tensor before[] = {
        tensor_at("same", "float32", FLOATS(1, NAN, 3, 4), SHAPE(2, 2), NULL),
        tensor_at("gone", "float32", FLOATS(1), SHAPE(1), NULL),
        tensor_at("shape", "float32", FLOATS(1, 2), SHAPE(2), NULL),
        tensor_at("nan", "float32", FLOATS(1, 2), SHAPE(2), NULL),
        tensor_at("count", "int64", (int64_t[]){INT64_MAX, -1}, SHAPE(2), NULL),
        tensor_at("near", "float32", FLOATS(1, 2, 3), SHAPE(3), NULL),
        tensor_at("type", "float32", FLOATS(5), SHAPE(1), NULL),
    };
    const achar_tensor after[] = {
        tensor_at("new", "float32", FLOATS(1), SHAPE(1), NULL),
        tensor_at("type", "float64", (double[]){5}, SHAPE(1), NULL),
        tensor_at("near", "float32", FLOATS(1.25F, 2, 3.5F), SHAPE(3), NULL),
        tensor_at("count", "int64", (int64_t[]){INT64_MAX - 1, 2}, SHAPE(2), NULL),
        tensor_at("nan", "float32", FLOATS(1, NAN), SHAPE(2), NULL),
        tensor_at("shape", "float32", FLOATS(1, 2), SHAPE(1, 2), NULL),
        tensor_at("same", "float32", FLOATS(1, 3, NAN, 4), SHAPE(2, 2), STRIDES(4, 8)),
    };
    file a = save_and_open("a.npz", before, ACHAR_COUNT(before));
    file b = save_and_open("b.npz", after, ACHAR_COUNT(after));
    achar_difference expected[] = {
        {ACHAR_REMOVED, .name = "gone"},
        {ACHAR_RESHAPED, .name = "shape"},
        {ACHAR_CHANGED, "nan", .elements = 1, .largest = INFINITY},
        {ACHAR_CHANGED, "count", .elements = 2, .largest = 3},
        {ACHAR_CHANGED, "near", .elements = 2, .largest = 0.5},
        {ACHAR_CHANGED, "type", .elements = 0, .largest = 0},
        {ACHAR_ADDED, .name = "new"},
    };
    check_diff(&a, &a, (achar_diff_options){0}, 7, NULL, 0);
    check_diff(&a, &b, (achar_diff_options){0}, 1, expected, 7);

    /* Within the tolerance, "type" agrees, and so does the first element of "near". */
    expected[4].elements = 1;
    expected[5] = expected[6];
    check_diff(&a, &b, (achar_diff_options){.tolerant = true, .atol = 0.25}, 2, expected, 6);
    close_file(&a);
    close_file(&b);
}

static void test_a_diff_says_which_file_is_damaged(void)
{
    achar_tensor tensor = tensor_at("text", "uint8", "some values", SHAPE(11), NULL);
    file valid = save_and_open("a.npz", &tensor, 1);
    achar_buffer bytes = read_file("a.npz");
    bytes.data[position_of(&bytes, "some values")] ^= 1;
    write_file("b.npz", bytes.data, bytes.size);
    file damaged = open_file("b.npz");
    const achar_name_list *sides[] = {&valid.names, &damaged.names};
    for (size_t side = 0; side < 2; side++) {
        achar_diff diff;
        CHECK(achar_diff_files(&diff, sides[1 - side], sides[side], &(achar_diff_options){0},
                               &err) == ACHAR_E_CORRUPT);
        CHECK(diff.failed_side == side);
        achar_diff_free(&diff);
    }
    achar_buffer_free(&bytes);
    close_file(&valid);
    close_file(&damaged);
}

/* The caller frees the conversion. */
static achar_status convert(const file *input, const char *path, achar_convert_settings options,
                            achar_conversion *conversion)
{
    CHECK_OK(achar_target_of(path, &options.output.target, &err), err);
    return achar_convert_rows(&input->names, path, &options, conversion, &err);
}

static void check_holds(const file *f, const achar_tensor *tensors, size_t count)
{
    CHECK(f->names.count == count);
    for (const achar_tensor *t = tensors; t < tensors + count; t++) {
        size_t index = achar_reader_find(f->reader, t->names->data, t->names->size);
        CHECK(index != ACHAR_NONE);
        CHECK_OK(check_tensor(f->reader, &f->reader->table.entries[index], t, &err), err);
    }
}

static void test_a_copy_has_the_same_values(const char *path, const char *format)
{
    const achar_tensor tensors[] = {
        tensor_at("turned", "float32", noise(24), SHAPE(2, 3), STRIDES(4, 8)),
        tensor_at("large", "int16", noise(1 << 21), SHAPE(1 << 20), NULL),
    };
    file input = save_and_open("a.npz", tensors, 2);
    achar_conversion conversion;
    CHECK_OK(convert(&input, path, (achar_convert_settings){0}, &conversion), err);
    CHECK(conversion.tensor_count == 2 && !conversion.left_out_count && !conversion.note_count);
    CHECK(conversion.kept_object == (strcmp(format, "achar") == 0));
    file output = open_file(path);
    CHECK(strcmp(output.reader->format->name, format) == 0);
    check_holds(&output, tensors, 2);
    check_diff(&input, &output, (achar_diff_options){0}, 2, NULL, 0);
    achar_conversion_free(&conversion);
    close_file(&input);
    close_file(&output);
}

static void test_tensors_are_selected_renamed_and_cast(const char *path)
{
    const achar_tensor before[] = {
        tensor_at("net._orig_mod.weight", "float32", FLOATS(1, -2.5F), SHAPE(2), NULL),
        tensor_at("net._orig_mod.bias", "float32", FLOATS(3), SHAPE(1), NULL),
        tensor_at("net._orig_mod.count", "int32", (int32_t[]){257}, SHAPE(1), NULL),
    };
    const achar_tensor after[] = {
        tensor_at("weight", "bfloat16", (uint16_t[]){0x3F80, 0xC020}, SHAPE(2), NULL),
        tensor_at("count", "int32", (int32_t[]){257}, SHAPE(1), NULL),
    };
    achar_convert_settings options = {.output.dtype = after[0].view.dtype,
                                      .exclude = {(const char *[]){"*.bias"}, 1},
                                      .unwrap = true,
                                      .strip_prefix = "net.",
                                      .weights_only = true};
    file input = save_and_open("a.npz", before, 3);
    achar_conversion conversion;
    CHECK_OK(convert(&input, path, options, &conversion), err);
    CHECK(!conversion.kept_object && conversion.tensor_count == 2);
    CHECK(conversion.left_out_count == 1);
    CHECK(strcmp(conversion.left_out[0], "net._orig_mod.bias") == 0);
    file output = open_file(path);
    check_holds(&output, after, 2);
    achar_conversion_free(&conversion);
    close_file(&input);
    close_file(&output);
}

static void test_names_that_would_collide_write_nothing(void)
{
    const achar_tensor tensors[] = {
        tensor_at("weight", "float32", FLOATS(1), SHAPE(1), NULL),
        tensor_at("net.weight", "float32", FLOATS(2), SHAPE(1), NULL),
    };
    file input = save_and_open("a.npz", tensors, 2);
    achar_conversion conversion;
    achar_convert_settings options = {.strip_prefix = "net."};
    CHECK(convert(&input, "refused.pt", options, &conversion) == ACHAR_E_ARGUMENT);
    CHECK_CONTAINS(err.message, "'net.weight'");
    CHECK(access("refused.pt", F_OK) != 0);
    achar_conversion_free(&conversion);
    close_file(&input);
}

int main(void)
{
    static const struct {
        const char *path, *format;
    } outputs[] = {{"out.npz", "achar"}, {"out.safetensors", "safetensors"}, {"out.pt", "torch"}};
    enter_scratch_folder();
    test_each_kind_of_difference();
    test_a_diff_says_which_file_is_damaged();
    for (size_t i = 0; i < ACHAR_COUNT(outputs); i++) {
        test_a_copy_has_the_same_values(outputs[i].path, outputs[i].format);
        test_tensors_are_selected_renamed_and_cast(outputs[i].path);
    }
    test_names_that_would_collide_write_nothing();
    return 0;
}
