#include "ops/export/files.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "formats/achar/plan.h"
#include "ops/export/stale.h"
#include "syntax/json/write.h"
#include "syntax/limits.h"
#include "tensor/names.h"

/* Each shard holds two descriptors and a lock until its commit. */
enum {
    MOST_HELD_OPEN = 16
};

achar_status achar_export_check_path(const char *path, const achar_write_options *write,
                                     achar_error *err)
{
    return access(path, F_OK) == 0 ? achar_output_check_replace(path, write, err) : ACHAR_OK;
}

/* The caller commits the output, and closes it whatever the status. A dry run opens none. */
static achar_status write_uncommitted(const achar_export_job *job, const char *path,
                                      achar_output **output, achar_error *err)
{
    const achar_write_options *write = &job->options->write;
    if (job->options->dry_run)
        return achar_export_check_path(path, write, err);
    achar_status status = achar_output_open(output, path, write, err);
    if (status != ACHAR_OK)
        return status;
    achar_sink sink = achar_output_sink(*output);
    return job->options->target->write(job, &sink, err);
}

/* Likewise. */
static achar_status write_small(const achar_small_file *file, const achar_export_options *options,
                                achar_output **output, achar_error *err)
{
    achar_write_options write = options->write;
    write.replacing = file->is_edit ? ACHAR_REPLACE_ANY : write.replacing;
    if (options->dry_run)
        return achar_export_check_path(file->path, &write, err);
    achar_status status = achar_output_open(output, file->path, &write, err);
    return status == ACHAR_OK ? achar_output_write(*output, file->text.data, file->text.size, err)
                              : status;
}

/* Returns as many tensors from `first` on as fit in a shard, and at least one. */
static achar_export_job shard_from(const achar_export_job *job, size_t first)
{
    achar_export_job shard = {.tensors = job->tensors + first, .options = job->options};
    for (uint64_t size = 0; first + shard.count < job->count; shard.count++) {
        size += achar_view_nbytes(&shard.tensors[shard.count].view);
        if (shard.count && size > job->options->shard_size)
            break;
    }
    return shard;
}

static size_t count_shards(const achar_export_job *job)
{
    size_t count = 0;
    for (size_t first = 0; first < job->count; count++)
        first += shard_from(job, first).count;
    return count;
}

static void begin_index(achar_buffer *index, const achar_export_job *job)
{
    uint64_t total = 0;
    for (size_t i = 0; i < job->count; i++)
        total += achar_view_nbytes(&job->tensors[i].view);
    achar_buffer_printf(
        index, "{\n  \"metadata\": {\"total_size\": %" PRIu64 "},\n  \"weight_map\": {", total);
}

static void list_shard(achar_buffer *index, const achar_export_job *shard, const char *path)
{
    const char *slash = strrchr(path, '/');
    for (size_t i = 0; i < shard->count; i++) {
        achar_json_new_line(index, 4);
        achar_json_add_key(index, achar_exported_name(&shard->tensors[i]));
        achar_buffer_put_byte(index, ' ');
        achar_json_add_text(index, NULL, slash ? slash + 1 : path);
    }
}

/* An archive shortens or numbers a name that it cannot hold, and the index would then not find it.
 */
static achar_status check_archive_names(const achar_export_job *shard, achar_error *err)
{
    achar_table table = {0};
    achar_status status = ACHAR_OK;
    for (size_t i = 0; i < shard->count && status == ACHAR_OK; i++)
        status = achar_table_add_entry(&table) ? ACHAR_OK : achar_fail_memory(err);
    achar_contents contents = {.tensors = shard->tensors, .tensor_count = shard->count};
    if (status == ACHAR_OK)
        status = achar_plan_names(&table, &contents, err);
    for (size_t i = 0; i < shard->count && status == ACHAR_OK; i++) {
        achar_text name = achar_exported_name(&shard->tensors[i]);
        const char *stored = achar_unescape_name(table.entries[i].name, &table.arena);
        if (!stored)
            status = achar_fail_memory(err);
        else if (!achar_text_is(name, stored))
            status = achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                                "an .npz shard cannot hold the name '%.*s'; .safetensors can",
                                (int)achar_min(name.size, 300), name.data);
    }
    achar_table_free(&table);
    return status;
}

/* Fills `count` outputs for the shards, and one more for the index. */
static achar_status write_all_uncommitted(const achar_export_job *job, const char *path,
                                          achar_output **outputs, size_t count, achar_error *err)
{
    const char *suffix = achar_suffix_of(path);
    int stem = (int)(strlen(path) - strlen(suffix));
    achar_buffer index = {0}, name = {0};
    begin_index(&index, job);
    achar_status status = ACHAR_OK;
    for (size_t i = 0, first = 0; i < count && status == ACHAR_OK; i++) {
        achar_export_job shard = shard_from(job, first);
        first += shard.count;
        name.size = 0;
        achar_buffer_printf(&name, "%.*s-%05zu-of-%05zu%s", stem, path, i + 1, count, suffix);
        const char *file = achar_buffer_text(&name);
        status = file ? ACHAR_OK : achar_fail_memory(err);
        if (status == ACHAR_OK && job->options->target == &achar_own_target)
            status = check_archive_names(&shard, err);
        if (status == ACHAR_OK)
            status = write_uncommitted(&shard, file, &outputs[i], err);
        if (status == ACHAR_OK && outputs[i] && i >= MOST_HELD_OPEN)
            status = achar_output_set_aside(outputs[i], outputs[0], err);
        if (status == ACHAR_OK)
            list_shard(&index, &shard, file);
    }
    achar_json_end(&index, "\n  }\n}\n");
    name.size = 0;
    achar_buffer_printf(&name, "%s" ACHAR_INDEX_SUFFIX, path);
    if (status == ACHAR_OK && (index.failed || !achar_buffer_text(&name)))
        status = achar_fail_memory(err);
    achar_small_file file = {.path = (const char *)name.data,
                             .text = {(const char *)index.data, index.size}};
    if (status == ACHAR_OK)
        status = write_small(&file, job->options, &outputs[count], err);
    achar_buffer_free(&index);
    achar_buffer_free(&name);
    return status;
}

static achar_status write_files(const achar_export_job *job, const char *path, size_t count,
                                const achar_small_file *others, size_t other_count,
                                achar_error *err)
{
    const achar_export_options *options = job->options;
    if (!options->shard_size && !other_count && !options->dry_run && options->target->write_path)
        return options->target->write_path(job, path, err);
    size_t total = count + 1 + other_count;
    achar_output **outputs = achar_alloc_array(total, sizeof(achar_output *));
    if (!outputs)
        return achar_fail_memory(err);
    achar_status status = ACHAR_OK;
    for (size_t i = 0; i < other_count && status == ACHAR_OK; i++)
        status = write_small(&others[i], options, &outputs[count + 1 + i], err);
    if (status == ACHAR_OK)
        status = options->shard_size ? write_all_uncommitted(job, path, outputs, count, err)
                                     : write_uncommitted(job, path, outputs, err);
    for (size_t i = 0; i < total && status == ACHAR_OK && !options->dry_run; i++)
        status = achar_output_commit(outputs[i], err);
    while (total)
        achar_output_close(outputs[--total]);
    achar_free(outputs);
    return status;
}

achar_status achar_export_files(const achar_export_job *job, const char *path,
                                const achar_small_file *others, size_t other_count,
                                achar_error *err)
{
    achar_export_options options = *job->options;
    size_t count = options.shard_size ? count_shards(job) : 0;
    if (count > ACHAR_LIMIT_SHARDS)
        return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                          "that makes %zu shards; the limit is %u", count, ACHAR_LIMIT_SHARDS);
    achar_stale stale = {.options = &options};
    achar_status status =
        achar_stale_find(&stale, path, options.shard_size ? count : ACHAR_SINGLE_FILE, err);
    if (status == ACHAR_OK)
        status = write_files(&(achar_export_job){job->tensors, job->count, &options}, path, count,
                             others, other_count, err);
    return achar_stale_remove(&stale, status, err);
}
