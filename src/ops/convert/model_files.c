/* Gathers the files that go with a model's weights into its folder. */
#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "io/file.h"
#include "ops/convert/model_choice.h"
#include "ops/export/config.h"

enum {
    MOST_FILES = 64
};

/* What transformers reads besides config.json and the weights. */
static const char *const patterns[] = {
    "generation_config.json",
    "*processor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "special_tokens_map.json",
    "added_tokens.json",
    "normalizer.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "chat_template.j*",
};

typedef struct gatherer {
    achar_model *model;
    achar_small_file *files;
    const char *folder; /* the input's, with a slash; "" for the current one */
    const char *input;
} gatherer;

static bool has_file(const gatherer *g, const char *name)
{
    for (size_t i = 0; i < g->model->file_count; i++)
        if (strcmp(g->files[i].path, name) == 0)
            return true;
    return false;
}

/* The first file of a name wins. */
static achar_status add(gatherer *g, const char *name, achar_text text, achar_error *err)
{
    if (!text.data || has_file(g, name))
        return ACHAR_OK;
    if (g->model->file_count == MOST_FILES)
        return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                          "more than %d files go with the model", MOST_FILES);
    name = achar_arena_text(&g->model->arena, name, strlen(name));
    g->files[g->model->file_count++] = (achar_small_file){.path = name, .text = text};
    return name ? ACHAR_OK : achar_fail_memory(err);
}

/* Whether the weights are in a file that a library's `save_pretrained` would write. */
static bool is_published(const char *name)
{
    return achar_text_starts(achar_text_over(name), "model.safetensors") ||
           strstr(name, "pytorch_model.");
}

static bool is_models_file(const char *name)
{
    for (size_t i = 0; i < ACHAR_COUNT(patterns); i++)
        if (fnmatch(patterns[i], name, FNM_PATHNAME | FNM_PERIOD) == 0)
            return true;
    return false;
}

/* A download must not make us publish a file from elsewhere. */
static achar_status read_beside(gatherer *g, const char *name, achar_text *text, achar_error *err)
{
    const char *path = achar_path_in(g->folder, name, &g->model->arena);
    if (!path)
        return achar_fail_memory(err);
    if (achar_leads_outside(path, g->input))
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "'%.300s' is a link to a file in another folder; put a copy there if it "
                          "is to be published",
                          path);
    return achar_config_read(text, path, &g->model->arena, err);
}

static achar_status add_neighbours(gatherer *g, achar_error *err)
{
    DIR *listing = opendir(*g->folder ? g->folder : ".");
    if (!listing)
        return achar_fail_system(err, errno, "cannot list the folder of '%s'", g->input);
    achar_status status = ACHAR_OK;
    for (const struct dirent *file; status == ACHAR_OK && (file = readdir(listing));) {
        achar_text text = {0};
        if (is_models_file(file->d_name) && !has_file(g, file->d_name))
            status = read_beside(g, file->d_name, &text, err);
        if (status == ACHAR_OK)
            status = add(g, file->d_name, text, err);
    }
    (void)closedir(listing);
    return status;
}

/* The names come from the file, so only those of a model's files are taken. */
static achar_status add_recorded(gatherer *g, achar_text files, achar_error *err)
{
    achar_json json = achar_json_over(files, &g->model->arena);
    achar_status status = ACHAR_OK;
    achar_text key;
    for (achar_json_object(&json); status == ACHAR_OK && achar_json_key(&json, &key);) {
        const char *name = achar_json_keep(&json, key);
        achar_text text = achar_json_string(&json);
        if (json.status == ACHAR_OK && (strcmp(name, ACHAR_CONFIG) == 0 || is_models_file(name)))
            status = add(g, name, text, err);
    }
    return status == ACHAR_OK ? achar_json_finish(&json, "the list of models", ACHAR_NO_OFFSET, err)
                              : status;
}

/* Beside a checkpoint, config.json may be the script's settings, which are not for publishing. */
static achar_status add_config(gatherer *g, const char *weights, achar_error *err)
{
    bool is_adapter = achar_text_starts(achar_text_over(weights), "adapter_model.");
    const char *name = is_adapter ? ACHAR_ADAPTER_CONFIG : ACHAR_CONFIG;
    achar_text text, config;
    achar_status status = read_beside(g, name, &text, err);
    if (status == ACHAR_OK)
        status = achar_config_as_json(&config, text, &g->model->arena, err);
    if (status != ACHAR_OK || !text.data)
        return status;
    /* One that cannot be read goes on to be refused. */
    bool is_models = is_adapter || is_published(weights) || achar_config_names_library(config) ||
                     achar_check_json_object(config, name, NULL) != ACHAR_OK;
    return is_models ? add(g, name, text, err) : ACHAR_OK;
}

achar_status achar_gather_model_files(achar_model *model, const achar_reader *reader,
                                      const achar_model_choice *choice, achar_error *err)
{
    const char *input = reader->path ? reader->path : "", *slash = strrchr(input, '/');
    const char *name = slash ? slash + 1 : input;
    gatherer g = {.model = model,
                  .files = achar_arena_array(&model->arena, MOST_FILES, sizeof *g.files),
                  .folder = achar_arena_text(&model->arena, input, (size_t)(name - input)),
                  .input = input};
    if (!g.files || !g.folder)
        return achar_fail_memory(err);
    model->files = g.files;
    model->is_exact = choice->files.data;
    /* The record was made from the live model, which may have changed since any file was. */
    achar_status status =
        choice->files.data ? add_recorded(&g, choice->files, err) : add_config(&g, name, err);
    return status == ACHAR_OK && model->file_count ? add_neighbours(&g, err) : status;
}
