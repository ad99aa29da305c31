/* JSON text, read as a value, an index of shards, a safetensors header and a manifest. */
#include <stdlib.h>

#include "base/checked.h"
#include "formats/achar/constants.h"
#include "formats/open.h"
#include "formats/sharded/shard_index.h"
#include "fuzz.h"
#include "syntax/json/write.h"
#include "syntax/npy/write.h"

static void read_as_value(achar_text text, achar_arena *arena)
{
    achar_json json = achar_json_over(text, arena);
    (void)achar_json_skip(&json);

    achar_buffer quoted = {0};
    achar_json_put_string(&quoted, text.data, text.size);
    json = achar_json_over((achar_text){(const char *)quoted.data, quoted.size}, arena);
    (void)achar_json_string(&json);
    if (achar_json_finish(&json, "a string of ours", 0, NULL) != ACHAR_OK)
        abort();
    achar_buffer_free(&quoted);
}

static void read_as_shard_index(achar_text text, achar_arena *arena)
{
    achar_shard_index index = {0};
    achar_error err;
    (void)achar_shard_index_read(&index, text, arena, &err);
    for (size_t i = 0; i < index.count; i++) {
        const char *file = index.placements[i].file;
        if (file[0] == '/' || strncmp(file, "../", 3) == 0 || strstr(file, "/../"))
            abort();
    }
    achar_shard_index_free(&index);
}

/* The seeds of the other target serve as the shards. */
static void open_as_index(achar_text text)
{
    const char *corpus = getenv("CORPUS");
    achar_buffer path = {0};
    achar_buffer_printf(&path, "%s/file/index.json", corpus ? corpus : "fuzz/corpus");
    achar_reader *reader;
    achar_error err;
    if (achar_reader_new(&reader, achar_input_over(text.data, text.size), achar_buffer_text(&path),
                         &err) == ACHAR_OK &&
        achar_reader_recognize(reader, &err) == ACHAR_OK && !reader->is_zip &&
        achar_reader_index(reader, &err) == ACHAR_OK)
        exercise_reader(reader);
    achar_reader_close(reader);
    achar_buffer_free(&path);
}

static void read_as_safetensors(achar_text text)
{
    achar_buffer file = {0};
    achar_buffer_put_le(&file, text.size, 8);
    achar_buffer_put(&file, text.data, text.size);
    achar_buffer_fill(&file, 1, 24);
    exercise_file(file.data, file.size);
    achar_buffer_free(&file);
}

static achar_member wrap(const char *name, achar_text bytes, achar_arena *arena)
{
    achar_buffer array = {0};
    achar_npy_put_header(&array, achar_dtype_of(ACHAR_UINT8), &(uint64_t){bytes.size}, 1, false);
    achar_buffer_put(&array, bytes.data, bytes.size);
    achar_member member = {
        .name = name, .bytes = achar_arena_copy(arena, array.data, array.size), .size = array.size};
    achar_buffer_free(&array);
    return member;
}

static void read_as_manifest(achar_text text, achar_arena *arena)
{
    const achar_text data = {"twenty-four bytes of it.", 24};
    achar_member members[] = {
        wrap(ACHAR_MANIFEST_MEMBER, text, arena),
        wrap(ACHAR_PICKLE_MEMBER, data, arena),
        wrap(ACHAR_SPAN_PREFIX "0.npy", data, arena),
        wrap("w.npy", data, arena),
        wrap(ACHAR_CHECKSUMS_MEMBER, (achar_text){0}, arena),
    };
    exercise_zip(members, ACHAR_COUNT(members));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    achar_text text = {(const char *)data, size};
    achar_arena arena = {0};
    read_as_value(text, &arena);
    read_as_shard_index(text, &arena);
    open_as_index(text);
    read_as_safetensors(text);
    read_as_manifest(text, &arena);
    achar_arena_free(&arena);
    return 0;
}
