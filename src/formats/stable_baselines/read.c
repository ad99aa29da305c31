/* Reads a model of stable-baselines3: a ZIP of torch files, such as policy.pth, and of the JSON
 * `data`, which has the algorithm's attributes. Those that JSON cannot hold are pickles in base64,
 * which are never decoded. */
#include "base/checked.h"
#include "base/error.h"
#include "read/nested.h"
#include "syntax/json/write.h"

#define SUFFIX ".pth"

static size_t find(const achar_reader *reader, const char *name)
{
    return achar_reader_find_member(reader, name, strlen(name));
}

/* The version is missing from the first releases' files, and from one that is cut off. */
static bool probe(const achar_reader *reader)
{
    return find(reader, "_stable_baselines3_version") != ACHAR_NONE ||
           (find(reader, "data") != ACHAR_NONE && find(reader, "policy" SUFFIX) != ACHAR_NONE);
}

/* Python writes a NaN or an infinity as a bare word, which is not JSON. The copy has strings. */
static void quote_nonfinite(achar_buffer *out, achar_text text)
{
    static const char *const words[][2] = {
        {"NaN", "\"nan\""}, {"Infinity", "\"inf\""}, {"-Infinity", "\"-inf\""}};
    for (bool in_string = false; text.size;) {
        size_t used = in_string && *text.data == '\\' && text.size > 1 ? 2 : 1;
        achar_text copy = {text.data, used};
        in_string ^= *text.data == '"';
        for (size_t i = 0; !in_string && i < ACHAR_COUNT(words); i++) {
            if (achar_text_starts(text, words[i][0])) {
                used = strlen(words[i][0]);
                copy = achar_text_over(words[i][1]);
            }
        }
        achar_buffer_put(out, copy.data, copy.size);
        text = (achar_text){text.data + used, text.size - used};
    }
}

/* Keeps the plain attributes as the metadata. */
static achar_status read_attributes(achar_reader *reader, size_t member, achar_error *err)
{
    achar_text text, key;
    achar_status status = achar_reader_keep_member(reader, member, &text, err);
    if (status != ACHAR_OK)
        return status;
    achar_buffer all = {0}, plain = {0};
    quote_nonfinite(&all, text);
    if (!(text.data = achar_buffer_text(&all))) {
        achar_buffer_free(&all);
        return achar_fail_memory(err);
    }
    achar_json json = achar_json_over((achar_text){text.data, all.size}, &reader->table.arena);
    achar_json_begin(&plain, NULL, '{');
    for (achar_json_object(&json); achar_json_key(&json, &key);) {
        achar_text value = achar_json_skip(&json);
        if (json.status != ACHAR_OK || achar_json_find(value, ":serialized:").data)
            continue;
        achar_json_add_key(&plain, key);
        achar_json_add_raw(&plain, NULL, value);
    }
    achar_json_end(&plain, "}");
    if (!plain.failed && json.status != ACHAR_E_MEMORY)
        reader->metadata = (achar_text){
            achar_arena_copy(&reader->table.arena, plain.data, plain.size), plain.size};
    achar_buffer_free(&all);
    achar_buffer_free(&plain);
    return reader->metadata.data ? ACHAR_OK : achar_fail_memory(err);
}

static achar_status read_index(achar_reader *reader, achar_error *err)
{
    size_t data = find(reader, "data"), count = reader->table.member_count;
    achar_status status = data == ACHAR_NONE ? ACHAR_OK : read_attributes(reader, data, err);
    for (size_t i = 0; status == ACHAR_OK && i < count; i++) {
        const char *name = reader->table.members[i].name;
        if (!achar_ends_with(name, SUFFIX) || find(reader, name) != i)
            continue;
        const char *stem =
            achar_arena_text(&reader->table.arena, name, strlen(name) - strlen(SUFFIX));
        status = stem ? achar_adopt_member(reader, i, stem, err) : achar_fail_memory(err);
    }
    return status;
}

const achar_format achar_stable_baselines_format = {
    .name = "stable-baselines3",
    .also_holds = "the algorithm's pickled attributes",
    .probe = probe,
    .read_index = read_index,
};
