/* Writes an export to one file, or to shards and an index with the names that transformers uses. */
#include <inttypes.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/memory.h"
#include "ops/export/export.h"
#include "syntax/json/write.h"
#include "syntax/limits.h"

/* The caller commits the output, and closes it whatever the status. */
static achar_status write_uncommitted(const achar_export_job *job, const char *path,
                                      achar_output **output, achar_error *err)
{
    const achar_write_options *write = &job->options->write;
    achar_status status = achar_output_open(output, path, write, err);
    if (status != ACHAR_OK)
        return status;
    achar_sink sink = achar_output_sink(*output);
    return job->options->target->write(job, &sink, err);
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

/* Fills `count` outputs for the shards, and one more for the index. */
static achar_status write_all_uncommitted(const achar_export_job *job, const char *path,
                                          achar_output **outputs, size_t count, achar_error *err)
{
    const achar_write_options *write = &job->options->write;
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
        status = file ? write_uncommitted(&shard, file, &outputs[i], err) : achar_fail_memory(err);
        if (status == ACHAR_OK)
            list_shard(&index, &shard, file);
    }
    achar_json_end(&index, "\n  }\n}\n");
    name.size = 0;
    achar_buffer_printf(&name, "%s" ACHAR_INDEX_SUFFIX, path);
    if (status == ACHAR_OK && (index.failed || !achar_buffer_text(&name)))
        status = achar_fail_memory(err);
    if (status == ACHAR_OK)
        status = achar_output_open(&outputs[count], (const char *)name.data, write, err);
    if (status == ACHAR_OK)
        status = achar_output_write(outputs[count], index.data, index.size, err);
    achar_buffer_free(&index);
    achar_buffer_free(&name);
    return status;
}

static achar_status write_files(const achar_export_job *job, const char *path, size_t count,
                                achar_error *err)
{
    bool sharded = job->options->shard_size;
    if (!sharded && job->options->target->write_path)
        return job->options->target->write_path(job, path, err);
    achar_output **outputs = achar_alloc_array(count + 1, sizeof(achar_output *));
    if (!outputs)
        return achar_fail_memory(err);
    achar_status status = sharded ? write_all_uncommitted(job, path, outputs, count, err)
                                  : write_uncommitted(job, path, outputs, err);
    for (size_t i = 0; i <= count; i++) {
        if (status == ACHAR_OK)
            status = achar_output_commit(outputs[i], err);
        achar_output_close(outputs[i]);
    }
    achar_free(outputs);
    return status;
}

achar_status achar_export_files(const achar_export_job *job, const char *path, achar_error *err)
{
    bool sharded = job->options->shard_size;
    size_t count = sharded ? count_shards(job) : 0;
    if (count > ACHAR_LIMIT_SHARDS)
        return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                          "that makes %zu shards; the limit is %u", count, ACHAR_LIMIT_SHARDS);
    achar_buffer stale = {0};
    achar_status status = achar_stale_find(&stale, path, sharded ? count : ACHAR_SINGLE_FILE,
                                           &job->options->write, err);
    if (status == ACHAR_OK)
        status = write_files(job, path, count, err);
    return achar_stale_remove(&stale, job->options->removed, status, err);
}
