#include "formats/delegated/delegate.h"

#include "base/checked.h"
#include "base/cursor.h"

#define STARTS_WITH(reader, magic) (memcmp((reader)->head, magic, sizeof(magic) - 1) == 0)
#define HEAD_HAS(reader, text)                                                                     \
    (memmem((reader)->head, ACHAR_HEAD_SIZE, text, sizeof(text) - 1) != NULL)

/* A safetensors file starts with a length, which may look like any magic number of 4 bytes. */
static bool may_be_safetensors(const achar_reader *reader)
{
    return achar_load_le(reader->head + 4, 4) == 0;
}

static bool is_gguf(const achar_reader *reader)
{
    return STARTS_WITH(reader, "GGUF");
}

#define HDF5_MAGIC "\x89HDF\r\n\x1A\n"

static bool is_hdf5(const achar_reader *reader)
{
    return STARTS_WITH(reader, HDF5_MAGIC);
}

/* HDF5 may follow a user block of 512, 1024, ... bytes, as in MATLAB's files. So does the first
 * file in a tar archive. */
static bool is_hdf5_after_block(const achar_reader *reader)
{
    char magic[sizeof HDF5_MAGIC - 1];
    if (reader->is_zip || memcmp(reader->head + 257, "ustar", 5) == 0)
        return false;
    for (uint64_t at = 512; at && achar_within(at, sizeof magic, reader->input.size); at *= 2) {
        if (achar_input_read(&reader->input, at, magic, sizeof magic, NULL) != ACHAR_OK)
            return false;
        if (memcmp(magic, HDF5_MAGIC, sizeof magic) == 0)
            return true;
    }
    return false;
}

static bool is_keras(const achar_reader *reader)
{
    static const char weights[] = "model.weights.h5";
    return achar_reader_find_member(reader, weights, sizeof weights - 1) != ACHAR_NONE;
}

bool achar_starts_as_keras(const achar_reader *reader)
{
    achar_text first = {(const char *)reader->head + ACHAR_ZIP_LOCAL_SIZE,
                        achar_load_le(reader->head + 26, 2)};
    return achar_text_is(first, "metadata.json") || achar_text_is(first, "config.json") ||
           achar_text_is(first, "model.weights.h5");
}

/* Unlike other shard indexes, it maps paths in HDF5 files. */
static bool is_keras_index(const achar_reader *reader)
{
    return reader->head[0] == '{' && HEAD_HAS(reader, "\"weight_map\"") &&
           HEAD_HAS(reader, "\"/") && HEAD_HAS(reader, ".weights.h5\"");
}

/* A protocol buffer with a small version, and then another of a model's first eight fields. */
static bool is_onnx(const achar_reader *reader)
{
    const unsigned char *head = reader->head;
    return head[0] == 0x08 && head[1] < 0x20 && head[2] &&
           strchr("\x12\x1A\x22\x28\x32\x3A\x42", head[2]);
}

/* In msgpack, flax's array is extension 1 and holds three items, of which the first is a list. */
static bool has_flax_array(const unsigned char *head)
{
    for (size_t i = 2; i < ACHAR_HEAD_SIZE; i++)
        if (head[i - 2] == 1 && head[i - 1] == 0x93 && head[i] >> 4 == 9)
            return true;
    return false;
}

/* A map whose first key is text; or any container or extension that soon has an array. */
static bool is_flax(const achar_reader *reader)
{
    const unsigned char *head = reader->head;
    unsigned char first = head[0];
    const unsigned char *key = head + (first == 0xDE ? 3 : first == 0xDF ? 5 : 1);
    bool is_map = (first > 0x80 && first <= 0x8F) || first == 0xDE || first == 0xDF;
    bool is_list = (first > 0x90 && first <= 0x9F) || first == 0xDC;
    bool is_extension = (first >= 0xC7 && first <= 0xC9) || first == 0xD8;
    if (is_map && key[0] > 0xA0 && key[0] <= 0xBF && key[1] >= ' ' && key[1] <= '~')
        return true;
    return (is_map || is_list || is_extension) && !STARTS_WITH(reader, "\x93NUMPY") &&
           has_flax_array(head);
}

static bool is_bzip2(const achar_reader *reader)
{
    return STARTS_WITH(reader, "BZh") && memcmp(reader->head + 4, "1AY&SY", 6) == 0;
}

static bool is_xz(const achar_reader *reader)
{
    return STARTS_WITH(reader, "\3757zXZ\0");
}

static bool is_lzma(const achar_reader *reader)
{
    return STARTS_WITH(reader, "\x5D\0\0");
}

typedef struct kind {
    achar_format format;
    const char *what;
} kind;

#define FORMAT(name_, probe_) .name = (name_), .probe = (probe_), .is_delegated = true
#define HDF5_FORMAT(name_, probe_)                                                                 \
    FORMAT(name_, probe_), .also_holds = "HDF5's groups and attributes"

static const kind kinds[] = {
    {{FORMAT("gguf", is_gguf), .also_holds = "GGUF's block formats and metadata types"},
     "a GGUF model"},
    {{HDF5_FORMAT("hdf5", is_hdf5)}, "an HDF5 file"},
    {{FORMAT("keras", is_keras), .also_holds = "the model's architecture and assets"},
     "a Keras model"},
    {{HDF5_FORMAT("keras-shards", is_keras_index), .is_index = true}, "an index of Keras weights"},
    {{FORMAT("onnx", is_onnx), .also_holds = "the model's graph and its operators"},
     "probably an ONNX model"},
    {{FORMAT("flax", is_flax), .also_holds = "the tree's nesting and its empty branches"},
     "probably a flax checkpoint"},
    {{FORMAT("bzip2", is_bzip2)}, "perhaps a pickle compressed with bzip2"},
    {{FORMAT("xz", is_xz)}, "perhaps a pickle compressed with xz"},
    {{FORMAT("lzma", is_lzma)}, "perhaps a pickle compressed with lzma"},
};

static const kind *kind_of(const achar_reader *reader)
{
    for (size_t i = 0; i < ACHAR_COUNT(kinds) && !may_be_safetensors(reader); i++)
        if (kinds[i].format.probe(reader))
            return &kinds[i];
    return NULL;
}

achar_status achar_refer_to_python(const char *what, const char *command, achar_error *err)
{
    return achar_fail(err, ACHAR_E_FORMAT, 0,
                      "the file is %s, which achar reads only through Python: %s", what, command);
}

static achar_status refuse(achar_reader *reader, const char *what, achar_error *err)
{
    (void)reader;
    return achar_refer_to_python(what, "`python -m achar convert` writes it in another format",
                                 err);
}

achar_status (*achar_delegate)(achar_reader *reader, const char *what, achar_error *err) = refuse;

static bool probe(const achar_reader *reader)
{
    return kind_of(reader) != NULL;
}

static achar_status read_index(achar_reader *reader, achar_error *err)
{
    const kind *found = kind_of(reader);
    reader->format = &found->format;
    return achar_delegate(reader, found->what, err);
}

/* Stands for all the kinds in the registry. */
const achar_format achar_delegated_format = {
    .name = "delegated",
    .probe = probe,
    .read_index = read_index,
};

static achar_status read_hdf5(achar_reader *reader, achar_error *err)
{
    return achar_delegate(reader, "an HDF5 file", err);
}

/* It is tried last, since a file of another format may have HDF5's magic number among its data. */
const achar_format achar_hdf5_after_block_format = {
    HDF5_FORMAT("hdf5", is_hdf5_after_block),
    .read_index = read_hdf5,
};
