/* Lists the tensors of a checkpoint, with the mean of each that is float32.
 *
 *     cc summarize.c $(pkg-config --cflags --libs achar) -o summarize
 *     ./summarize run.npz
 */
#include <achar.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static achar_status print_mean(const achar_archive *archive, size_t index, uint64_t nbytes,
                               achar_error *err)
{
    static float values[1 << 18];
    double sum = 0, count = 0;
    for (uint64_t done = 0; done < nbytes; done += sizeof values) {
        size_t size = nbytes - done < sizeof values ? (size_t)(nbytes - done) : sizeof values;
        achar_status status = achar_tensor_read(archive, index, done, values, size, err);
        if (status != ACHAR_OK)
            return status;
        for (size_t i = 0; i < size / sizeof *values; i++, count++)
            sum += values[i];
    }
    printf(" mean %g", sum / count);
    return ACHAR_OK;
}

/* Text from a file may hold characters that a terminal would act on. */
static void print_safely(FILE *stream, const char *text)
{
    for (; *text; text++)
        (void)fputc(*text >= ' ' && *text <= '~' ? *text : '?', stream);
}

static achar_status print_tensor(const achar_archive *archive, size_t index, achar_error *err)
{
    achar_tensor_info info = {.struct_size = sizeof info};
    achar_status status = achar_tensor_describe(archive, index, &info, err);
    if (status != ACHAR_OK)
        return status;
    print_safely(stdout, info.name);
    printf(" %s [", info.dtype);
    for (size_t i = 0; i < info.ndim; i++)
        printf("%s%" PRIu64, i ? ", " : "", info.shape[i]);
    printf("]");
    if (strcmp(info.descr, "'<f4'") == 0 && info.nbytes)
        status = print_mean(archive, index, info.nbytes, err);
    printf("\n");
    return status;
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        (void)fputs("usage: summarize FILE\n", stderr);
        return 2;
    }
    achar_archive *archive;
    achar_error err;
    achar_status status = achar_archive_open(&archive, argv[1], &err);
    for (size_t i = 0; status == ACHAR_OK && i < achar_archive_count(archive); i++)
        status = print_tensor(archive, i, &err);
    achar_archive_close(archive);
    if (status != ACHAR_OK) {
        print_safely(stderr, err.message);
        (void)fputc('\n', stderr);
    }
    return status != ACHAR_OK;
}
