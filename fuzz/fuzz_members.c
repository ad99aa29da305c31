/* Members, each a line with its name and then its bytes, with MARK between them. They are read as a
 * ZIP with the right checksums: a TorchScript module, a .pt2 package or an agent of
 * stable-baselines3. If the first is .metadata, they are the files of a distributed checkpoint
 * instead. A torch file inside a member needs no right checksums, since torch can be told to leave
 * them all 0. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/checked.h"
#include "formats/open.h"
#include "fuzz.h"
#include "ops/repair/repair.h"

#define MARK "\n--"

enum {
    MOST_MEMBERS = 32
};

static size_t split(achar_member *members, const char *at, const char *end, achar_arena *arena)
{
    size_t count = 0;
    for (const char *name_end;
         count < MOST_MEMBERS && at < end && (name_end = memchr(at, '\n', (size_t)(end - at)));) {
        const char *bytes = name_end + 1,
                   *next = memmem(bytes, (size_t)(end - bytes), MARK, strlen(MARK));
        members[count++] =
            (achar_member){.name = achar_arena_text(arena, at, (size_t)(name_end - at)),
                           .bytes = bytes,
                           .size = (size_t)((next ? next : end) - bytes)};
        at = next ? next + strlen(MARK) : end;
    }
    return count;
}

/* The files get fixed names, so that an input cannot write anywhere else. */
static void read_as_folder(const achar_member *members, size_t count)
{
    static const char *const names[] = {".metadata", "__0_0.distcp", "__0_1.distcp"};
    char folder[] = "/tmp/achar-fuzz-XXXXXX", paths[ACHAR_COUNT(names)][64];
    if (!mkdtemp(folder))
        abort();
    count = achar_min(count, ACHAR_COUNT(names));
    for (size_t i = 0; i < count; i++) {
        (void)snprintf(paths[i], sizeof paths[i], "%s/%s", folder, names[i]);
        FILE *file = fopen(paths[i], "wb");
        if (!file || fwrite(members[i].bytes, 1, members[i].size, file) != members[i].size ||
            fclose(file) != 0)
            abort();
    }
    achar_reader *reader;
    achar_error err;
    if (achar_reader_open_path(&reader, folder, &err) == ACHAR_OK)
        exercise_reader(reader);
    achar_reader_close(reader);
    for (size_t i = 0; i < count; i++)
        (void)unlink(paths[i]);
    (void)rmdir(folder);
}

/* Repair is given the file without its last third, and so without some members. */
static void read_as_zip(achar_member *members, size_t count)
{
    achar_buffer file = make_zip(members, count);
    exercise_file(file.data, file.size);
    achar_input input = achar_input_over(file.data, file.size - file.size / 3);
    achar_reader *reader;
    achar_error err;
    if (achar_reader_salvage(&reader, &input, NULL, NULL, &err) == ACHAR_OK)
        exercise_reader(reader);
    achar_reader_close(reader);
    achar_buffer_free(&file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    achar_member members[MOST_MEMBERS];
    achar_arena arena = {0};
    size_t count = size ? split(members, (const char *)data, (const char *)data + size, &arena) : 0;
    if (count && strcmp(members[0].name, ".metadata") == 0)
        read_as_folder(members, count);
    else
        read_as_zip(members, count);
    achar_arena_free(&arena);
    return 0;
}
