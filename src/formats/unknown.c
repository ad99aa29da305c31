/* Identifies files that achar does not read, for the error message. */
#include "formats/open.h"

#include <inttypes.h>
#include <strings.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/error_context.h"
#include "base/utf8.h"
#include "formats/pickle/compressed.h"

typedef struct signature {
    size_t offset;
    const char *magic;
    size_t size;
    const char *what;
} signature;

#define SIGNATURE(offset, magic, what) {offset, magic, sizeof(magic) - 1, what}

static const signature signatures[] = {
    SIGNATURE(0, "lmgg", "a GGML model"),
    SIGNATURE(0, "tjgg", "a GGML model"),
    SIGNATURE(4, "TFL3", "a TensorFlow Lite model"),
    SIGNATURE(4, "ET12", "an ExecuTorch program"),
    SIGNATURE(4, "PTMF", "a PyTorch Mobile model"),
    SIGNATURE(0, "MATLAB 5", "a MATLAB file from before version 7.3"),
    SIGNATURE(0, "PAR1", "a Parquet file"),
    SIGNATURE(0, "ARROW1", "an Arrow file"),
    SIGNATURE(0, "SQLite format 3", "an SQLite database"),
    SIGNATURE(257, "ustar", "a tar archive (unpack it first)"),
    SIGNATURE(0, "\x1F\x8B", "compressed with gzip (decompress it first)"),
    SIGNATURE(0, "\x28\xB5\x2F\xFD", "compressed with Zstandard (decompress it first)"),
    SIGNATURE(0, "\x04\x22\x4D\x18", "compressed with LZ4 (decompress it first)"),
    SIGNATURE(0, "7z\xBC\xAF", "a 7-Zip archive (unpack it first)"),
    SIGNATURE(0, "Rar!", "a RAR archive (unpack it first)"),
    SIGNATURE(0, "\177ELF", "a program or a shared library"),
    SIGNATURE(0, "\x89PNG", "a PNG image"),
    SIGNATURE(0, "\xFF\xD8\xFF", "a JPEG image"),
    SIGNATURE(0, "%PDF", "a PDF document"),
    SIGNATURE(0, "\xFF\xFE", "UTF-16 text (a shard index has to be UTF-8)"),
    SIGNATURE(0, "\xFE\xFF", "UTF-16 text (a shard index has to be UTF-8)"),
};

/* Recognized by the ending of a member's name. */
static const struct {
    const char *ending, *what;
} zip_kinds[] = {
    {"/extern_modules", "a torch.package archive"},
    {"/tensors/0", "TorchScript in its first layout, with a model.json"},
};

static const struct {
    const char *start, *what;
} text_kinds[] = {
    {"version https://git-lfs.", "a Git LFS pointer (fetch the real file with `git lfs pull`)"},
    {"/annex/objects/", "a git-annex pointer (fetch the real file with `git annex get`)"},
    {"<?xml", "an XML document (perhaps the error from a failed download)"},
    {"<", "an HTML page (perhaps the error from a failed download)"},
};

static const char *describe_zip(const achar_table *table)
{
    for (size_t kind = 0; kind < ACHAR_COUNT(zip_kinds); kind++)
        for (size_t i = 0; i < table->member_count; i++)
            if (achar_ends_with(table->members[i].name, zip_kinds[kind].ending))
                return zip_kinds[kind].what;
    return "a ZIP archive with neither NumPy arrays nor a torch checkpoint (unpack it first)";
}

static bool is_text(const unsigned char *bytes, size_t size)
{
    for (size_t i = 0; i < size;) {
        uint32_t character;
        size_t length = achar_utf8_decode(bytes + i, size - i, &character);
        if (!length)
            return i + 4 > ACHAR_HEAD_SIZE;
        if (character < '\t' || (character > '\r' && character < ' '))
            return false;
        i += length;
    }
    return true;
}

static const char *describe_text(const achar_reader *reader)
{
    size_t start = achar_head_text_start(reader);
    for (size_t i = 0; i < ACHAR_COUNT(text_kinds); i++) {
        size_t length = strlen(text_kinds[i].start);
        if (achar_within(start, length, ACHAR_HEAD_SIZE) &&
            strncasecmp((const char *)reader->head + start, text_kinds[i].start, length) == 0)
            return text_kinds[i].what;
    }
    return "text";
}

/* Decompressing such a file would not help. */
static bool is_compressed_text(const achar_reader *reader)
{
    unsigned char head[ACHAR_HEAD_SIZE];
    size_t size = achar_inflate_head(reader->head, achar_min(reader->input.size, sizeof head), head,
                                     sizeof head);
    return size && is_text(head, size);
}

/* The first value of a pickle of protocol 0 is soon followed by a line that memoizes it. */
static bool is_pickle_with_crlf(const unsigned char *head)
{
    static const char *const marks[] = {"(dp0\r\n", "(dp1\r\n",   "(lp0\r\n",
                                        "(lp1\r\n", "\r\np0\r\n", "\r\np1\r\n"};
    for (size_t i = 0; i < ACHAR_COUNT(marks) && (head[0] == '(' || head[0] == 'c'); i++)
        if (memmem(head, ACHAR_HEAD_SIZE, marks[i], strlen(marks[i])))
            return true;
    return false;
}

static const char *describe(const achar_reader *reader)
{
    static const unsigned char zeros[ACHAR_HEAD_SIZE];
    const unsigned char *head = reader->head;
    if (reader->is_zip)
        return describe_zip(&reader->table);
    if (reader->input.size == 0)
        return "empty";
    if (memcmp(head, zeros, sizeof zeros) == 0)
        return "blank at its start (perhaps an unfinished download)";
    if (is_compressed_text(reader))
        return "compressed text";
    if (is_pickle_with_crlf(head))
        return "a pickle whose lines end in CRLF (change them to LF, as `dos2unix` does)";
    for (size_t i = 0; i < ACHAR_COUNT(signatures); i++)
        if (memcmp(head + signatures[i].offset, signatures[i].magic, signatures[i].size) == 0)
            return signatures[i].what;
    return is_text(head, achar_min(reader->input.size, ACHAR_HEAD_SIZE)) ? describe_text(reader)
                                                                         : NULL;
}

/* Fails if the file has a ZIP directory that puts a member at byte 0, where the magic is wrong. */
static achar_status refuse_damaged_zip_start(const achar_reader *reader, achar_error *err)
{
    achar_table table = {0};
    achar_zip_directory directory;
    achar_status status = achar_zip_read_directory(&reader->input, &table, &directory, err);
    bool damaged = status == ACHAR_OK && table.member_count && !table.members[0].header_offset;
    achar_table_free(&table);
    if (damaged)
        return achar_fail(err, ACHAR_E_CORRUPT, 0,
                          "the file is a ZIP archive whose start is damaged "
                          "(`achar repair` can recover the valid parts)");
    return achar_is_file_fault(status) ? ACHAR_OK : status;
}

achar_status achar_format_refuse(const achar_reader *reader, achar_error *err)
{
    achar_status status = reader->is_zip ? ACHAR_OK : refuse_damaged_zip_start(reader, err);
    if (status != ACHAR_OK)
        return status;
    const char *what = describe(reader);
    if (what)
        return achar_fail(err, ACHAR_E_FORMAT, 0,
                          "not a checkpoint that achar reads: the file is %s", what);
    return achar_fail(err, ACHAR_E_FORMAT, 0,
                      "not a checkpoint that achar reads: its %" PRIu64
                      " bytes are in no format that it knows",
                      reader->input.size);
}
