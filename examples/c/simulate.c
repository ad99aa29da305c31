/* Simulates heat that random sparks add to a plate. It saves its state every 100 steps, and resumes
 * from the file if that exists, with the same result to the bit as a run that was never stopped.
 *
 *     cc simulate.c $(pkg-config --cflags --libs achar) -o simulate
 *     ./simulate plate.npz 50000
 */
#include <achar.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    SIDE = 48,
    SAVE_EVERY = 100,
};

typedef struct plate {
    double heat[SIDE][SIDE];
    uint64_t step;
    uint64_t random; /* the generator's state */
} plate;

static int draw(plate *p, int limit)
{
    p->random = p->random * 6364136223846793005U + 1442695040888963407U;
    return (int)(p->random >> 33) % limit;
}

static void advance(plate *p)
{
    for (int y = 1; y < SIDE - 1; y++)
        for (int x = 1; x < SIDE - 1; x++)
            p->heat[y][x] += 0.1 * (p->heat[y - 1][x] + p->heat[y + 1][x] + p->heat[y][x - 1] +
                                    p->heat[y][x + 1] - 4 * p->heat[y][x]);
    int y = 1 + draw(p, SIDE - 2), x = 1 + draw(p, SIDE - 2);
    p->heat[y][x] += 1;
    p->step++;
}

/* The old file stays until the new one is complete, so the program may be killed at any time. */
static achar_status save(const plate *p, const char *path, achar_error *err)
{
    char metadata[96];
    (void)snprintf(metadata, sizeof metadata, "{\"step\": %" PRIu64 ", \"random\": %" PRIu64 "}",
                   p->step, p->random);
    const uint64_t shape[] = {SIDE, SIDE};
    achar_writer *writer;
    achar_status status = achar_writer_new(&writer, err);
    if (status == ACHAR_OK)
        status = achar_writer_add(writer, "fields/heat", "float64", shape, 2, p->heat, err);
    if (status == ACHAR_OK)
        status = achar_writer_set_metadata(writer, metadata, err);
    if (status == ACHAR_OK)
        status = achar_writer_save(writer, path, 0, err);
    achar_writer_free(writer);
    return status;
}

static achar_status read_heat(plate *p, const achar_archive *archive, achar_error *err)
{
    size_t index;
    achar_tensor_info info = {.struct_size = sizeof info};
    achar_status status = achar_archive_find(archive, "fields/heat", &index, err);
    if (status == ACHAR_OK)
        status = achar_tensor_describe(archive, index, &info, err);
    if (status != ACHAR_OK)
        return status;
    if (info.dtype_id != ACHAR_DTYPE_FLOAT64 || info.flags & ACHAR_TENSOR_BIG_ENDIAN ||
        info.ndim != 2 || info.shape[0] != SIDE || info.shape[1] != SIDE) {
        (void)snprintf(err->message, sizeof err->message, "the file has another kind of plate");
        return ACHAR_E_ARGUMENT;
    }
    return achar_tensor_read(archive, index, 0, p->heat, sizeof p->heat, err);
}

/* Only a missing file means a fresh start. A damaged one is an error, and is not overwritten. */
static achar_status resume(plate *p, const char *path, achar_error *err)
{
    achar_archive *archive;
    achar_status status = achar_archive_open(&archive, path, err);
    if (status == ACHAR_E_IO && err->system_errno == ENOENT)
        return ACHAR_OK;
    if (status == ACHAR_OK)
        status = read_heat(p, archive, err);
    if (status == ACHAR_OK)
        status = achar_archive_get_uint64(archive, ACHAR_IN_METADATA, "step", &p->step, err);
    if (status == ACHAR_OK)
        status = achar_archive_get_uint64(archive, ACHAR_IN_METADATA, "random", &p->random, err);
    achar_archive_close(archive);
    return status;
}

int main(int argc, char **argv)
{
    uint64_t steps = argc == 3 ? strtoull(argv[2], NULL, 10) : 0;
    if (!steps) {
        (void)fputs("usage: simulate FILE STEPS\n", stderr);
        return 2;
    }
    static plate p = {.random = 1};
    achar_error err;
    achar_status status = resume(&p, argv[1], &err);
    uint64_t first = p.step;
    while (status == ACHAR_OK && p.step < steps) {
        advance(&p);
        if (p.step % SAVE_EVERY == 0 || p.step == steps)
            status = save(&p, argv[1], &err);
    }
    if (status != ACHAR_OK) {
        (void)fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    printf("ran from step %" PRIu64 " to %" PRIu64 "\n", first, p.step);
    return 0;
}
