/* Calls each function of the header beside it, which is that of version 0.1.0. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "achar.h"

#define CHECK(condition) ((condition) ? (void)0 : (puts(#condition), exit(1)))

static const float values[] = {1, 2, 3, 4, 5, 6};
static char file[1 << 16];

static int serve(void *context, uint64_t offset, void *dst, size_t size)
{
    memcpy(dst, (char *)context + offset, size);
    return 0;
}

static void check_and_close(achar_archive *archive)
{
    achar_error err;
    size_t index;
    CHECK(achar_archive_find(archive, "none", &index, &err) == ACHAR_E_RANGE);
    CHECK(err.status == ACHAR_E_RANGE && strstr(err.message, "none"));
    CHECK(achar_archive_find(archive, "a%2Fw", &index, &err) == ACHAR_OK);
    CHECK(!strcmp(achar_archive_format(archive), "achar") && achar_archive_count(archive) == 1);
    CHECK(!strcmp(achar_archive_metadata(archive), "{\"step\": 7}"));

    /* The library's struct is longer now, and the rest of it must not be written. */
    achar_tensor_info infos[2], after;
    memset(infos, 0x55, sizeof infos);
    memset(&after, 0x55, sizeof after);
    infos->struct_size = sizeof *infos;
    CHECK(achar_tensor_describe(archive, index, infos, &err) == ACHAR_OK);
    CHECK(!memcmp((char *)&infos[1], (char *)&after, sizeof after));
    CHECK(!strcmp(infos->name, "a%2Fw") && !strcmp(infos->dtype, "float32"));
    CHECK(infos->ndim == 2 && infos->shape[1] == 3 && infos->nbytes == sizeof values);

    float last;
    const void *mapped;
    CHECK(achar_tensor_read(archive, index, 20, &last, 4, &err) == ACHAR_OK && last == 6);
    if (infos->flags & ACHAR_TENSOR_MAPPABLE)
        CHECK(achar_tensor_map(archive, index, &mapped, &err) == ACHAR_OK &&
              *(const float *)mapped == 1);
    CHECK(achar_archive_verify(archive, NULL, NULL, &err) == ACHAR_OK);
    CHECK(achar_archive_has_checksums(archive));
    achar_archive_close(archive);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    achar_writer *writer;
    CHECK(achar_writer_new(&writer, NULL) == ACHAR_OK);
    CHECK(!achar_writer_add(writer, "a/w", "float32", (uint64_t[]){2, 3}, 2, values, NULL));
    CHECK(achar_writer_set_metadata(writer, "{\"step\": 7}", NULL) == ACHAR_OK);
    CHECK(achar_writer_save(writer, argv[1], ACHAR_SAVE_NO_SYNC, NULL) == ACHAR_OK);
    achar_writer_free(writer);

    FILE *stream = fopen(argv[1], "rb");
    CHECK(stream);
    size_t size = fread(file, 1, sizeof file, stream);
    CHECK(fclose(stream) == 0);
    achar_archive *archive;
    CHECK(achar_archive_open(&archive, argv[1], NULL) == ACHAR_OK);
    check_and_close(archive);
    CHECK(achar_archive_open_memory(&archive, file, size, NULL) == ACHAR_OK);
    check_and_close(archive);
    CHECK(achar_archive_open_callback(&archive, serve, file, size, NULL) == ACHAR_OK);
    check_and_close(archive);
    puts(achar_version());
    return 0;
}
