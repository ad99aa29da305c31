#include "ops/export/model_folder.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/error.h"
#include "ops/export/config.h"
#include "ops/export/tied_copies.h"
#include "syntax/json/merge.h"
#include "syntax/json/read.h"
#include "syntax/json/write.h"
#include "tensor/ties.h"
#include "write/casting.h"

#define ADAPTER_STEM "adapter_model"

typedef struct publisher {
    const char *folder;
    achar_model *model;
    achar_export_job job;
    achar_export_options options;
    achar_text config_text; /* as it was given or found */
    achar_text config;      /* the same as strict JSON */
    bool is_adapter;
    achar_small_file *files; /* those to be written */
    size_t file_count;
    achar_buffer new_config, metadata;
} publisher;

bool achar_names_folder(const char *path)
{
    struct stat info;
    return achar_ends_with(path, "/") || (stat(path, &info) == 0 && S_ISDIR(info.st_mode));
}

static achar_text given_file(const achar_model *model, const char *name)
{
    for (size_t i = 0; i < model->file_count; i++)
        if (strcmp(model->files[i].path, name) == 0)
            return model->files[i].text;
    return (achar_text){0};
}

static achar_status read_existing(publisher *p, const char *name, achar_text *text,
                                  achar_error *err)
{
    const char *path = achar_path_in(p->folder, name, &p->model->arena);
    return path ? achar_config_read(text, path, &p->model->arena, err) : achar_fail_memory(err);
}

static achar_status find_config(publisher *p, achar_error *err)
{
    p->is_adapter = given_file(p->model, ACHAR_ADAPTER_CONFIG).data;
    if (p->is_adapter)
        return p->options.shard_size ? achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                                                  "PEFT cannot load an adapter from shards")
                                     : ACHAR_OK;
    achar_text adapter;
    achar_status status = read_existing(p, ACHAR_ADAPTER_CONFIG, &adapter, err);
    if (status == ACHAR_OK && adapter.data)
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "'%.300s' has an " ACHAR_ADAPTER_CONFIG ", so from_pretrained would load "
                          "that adapter; move it, or name another folder",
                          p->folder);
    p->config_text = given_file(p->model, ACHAR_CONFIG);
    if (status == ACHAR_OK && !p->config_text.data)
        status = read_existing(p, ACHAR_CONFIG, &p->config_text, err);
    if (status == ACHAR_OK)
        status = achar_config_as_json(&p->config, p->config_text, &p->model->arena, err);
    if (status != ACHAR_OK || !p->config.data)
        return status;
    status = achar_check_json_object(p->config, "the model's " ACHAR_CONFIG, err);
    if (status == ACHAR_OK && achar_json_find(p->config, "transformers_weights").data)
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "the model's " ACHAR_CONFIG " has `transformers_weights`, so "
                          "from_pretrained would load another file; remove that key");
    return status;
}

static achar_status name_weights(publisher *p, achar_error *err)
{
    const char *stem = p->is_adapter ? ADAPTER_STEM : "model";
    if (p->config.data && achar_json_find(p->config, "_diffusers_version").data)
        stem = "diffusion_pytorch_model";
    char name[PATH_MAX];
    (void)snprintf(name, sizeof name, "%s.safetensors", p->model->stem ? p->model->stem : stem);
    p->model->path = achar_path_in(p->folder, name, &p->model->arena);
    return p->model->path ? ACHAR_OK : achar_fail_memory(err);
}

/* from_pretrained would miss a wrapper's weights, and start their layers at random. */
static achar_status check_unwrapped(const publisher *p, achar_error *err)
{
    static const char prefix[] = "base_model.model.";
    if (p->model->inner && achar_config_is_of_transformers(p->config))
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "the weights are of a module around the model that " ACHAR_CONFIG
                          " describes; give --strip-prefix that model's, such as '%.300s'",
                          p->model->inner);
    for (size_t i = 0; achar_config_is_of_transformers(p->config) && i < p->job.count; i++) {
        achar_text name = achar_exported_name(&p->job.tensors[i]);
        if (name.size > strlen(prefix) && memcmp(name.data, prefix, strlen(prefix)) == 0)
            return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                              "'%.*s' is of a PEFT model, which " ACHAR_CONFIG
                              " does not describe; "
                              "pass the model, or its merge_and_unload(), to achar.export",
                              (int)achar_min(name.size, 200), name.data);
    }
    return ACHAR_OK;
}

/* No model computes in a type of one byte: such weights are widened as they load. */
static bool is_for_computing(const achar_dtype *dtype)
{
    return dtype->category == ACHAR_CATEGORY_FLOAT && dtype->size > 1;
}

/* The type that the configuration has to state instead of its own, or NULL. A configuration that
 * came from a base model may state one that no weight has, and a load would round them all to it.
 */
static const achar_dtype *new_dtype(const publisher *p)
{
    const achar_dtype *stated = achar_config_dtype(p->config), *first = NULL;
    if (p->model->dtype)
        return p->config.data && is_for_computing(p->model->dtype) ? p->model->dtype : NULL;
    for (size_t i = 0; stated && i < p->job.count; i++) {
        const achar_dtype *dtype = p->job.tensors[i].view.dtype;
        if (dtype->type == stated->type)
            return NULL;
        first = !first && is_for_computing(dtype) ? dtype : first;
    }
    return achar_config_is_of_transformers(p->config) ? first : NULL;
}

static achar_status check_overflows(const publisher *p, const achar_dtype *dtype, achar_error *err)
{
    const achar_casting casting = {.to = p->model->dtype};
    for (size_t i = 0; achar_config_is_of_transformers(p->config) && i < p->job.count; i++) {
        achar_text name = achar_exported_name(&p->job.tensors[i]);
        if (achar_casting_changes(&casting, p->job.tensors[i].view.dtype))
            return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                              "'%.*s' does not fit in %s, which from_pretrained would load it as; "
                              "choose bfloat16 or a wider type",
                              (int)achar_min(name.size, 200), name.data, dtype->name);
    }
    return ACHAR_OK;
}

static bool are_equal(achar_text a, achar_text b)
{
    return a.data && b.data && a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

/* Lists a file unless the folder has it already. `source` is the text before any edit. */
static achar_status add_file(publisher *p, const char *name, achar_text source, achar_text text,
                             achar_error *err)
{
    achar_text existing;
    achar_status status = read_existing(p, name, &existing, err);
    if (status != ACHAR_OK || are_equal(existing, text))
        return status;
    const char *path = achar_path_in(p->folder, name, &p->model->arena);
    p->files[p->file_count++] =
        (achar_small_file){.path = path, .text = text, .is_edit = are_equal(existing, source)};
    return path ? ACHAR_OK : achar_fail_memory(err);
}

static achar_status add_config(publisher *p, achar_error *err)
{
    const achar_dtype *dtype = new_dtype(p);
    if (!dtype)
        return add_file(p, ACHAR_CONFIG, p->config_text, p->config_text, err);
    achar_config_put_with_dtype(&p->new_config, p->config, p->config_text, dtype);
    achar_text text = {(const char *)p->new_config.data, p->new_config.size};
    achar_status status =
        p->new_config.failed ? achar_fail_memory(err) : check_overflows(p, dtype, err);
    return status == ACHAR_OK ? add_file(p, ACHAR_CONFIG, p->config_text, text, err) : status;
}

static achar_status add_files(publisher *p, achar_error *err)
{
    achar_model *model = p->model;
    if (!(p->files = achar_arena_array(&model->arena, model->file_count + 1, sizeof *p->files)))
        return achar_fail_memory(err);
    model->has_config = p->config.data || p->is_adapter;
    achar_status status = p->config.data ? add_config(p, err) : ACHAR_OK;
    for (size_t i = 0; i < model->file_count && status == ACHAR_OK; i++) {
        const achar_small_file *file = &model->files[i];
        if (!p->config.data || strcmp(file->path, ACHAR_CONFIG) != 0)
            status = add_file(p, file->path, file->text, file->text, err);
    }
    return status;
}

static int by_name(const void *left, const void *right)
{
    achar_text a = achar_exported_name(left), b = achar_exported_name(right);
    int order = memcmp(a.data, b.data, achar_min(a.size, b.size));
    return order ? order : achar_compare(a.size, b.size);
}

/* Keeps the first name of a tied weight, where the loader will tie it again. transformers does so
 * for the embeddings of the vocabulary. Any other model is for safetensors' `load_model`, and gets
 * the other names in its metadata, as from `save_model`. */
static achar_status choose_tensors(publisher *p, achar_error *err)
{
    achar_model *model = p->model;
    bool is_transformer = achar_config_is_of_transformers(p->config);
    uint64_t vocabulary = achar_config_tied_vocabulary(p->config);
    achar_tensor *kept = achar_arena_array(&model->arena, p->job.count, sizeof *kept);
    bool *is_copy = achar_arena_array(&model->arena, p->job.count, sizeof *is_copy);
    achar_status status = kept && is_copy ? ACHAR_OK : achar_fail_memory(err);
    if (status == ACHAR_OK && is_transformer && !model->is_exact)
        status = achar_find_tied_copies(&p->job, vocabulary, is_copy, err);
    if (status != ACHAR_OK)
        return status;
    achar_ties ties = {0};
    achar_buffer aliases = {0};
    achar_json_begin(&aliases, NULL, '{');
    size_t count = 0, first = 0;
    for (size_t i = 0; i < p->job.count && first != ACHAR_NONE; i++) {
        if (is_copy[i])
            continue;
        const achar_tensor *tensor = &p->job.tensors[i];
        const achar_view *view = &tensor->view;
        bool is_tied_again = !model->is_exact && !p->is_adapter &&
                             (!is_transformer || (view->ndim && view->shape[0] == vocabulary));
        first =
            is_tied_again ? achar_ties_first(&ties, view, tensor->source, tensor->address, i) : i;
        if (first == i) {
            kept[count++] = *tensor;
        } else if (first != ACHAR_NONE && !is_transformer) {
            achar_text name = achar_exported_name(&p->job.tensors[first]);
            achar_json_add_key(&aliases, achar_exported_name(tensor));
            achar_json_put_string(&aliases, name.data, name.size);
        }
    }
    achar_json_end(&aliases, "}");
    bool ok = first != ACHAR_NONE && !aliases.failed;
    if (ok) {
        /* In the order of safetensors' own writer, so that the file has the same bytes. */
        qsort(kept, count, sizeof *kept, by_name);
        model->left_ties = p->job.count - count;
        p->job = (achar_export_job){.tensors = kept, .count = count, .options = &p->options};
        p->options.metadata =
            achar_json_merge(&p->metadata, (achar_text){(const char *)aliases.data, aliases.size},
                             p->options.metadata);
    }
    achar_ties_free(&ties);
    achar_buffer_free(&aliases);
    return ok && !p->metadata.failed ? ACHAR_OK : achar_fail_memory(err);
}

/* Makes each folder on the way to the file `path`. `*made` gets the length of the first new one. */
static achar_status make_folders(char *path, size_t *made, bool durable, achar_error *err)
{
    achar_status status = ACHAR_OK;
    for (char *end = path; status == ACHAR_OK && (end = strchr(end + 1, '/')); *end = '/') {
        *end = '\0';
        char parent[PATH_MAX];
        if (mkdir(path, 0777) == 0) {
            *made = achar_min(*made, (size_t)(end - path));
            if (durable && snprintf(parent, sizeof parent, "%s/..", path) < PATH_MAX)
                status = achar_output_sync_path(parent, err);
        } else if (errno != EEXIST) {
            status = achar_fail_system(err, errno, "cannot make the folder '%s'", path);
        }
    }
    return status;
}

static achar_status write_files(publisher *p, achar_error *err)
{
    char *path = achar_arena_text(&p->model->arena, p->model->path, strlen(p->model->path));
    if (!path)
        return achar_fail_memory(err);
    size_t made = SIZE_MAX;
    achar_status status =
        p->options.dry_run ? ACHAR_OK : make_folders(path, &made, p->options.write.durable, err);
    if (status == ACHAR_OK)
        status = achar_export_files(&p->job, path, p->files, p->file_count, err);
    for (char *end;
         status != ACHAR_OK && (end = strrchr(path, '/')) && (size_t)(end - path) >= made;) {
        *end = '\0';
        (void)rmdir(path);
    }
    return status;
}

achar_status achar_model_folder_write(const achar_export_job *job, const char *folder,
                                      achar_model *model, achar_error *err)
{
    publisher p = {.folder = folder, .model = model, .job = *job, .options = *job->options};
    achar_status status = job->count
                              ? find_config(&p, err)
                              : achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                                           "there are no weights to write to '%.300s'", folder);
    if (status == ACHAR_OK)
        status = name_weights(&p, err);
    if (status == ACHAR_OK)
        status = check_unwrapped(&p, err);
    if (status == ACHAR_OK)
        status = add_files(&p, err);
    if (status == ACHAR_OK)
        status = choose_tensors(&p, err);
    if (status == ACHAR_OK)
        status = write_files(&p, err);
    achar_buffer_free(&p.new_config);
    achar_buffer_free(&p.metadata);
    return status;
}
