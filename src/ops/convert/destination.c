#include "ops/convert/destination.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/error.h"
#include "io/file.h"
#include "io/reopen.h"

const achar_access *achar_access_of(const achar_reader *reader, mode_t umask, achar_access *room)
{
    const achar_access *access = NULL;
    for (size_t i = 0; i <= reader->shard_count; i++) {
        const achar_input *input = &(i ? reader->shards[i - 1] : reader)->input;
        int fd;
        (void)achar_input_borrow_fd(input, &fd, NULL);
        access = achar_access_narrow(access, fd, room);
        achar_input_return_fd(input, fd);
    }
    if (access)
        room->umask |= umask;
    return access;
}

/* A writer follows a symbolic link, but gives a hard link a new file. */
static bool overwrites(const char *path, const char *input)
{
    char target[PATH_MAX], source[PATH_MAX];
    return realpath(path, target) && realpath(input, source) && achar_is_same_name(target, source);
}

/* No output can stand in for an input that holds more than achar writes, or for one of its files.
 */
static achar_status check_irreplaceable(const achar_reader *reader, const char *path,
                                        achar_error *err)
{
    const char *loss = reader->packed_size ? "its compression" : reader->format->also_holds;
    for (size_t i = 0; loss && i <= reader->shard_count; i++) {
        const char *file = (i ? reader->shards[i - 1] : reader)->path;
        if (file && overwrites(path, file))
            return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                              "replacing the input would lose %s; name another output", loss);
    }
    return ACHAR_OK;
}

/* A file that is converted onto itself keeps its format whatever its suffix. Otherwise an archive
 * named model.pt would lose everything but its tensors. */
static achar_status choose_target(const achar_reader *reader, const char *path,
                                  achar_convert_settings *settings, achar_error *err)
{
    achar_export_options *output = &settings->output;
    settings->replaces_input = !output->shard_size && overwrites(path, reader->path);
    output->target = settings->replaces_input ? reader->format->target : NULL;
    achar_status status =
        output->target ? ACHAR_OK : achar_export_target_of(path, &output->target, err);
    if (status != ACHAR_OK && settings->replaces_input)
        return achar_fail(err, status, ACHAR_NO_OFFSET,
                          "achar cannot write the input's format, %s, so it cannot convert in "
                          "place; name another output, such as an .npz or a .safetensors file",
                          reader->format->name);
    if (status != ACHAR_OK)
        return status;
    if (output->write.method != ACHAR_STORED && !output->target->compresses)
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET, "only an .npz can be compressed");
    if (output->metadata.data && !output->target->stores_metadata)
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "a torch file has no metadata; .safetensors and .npz have");
    return ACHAR_OK;
}

static uint64_t largest_shard(const achar_reader *reader)
{
    uint64_t largest = 1;
    for (size_t i = 0; i < reader->shard_count; i++)
        largest = achar_max(largest, reader->shards[i]->input.size);
    return largest;
}

achar_status achar_convert_to(const achar_name_list *name_list, const achar_destination *to,
                              achar_convert_settings settings, achar_conversion *conversion,
                              achar_error *err)
{
    *conversion = (achar_conversion){0};
    const achar_reader *reader = name_list->reader;
    achar_export_options *output = &settings.output;
    char path[PATH_MAX], index[PATH_MAX + sizeof ACHAR_INDEX_SUFFIX];
    if (snprintf(path, sizeof path, "%s", to->path) >= PATH_MAX)
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET, "the output's path is too long");
    if (to->in_place && reader->format->metadata_in_shards) {
        output->shard_size = output->shard_size ? output->shard_size : largest_shard(reader);
        if (achar_ends_with(path, ACHAR_INDEX_SUFFIX))
            path[strlen(path) - strlen(ACHAR_INDEX_SUFFIX)] = '\0';
    }
    (void)snprintf(index, sizeof index, "%s" ACHAR_INDEX_SUFFIX, path);
    settings.publishes = achar_names_folder(path);
    bool is_input =
        settings.publishes || achar_is_same_name(reader->path, output->shard_size ? index : path);
    achar_access access;
    output->write.durable = true;
    output->write.access = achar_access_of(reader, to->umask, &access);
    output->write.replacing = to->force  ? ACHAR_REPLACE_ANY
                              : is_input ? ACHAR_REPLACE_INPUTS
                                         : ACHAR_REPLACE_NONE;
    achar_status status = check_irreplaceable(reader, path, err);
    if (status == ACHAR_OK)
        status = choose_target(reader, path, &settings, err);
    return status == ACHAR_OK ? achar_convert_rows(name_list, path, &settings, conversion, err)
                              : status;
}
