/* Reads plain pickles and joblib's dumps, which may be compressed with gzip or zlib. A scan finds
 * where the arrays lie, and the pickle is then rewritten in memory without them. */
#include "base/memory.h"
#include "formats/pickle/compressed.h"
#include "formats/pickle/probe.h"
#include "formats/pickle/rewrite.h"

static void free_compressed(void *compressed)
{
    achar_compressed_free(compressed);
}

static achar_status decompress(achar_reader *reader, achar_torch_file *file, achar_scan *scan,
                               achar_error *err)
{
    achar_compressed *compressed;
    achar_status status =
        achar_compressed_open(&compressed, &reader->input, &reader->trailing, err);
    file->source = compressed;
    file->free_source = free_compressed;
    if (status == ACHAR_OK)
        scan->input = achar_compressed_contents(compressed);
    return status;
}

static achar_status read_index(achar_reader *reader, achar_error *err)
{
    if (achar_starts_old_joblib(reader->head))
        return achar_fail(err, ACHAR_E_UNSUPPORTED, 0,
                          "joblib compressed this before its version 0.10, in a format that achar "
                          "does not read");
    achar_torch_file *file = achar_torch_attach(reader);
    if (!file)
        return achar_fail_memory(err);
    achar_scan scan = {
        .pickle = &file->pickle, .input = &reader->input, .salvaging = reader->salvaging};
    bool is_compressed = achar_starts_compressed(reader->head);
    scan.takes_one = reader->reads_first && !is_compressed && !reader->packed_size;
    achar_status status = is_compressed ? decompress(reader, file, &scan, err) : ACHAR_OK;
    if (status == ACHAR_OK)
        status = achar_scan_pickles(&scan, err);
    if (status == ACHAR_OK)
        status = achar_rewrite_scanned(reader, file, &scan, err);
    achar_free(scan.trace.at);
    reader->trailing += scan.input->size - scan.end;
    if (status == ACHAR_OK)
        status = achar_torch_list_tensors(reader, err);
    for (size_t i = 0; is_compressed && i < reader->table.member_count; i++)
        reader->table.members[i].assembled = scan.input;
    return status;
}

const achar_format achar_pickle_format = {
    .name = "pickle",
    .pickle_kind = ACHAR_PICKLE_OF_STORAGES,
    .probe = achar_pickle_probe,
    .read_index = read_index,
};
