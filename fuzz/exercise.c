#include <stdlib.h>

#include "base/budget.h"
#include "base/checked.h"
#include "base/crc32.h"
#include "formats/achar/writer.h"
#include "formats/open.h"
#include "fuzz.h"
#include "ops/convert/model_choice.h"
#include "ops/object_info.h"
#include "read/verify.h"
#include "syntax/zip/write.h"

enum {
    MOST_TENSORS = 64,
    MOST_CONVERTED = 4096, /* bytes in a tensor */
};

static achar_status read_ends(const achar_reader *reader, const achar_entry *entry)
{
    unsigned char values[1000];
    achar_error err;
    uint64_t nbytes = achar_view_nbytes(&entry->view);
    size_t size = achar_min(nbytes, sizeof values);
    achar_status status = achar_read_values(reader, entry, 0, values, size, NULL, &err);
    if (status != ACHAR_OK)
        return status;
    return achar_read_values(reader, entry, nbytes - size / 2, values, size / 2, NULL, &err);
}

static void describe_and_convert(const achar_reader *reader)
{
    achar_error err;
    achar_object_info object_info = {0};
    (void)achar_object_info_read(&object_info, reader, &err);
    achar_object_info_free(&object_info);

    for (size_t i = 0; i < reader->table.entry_count; i++)
        if (achar_view_nbytes(&reader->table.entries[i].view) > MOST_CONVERTED)
            return;
    achar_name_list name_list;
    achar_conversion conversion = {0};
    achar_convert_settings options = {
        .output.target = reader->format->target ? reader->format->target : &achar_own_target,
        .unwrap = true,
        .skips_absent = true};
    if (achar_name_list_read(&name_list, reader, &err) == ACHAR_OK) {
        (void)achar_convert_rows(&name_list, "/dev/null", &options, &conversion, &err);
        (void)achar_choose_model(&(achar_model_choice){0}, &name_list, &options, &conversion.arena,
                                 &err);
    }
    achar_conversion_free(&conversion);
    achar_name_list_free(&name_list);
}

void exercise_reader(const achar_reader *reader)
{
    achar_verdict verdict;
    achar_error err;
    achar_budget_begin();
    achar_budget_add_file(-1, reader->input.size);
    bool whole =
        achar_reader_verify(reader, &verdict, NULL, &err) == ACHAR_OK && !verdict.damaged_members;
    achar_verdict_free(&verdict);
    for (size_t i = 0; i < achar_min(reader->table.entry_count, MOST_TENSORS); i++) {
        const achar_entry *entry = &reader->table.entries[i];
        achar_status status = read_ends(reader, entry);
        if (whole && status == ACHAR_E_CORRUPT && !achar_entry_is_absent(entry))
            abort();
    }
    if (whole)
        describe_and_convert(reader);
    (void)achar_budget_end(ACHAR_OK, NULL);
}

void exercise_file(const void *data, size_t size)
{
    achar_reader *reader;
    achar_error err;
    if (achar_reader_open_memory(&reader, data, size, &err) == ACHAR_OK)
        exercise_reader(reader);
    achar_reader_close(reader);
}

achar_buffer make_zip(achar_member *members, size_t count)
{
    achar_buffer file = {0};
    for (achar_member *member = members; member < members + count; member++) {
        member->header_offset = file.size;
        member->stored_size = member->size;
        member->crc = achar_crc32(0, member->bytes, member->size);
        achar_zip_put_local_header(&file, member);
        achar_buffer_put(&file, member->bytes, member->size);
    }
    achar_zip_put_directory(&file, members, count, file.size);
    return file;
}

void exercise_zip(achar_member *members, size_t count)
{
    achar_buffer file = make_zip(members, count);
    exercise_file(file.data, file.size);
    achar_buffer_free(&file);
}
