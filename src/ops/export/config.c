#include "ops/export/config.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/error_context.h"
#include "io/file.h"
#include "syntax/json/read.h"

enum {
    LARGEST_FILE = 256 << 20,
    DEEPEST_PART = 4,
};

const char *achar_path_in(const char *folder, const char *name, achar_arena *arena)
{
    size_t size = strlen(folder) + strlen(name) + 2;
    char *path = achar_arena_array(arena, size, 1);
    if (path)
        (void)snprintf(path, size, "%s%s%s", folder,
                       !*folder || achar_ends_with(folder, "/") ? "" : "/", name);
    return path;
}

achar_status achar_config_read(achar_text *text, const char *path, achar_arena *arena,
                               achar_error *err)
{
    *text = (achar_text){0};
    int fd;
    uint64_t size;
    achar_error cause;
    if (achar_file_open(&fd, &size, path, &cause) != ACHAR_OK)
        return cause.system_errno == ENOENT
                   ? ACHAR_OK
                   : achar_fail_system(err, cause.system_errno, "cannot read '%s'", path);
    char *data = size <= LARGEST_FILE ? achar_arena_array(arena, size, 1) : NULL;
    achar_status status;
    if (size > LARGEST_FILE)
        status = achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                            "'%.300s' has %" PRIu64 " bytes; the limit beside a model is %d", path,
                            size, LARGEST_FILE);
    else
        status = data ? achar_file_read(fd, 0, data, size, err) : achar_fail_memory(err);
    achar_file_close(fd);
    *text = (achar_text){data, size};
    return status;
}

achar_status achar_check_json_object(achar_text text, const char *what, achar_error *err)
{
    achar_json json = achar_json_over(text, NULL);
    if (achar_json_peek(&json) != ACHAR_JSON_OBJECT)
        achar_json_reject(&json, ACHAR_E_ARGUMENT, "an object is expected");
    (void)achar_json_skip(&json);
    return achar_error_as_argument(achar_json_finish(&json, what, ACHAR_NO_OFFSET, err), err);
}

achar_status achar_config_as_json(achar_text *config, achar_text text, achar_arena *arena,
                                  achar_error *err)
{
    static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
    *config = text;
    if (!text.size)
        return ACHAR_OK;
    char *copy = achar_arena_copy(arena, text.data, text.size);
    if (!copy)
        return achar_fail_memory(err);
    for (size_t at = 0; at < text.size; at++)
        for (size_t i = 0; i < ACHAR_COUNT(words); i++)
            if (achar_text_starts((achar_text){copy + at, text.size - at}, words[i])) {
                memset(copy + at, ' ', strlen(words[i]));
                copy[at] = '[';
                copy[at + 1] = ']';
            }
    config->data = copy;
    return ACHAR_OK;
}

static achar_text find(achar_text config, const char *key)
{
    return config.data ? achar_json_find(config, key) : config;
}

bool achar_config_is_of_transformers(achar_text config)
{
    return find(config, "model_type").data;
}

bool achar_config_names_library(achar_text config)
{
    return achar_config_is_of_transformers(config) || find(config, "_diffusers_version").data ||
           find(config, "pretrained_cfg").data;
}

const achar_dtype *achar_config_dtype(achar_text config)
{
    achar_text name = find(config, "dtype");
    if (!name.data || *name.data != '"')
        name = find(config, "torch_dtype");
    return name.data && *name.data == '"' ? achar_dtype_named(name.data + 1, name.size - 2) : NULL;
}

typedef struct editor {
    achar_buffer *out;
    const char *config, *text;
    size_t copied;
} editor;

/* Copies the text as far as `end`, which points into the configuration. */
static void copy_up_to(editor *e, const char *end)
{
    size_t size = (size_t)(end - e->config) - e->copied;
    achar_buffer_put(e->out, e->text + e->copied, size);
    e->copied += size;
}

/* Copies up to each type in `object`, and puts `dtype` in its place. A part, such as `text_config`,
 * has a model_type of its own; `quantization_config` has none, and keeps its types. */
static void replace_dtypes(editor *e, achar_text object, const achar_dtype *dtype, int depth)
{
    achar_arena arena = {0};
    achar_json json = achar_json_over(object, &arena);
    achar_text key;
    for (achar_json_object(&json); achar_json_key(&json, &key);) {
        achar_text value = achar_json_skip(&json);
        if (value.data && (achar_text_is(key, "dtype") || achar_text_is(key, "torch_dtype"))) {
            copy_up_to(e, value.data);
            achar_buffer_printf(e->out, "\"%s\"", dtype->name);
            e->copied += value.size;
        } else if (depth < DEEPEST_PART && achar_config_is_of_transformers(value)) {
            replace_dtypes(e, value, dtype, depth + 1);
        }
    }
    e->out->failed |= json.status != ACHAR_OK;
    achar_arena_free(&arena);
}

void achar_config_put_with_dtype(achar_buffer *out, achar_text config, achar_text text,
                                 const achar_dtype *dtype)
{
    if (!config.data)
        return;
    editor e = {.out = out, .config = config.data, .text = text.data};
    if (achar_config_is_of_transformers(config) && !find(config, "dtype").data &&
        !find(config, "torch_dtype").data) {
        copy_up_to(&e, (const char *)memchr(config.data, '{', config.size) + 1);
        achar_buffer_printf(out, "\n  \"dtype\": \"%s\",", dtype->name);
    }
    replace_dtypes(&e, config, dtype, 0);
    copy_up_to(&e, config.data + config.size);
}

uint64_t achar_config_tied_vocabulary(achar_text config)
{
    achar_text part = find(config, "text_config");
    achar_text size = find(part, "vocab_size"), ties = find(config, "tie_word_embeddings");
    size = size.data ? size : find(config, "vocab_size");
    ties = ties.data ? ties : find(part, "tie_word_embeddings");
    achar_json json = achar_json_over(size, NULL);
    return size.data && !achar_text_is(ties, "false") ? achar_json_unsigned(&json) : 0;
}
