#include "read/format.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/error.h"
#include "formats/torch/read.h"

/* The first match wins. The last three have no magic number. */
static const achar_format formats[] = {
    {.name = "achar", .probe = achar_own_probe, .read_index = achar_own_read_index},
    {.name = "torch", .probe = achar_torch_zip_probe, .read_index = achar_torch_zip_read_index},
    {.name = "torch-legacy",
     .probe = achar_torch_legacy_probe,
     .read_index = achar_torch_legacy_read_index},
    {.name = "npz", .probe = achar_npz_probe, .read_index = achar_npz_read_index},
    {.name = "npy", .probe = achar_npy_probe, .read_index = achar_npy_read_index},
    {.name = "safetensors",
     .probe = achar_safetensors_probe,
     .read_index = achar_safetensors_read_index},
    {.name = "distributed",
     .probe = achar_distributed_probe,
     .read_index = achar_distributed_read_index},
    {.name = "shards", .probe = achar_shards_probe, .read_index = achar_shards_read_index},
};

const achar_format *achar_format_of(const achar_reader *reader)
{
    for (size_t i = 0; i < ACHAR_COUNT(formats); i++)
        if (formats[i].probe(reader))
            return &formats[i];
    return NULL;
}

size_t achar_head_text_start(const achar_reader *reader)
{
    size_t start = memcmp(reader->head, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    while (start < ACHAR_HEAD_SIZE - 1 && reader->head[start] &&
           strchr(" \t\r\n", reader->head[start]))
        start++;
    return start;
}

achar_status achar_reader_keep_text(achar_reader *reader, uint64_t offset, uint64_t size,
                                    uint64_t limit, const char *what, achar_text *text,
                                    achar_error *err)
{
    if (!achar_within(offset, size, reader->input.size))
        return achar_fail(err, ACHAR_E_CORRUPT, reader->input.size,
                          "the file is cut short or damaged: it has %" PRIu64
                          " bytes, and %s claims %" PRIu64 "%s",
                          reader->input.size, what, size,
                          size > limit ? ", which is past the limit too" : "");
    if (size > limit)
        return achar_fail(err, ACHAR_E_LIMIT, offset,
                          "%s has %" PRIu64 " bytes; the limit is %" PRIu64, what, size, limit);
    char *room = achar_arena_array(&reader->table.arena, size, 1);
    *text = (achar_text){room, size};
    return room ? achar_input_read(&reader->input, offset, room, size, err)
                : achar_fail_memory(err);
}
