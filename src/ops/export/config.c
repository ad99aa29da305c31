#include "ops/export/config.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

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

static achar_text find(achar_text config, const char *key)
{
    return config.data ? achar_json_find(config, key) : config;
}

bool achar_config_is_of_transformers(achar_text config)
{
    return find(config, "model_type").data;
}

const achar_dtype *achar_config_dtype(achar_text config)
{
    achar_text name = find(config, "dtype");
    if (!name.data || *name.data != '"')
        name = find(config, "torch_dtype");
    return name.data && *name.data == '"' ? achar_dtype_named(name.data + 1, name.size - 2) : NULL;
}

/* Copies from `*copied` up to each type in `object`, and puts `dtype` in its place. A part, such as
 * `text_config`, has a model_type of its own; `quantization_config` has none, and keeps its types.
 */
static void replace_dtypes(achar_buffer *out, const char **copied, achar_text object,
                           const achar_dtype *dtype, int depth)
{
    achar_arena arena = {0};
    achar_json json = achar_json_over(object, &arena);
    achar_text key;
    for (achar_json_object(&json); achar_json_key(&json, &key);) {
        achar_text value = achar_json_skip(&json);
        if (value.data && (achar_text_is(key, "dtype") || achar_text_is(key, "torch_dtype"))) {
            achar_buffer_put(out, *copied, (size_t)(value.data - *copied));
            achar_buffer_printf(out, "\"%s\"", dtype->name);
            *copied = value.data + value.size;
        } else if (depth < DEEPEST_PART && achar_config_is_of_transformers(value)) {
            replace_dtypes(out, copied, value, dtype, depth + 1);
        }
    }
    out->failed |= json.status != ACHAR_OK;
    achar_arena_free(&arena);
}

void achar_config_put_with_dtype(achar_buffer *out, achar_text config, const achar_dtype *dtype)
{
    const char *copied = config.data;
    if (!copied)
        return;
    if (achar_config_is_of_transformers(config) && !find(config, "dtype").data &&
        !find(config, "torch_dtype").data) {
        copied = (const char *)memchr(config.data, '{', config.size) + 1;
        achar_buffer_put(out, config.data, (size_t)(copied - config.data));
        achar_buffer_printf(out, "\n  \"dtype\": \"%s\",", dtype->name);
    }
    replace_dtypes(out, &copied, config, dtype, 0);
    achar_buffer_put(out, copied, (size_t)(config.data + config.size - copied));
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
