#include "ops/checkpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/system.h"
#include "formats/open.h"

bool achar_is_gone(const char *path)
{
    struct stat info;
    return achar_system.stat_at(AT_FDCWD, path, &info, AT_SYMLINK_NOFOLLOW) != 0 && errno == ENOENT;
}

/* Under a step's name, a file of another format is damage, and so is a link that leads nowhere. */
static void open_file(achar_checkpoint_file *file, bool is_index)
{
    achar_error *fault = &file->fault;
    achar_status status = achar_reader_open_path(&file->reader, file->path, fault);
    if (status == ACHAR_OK) {
        const achar_format *format = file->reader->format;
        *fault = (achar_error){0};
        if (is_index ? format->is_index : format->pickle_kind == ACHAR_PICKLE_OF_ENTRIES)
            return;
        (void)achar_fail(fault, ACHAR_E_CORRUPT, 0, "it is a file of another format, %s",
                         format->name);
        achar_reader_close(file->reader);
        file->reader = NULL;
    } else if (status == ACHAR_E_FORMAT || fault->system_errno == ENOENT) {
        fault->status = ACHAR_E_CORRUPT;
    }
}

static void measure(achar_checkpoint *checkpoint, const achar_checkpoint_file *file)
{
    struct stat info;
    if ((file->reader ? achar_system.stat_fd(file->reader->input.fd, &info)
                      : achar_system.stat_at(AT_FDCWD, file->path, &info, 0)) != 0)
        return;
    checkpoint->bytes += (uint64_t)info.st_size;
    if (info.st_mtime > checkpoint->time)
        checkpoint->time = info.st_mtime;
}

achar_status achar_measure_packs(const achar_reader *reader, achar_map *counted, uint64_t *bytes,
                                 achar_error *err)
{
    if (reader->format->is_delegated)
        return ACHAR_OK;
    bool is_index = reader->format->is_index;
    for (size_t i = 0; i < (is_index ? reader->shard_count : 1); i++) {
        const achar_reader *step = is_index ? reader->shards[i] : reader;
        for (size_t j = 0; j < step->shard_count; j++) {
            const achar_reader *pack = step->shards[j];
            size_t *place = achar_map_place(counted, pack->path, strlen(pack->path));
            if (!place)
                return achar_fail_memory(err);
            *bytes += *place == ACHAR_NONE ? pack->input.size : 0;
            *place = j;
        }
    }
    return ACHAR_OK;
}

static achar_status measure_shared(achar_checkpoint *checkpoint, achar_error *err)
{
    achar_map counted = {0};
    achar_status status = ACHAR_OK;
    for (size_t i = 0; status == ACHAR_OK && i < checkpoint->step->file_count; i++)
        if (checkpoint->files[i].reader)
            status = achar_measure_packs(checkpoint->files[i].reader, &counted,
                                         &checkpoint->shared_bytes, err);
    achar_map_free(&counted);
    return status;
}

static void describe_lack(achar_checkpoint *checkpoint)
{
    const achar_step *step = checkpoint->step;
    size_t rank = 0;
    while (rank < step->file_count && step->files[rank].rank == rank)
        rank++;
    if (rank < step->ranks)
        (void)snprintf(checkpoint->lack, sizeof checkpoint->lack,
                       "it has %zu of %" PRIu64 " files, and lacks rank %zu", step->file_count,
                       step->ranks, rank);
    else if (checkpoint->notes.has_other_job)
        (void)snprintf(checkpoint->lack, sizeof checkpoint->lack,
                       "its files are from different jobs");
}

achar_status achar_checkpoint_open(achar_checkpoint *checkpoint, const achar_step *step,
                                   achar_error *err)
{
    *checkpoint = (achar_checkpoint){.step = step};
    if (!(checkpoint->files = achar_alloc_array(step->file_count, sizeof *checkpoint->files)))
        return achar_fail_memory(err);
    for (size_t i = 0; i < step->file_count; i++) {
        achar_checkpoint_file *file = &checkpoint->files[i];
        file->path = step->files[i].path;
        open_file(file, false);
        measure(checkpoint, file);
        if (file->reader)
            achar_notes_add(&checkpoint->notes, file->reader);
        checkpoint->notes.is_unscanned |= !file->reader;
        checkpoint->is_gone |= !file->reader && achar_is_gone(file->path);
    }
    /* A resume goes by the name, even if the file was saved under another. */
    checkpoint->notes.has_step = true;
    checkpoint->notes.step = step->number;
    describe_lack(checkpoint);
    if (step->index && !checkpoint->lack[0] && !achar_checkpoint_faulty_file(checkpoint)) {
        achar_checkpoint_file *index = &checkpoint->index;
        index->path = step->index;
        open_file(index, true);
        measure(checkpoint, index);
        /* A run deletes the index before it replaces the step, and after it deletes the step. */
        for (size_t i = 0; !index->reader && i < step->file_count; i++)
            checkpoint->is_gone |= achar_is_gone(step->files[i].path);
        if (!index->reader && achar_is_gone(index->path))
            *index = (achar_checkpoint_file){0};
    }
    return measure_shared(checkpoint, err);
}

void achar_checkpoint_close(achar_checkpoint *checkpoint)
{
    for (size_t i = 0; checkpoint->files && i < checkpoint->step->file_count; i++)
        achar_reader_close(checkpoint->files[i].reader);
    achar_reader_close(checkpoint->index.reader);
    achar_free(checkpoint->files);
    *checkpoint = (achar_checkpoint){0};
}

const achar_checkpoint_file *achar_checkpoint_faulty_file(const achar_checkpoint *checkpoint)
{
    for (size_t i = 0; i < checkpoint->step->file_count; i++)
        if (checkpoint->files[i].fault.status != ACHAR_OK)
            return &checkpoint->files[i];
    return NULL;
}

achar_checkpoint_file *achar_checkpoint_main_file(achar_checkpoint *checkpoint)
{
    return checkpoint->index.reader ? &checkpoint->index : checkpoint->files;
}
