/* Reads the format of torch.save since 1.6: a ZIP whose members lie in one folder of any name.
 * data.pkl is the pickled object, whose persistent ids name the storages in data/KEY. byteorder
 * says "little" or "big". */
#include "formats/torch/write.h"
#include "read/torch/file.h"
#include "read/torch/records.h"

static bool probe(const achar_reader *reader)
{
    /* TorchScript has a data.pkl too, beside its constants. */
    return achar_torch_find_record(reader, "data.pkl") != ACHAR_NONE &&
           achar_torch_find_record(reader, "constants.pkl") == ACHAR_NONE;
}

static achar_status read_index(achar_reader *reader, achar_error *err)
{
    reader->pickle = achar_torch_find_record(reader, "data.pkl");
    achar_status status = achar_torch_read_records(reader, "data.pkl", "data/", err);
    return status == ACHAR_OK ? achar_torch_list_tensors(reader, err) : status;
}

const achar_format achar_torch_zip_format = {
    .name = "torch",
    .pickle_kind = ACHAR_PICKLE_OF_STORAGES,
    .nests = true,
    .if_edited = "if the file was edited in place on purpose, as through a shared map, "
                 "achar.load(..., mmap=True) reads it without checksums",
    .target = &achar_torch_target,
    .probe = probe,
    .read_index = read_index,
};
