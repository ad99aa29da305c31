/* A language model's forward pass: an embedding, residual tanh layers and a tied head.
 *
 * Usage: engine FILE TOKEN... Prints the number of parameters, and then each token's logits. */
#include <achar.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    WIDEST = 256
};

static achar_archive *archive;
static achar_error err;

static void check(achar_status status)
{
    if (status != ACHAR_OK) {
        (void)fprintf(stderr, "%s\n", err.message);
        exit(1);
    }
}

static size_t setting(const char *name)
{
    uint64_t value;
    check(achar_archive_get_uint64(archive, ACHAR_IN_OBJECT, name, &value, &err));
    return value;
}

static void read_row(const char *name, size_t row, size_t width, float *values)
{
    size_t index;
    check(achar_archive_find(archive, name, &index, &err));
    check(achar_tensor_read_float32(archive, index, row * width, values, width, &err));
}

static float dot_row(const char *name, size_t row, size_t width, const float *x)
{
    float weights[WIDEST], sum = 0;
    read_row(name, row, width, weights);
    for (size_t i = 0; i < width; i++)
        sum += weights[i] * x[i];
    return sum;
}

static uint64_t count_parameters(void)
{
    uint64_t total = 0;
    for (size_t i = 0; i < achar_archive_count(archive); i++) {
        achar_tensor_info info = {.struct_size = sizeof info};
        check(achar_tensor_describe(archive, i, &info, &err));
        if (info.dtype_id == ACHAR_DTYPE_BFLOAT16 && !(info.flags & ACHAR_TENSOR_TIED))
            total += info.nbytes / info.item_size;
    }
    return total;
}

static void print_logits(size_t token)
{
    size_t width = setting("config.width"), layers = setting("config.layers");
    double scale;
    check(achar_archive_get_double(archive, ACHAR_IN_OBJECT, "config.scale", &scale, &err));
    float x[WIDEST], y[WIDEST];
    read_row("model.embed.weight", token, width, x);
    for (size_t layer = 0; layer < layers; layer++) {
        char name[64];
        (void)snprintf(name, sizeof name, "model.layers.%zu.bias", layer);
        read_row(name, 0, width, y);
        (void)snprintf(name, sizeof name, "model.layers.%zu.weight", layer);
        for (size_t i = 0; i < width; i++)
            y[i] += dot_row(name, i, width, x);
        for (size_t i = 0; i < width; i++)
            x[i] += tanhf(y[i]);
    }
    for (size_t i = 0, count = setting("config.vocabulary"); i < count; i++)
        printf("%.9g ", scale * dot_row("model.head.weight", i, width, x));
    printf("\n");
}

int main(int argc, char **argv)
{
    check(achar_archive_open(&archive, argv[1], &err));
    printf("%" PRIu64 "\n", count_parameters());
    for (int i = 2; i < argc; i++)
        print_logits(strtoul(argv[i], NULL, 10));
    achar_archive_close(archive);
    return 0;
}
