/* Chooses which file to open when the path is a model's folder. */
#include "formats/open.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "base/checked.h"
#include "base/error.h"

#define INDEX_SUFFIX ".index.json"

/* In order of preference, which is that of transformers: a single file comes before its index.
 * Exactly one file must match the first pattern that has any match. */
static const char *const patterns[] = {
    "achar.index.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "*.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    ".metadata", /* of torch.distributed.checkpoint */
    "*.index.json",
    "*.safetensors",
    /* The usual matches of those wildcards, for a folder that cannot be listed. */
    "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.safetensors.index.json",
    "adapter_model.safetensors",
};

/* Files that explain why a folder has no model. The first row that any file matches is told. */
static const struct {
    const char *pattern, *reason;
} refusals[] = {
    {"__[0-9]*.metadata", "is a distributed checkpoint with metadata for each rank "
                          "(use_collectives=False), which achar does not read"},
    {"*.distcp", "has the files of a distributed checkpoint, but not its .metadata: the save did "
                 "not finish, or a copy left out that hidden file"},
    {"shard-[0-9]*-model-[0-9]*-of-[0-9]*.safetensors",
     "is a distributed checkpoint in safetensors parts, which achar does not read (torch's "
     "consolidate_safetensors_files merges them)"},
};

typedef struct choice {
    size_t pattern;
    size_t matches;
    char names[2][NAME_MAX + 1];
} choice;

static void consider(choice *best, const char *name)
{
    size_t pattern = 0;
    while (pattern < ACHAR_COUNT(patterns) && fnmatch(patterns[pattern], name, FNM_PERIOD) != 0)
        pattern++;
    if (pattern == ACHAR_COUNT(patterns) || pattern > best->pattern)
        return;
    if (pattern < best->pattern)
        *best = (choice){.pattern = pattern};
    if (best->matches < ACHAR_COUNT(best->names))
        (void)snprintf(best->names[best->matches], sizeof best->names[0], "%s", name);
    best->matches++;
}

/* Saving a single file over shards may leave their index behind, whatever the file's name. */
static void prefer_single_file(char *path)
{
    if (!achar_ends_with(path, INDEX_SUFFIX))
        return;
    char *suffix = path + strlen(path) - strlen(INDEX_SUFFIX);
    struct stat info;
    *suffix = '\0';
    if (!strchr(strrchr(path, '/'), '.') || stat(path, &info) != 0 || !S_ISREG(info.st_mode))
        *suffix = '.';
}

achar_status achar_folder_find_model(const char *folder, char **path, achar_error *err)
{
    choice best = {.pattern = ACHAR_COUNT(patterns)};
    DIR *listing = opendir(folder);
    if (!listing)
        return achar_fail_system(err, errno, "cannot list '%s'", folder);
    bool has_steps = false;
    size_t refusal = ACHAR_COUNT(refusals);
    for (const struct dirent *file; (errno = 0, file = readdir(listing));) {
        consider(&best, file->d_name);
        has_steps |= fnmatch("step-[0-9]*.npz", file->d_name, 0) == 0;
        for (size_t i = 0; i < refusal; i++)
            if (fnmatch(refusals[i].pattern, file->d_name, 0) == 0)
                refusal = i;
    }
    int cause = errno;
    (void)closedir(listing);
    if (cause)
        return achar_fail_system(err, cause, "cannot list '%s'", folder);
    if (has_steps && best.matches != 1)
        return achar_fail(err, ACHAR_E_FORMAT, ACHAR_NO_OFFSET,
                          "the folder holds the steps of a run; name the file of one, which "
                          "`achar log --json` lists");
    /* A lone shard without its index is not a model. */
    bool has_model =
        best.matches && fnmatch("*-[0-9]*-of-[0-9]*.safetensors", best.names[0], 0) != 0;
    if (!has_model && refusal < ACHAR_COUNT(refusals))
        return achar_fail(err, ACHAR_E_FORMAT, ACHAR_NO_OFFSET, "the folder %s",
                          refusals[refusal].reason);
    if (!has_model)
        return achar_fail(err, ACHAR_E_FORMAT, ACHAR_NO_OFFSET,
                          "the folder has no shard index (*.index.json) and no single model file, "
                          "and no checkpoint of a run; name a file in it");
    if (best.matches > 1)
        return achar_fail(err, ACHAR_E_FORMAT, ACHAR_NO_OFFSET,
                          "the folder has several models, such as '%s' and '%s'; name one of them",
                          best.names[0], best.names[1]);
    achar_buffer joined = {0};
    achar_buffer_printf(&joined, "%s%s%s", folder, achar_ends_with(folder, "/") ? "" : "/",
                        best.names[0]);
    if (!achar_buffer_text(&joined)) {
        achar_buffer_free(&joined);
        return achar_fail_memory(err);
    }
    *path = (char *)joined.data;
    prefer_single_file(*path);
    return ACHAR_OK;
}

achar_status achar_folder_guess_model(achar_folder folder, achar_reader **file, achar_error *err)
{
    *file = NULL;
    for (size_t i = 0; i < ACHAR_COUNT(patterns); i++) {
        if (strchr(patterns[i], '*'))
            continue;
        achar_error cause;
        achar_status status = folder.open(folder.context, patterns[i], file, &cause);
        if (status == ACHAR_OK && *file)
            return ACHAR_OK;
        if (status == ACHAR_OK || (cause.system_errno == ENOENT && !*file))
            continue;
        if (err)
            *err = cause;
        return status;
    }
    return achar_fail_system(err, ENOENT,
                             "found no file, and no folder with a model under a usual name such as "
                             "model.safetensors or its index");
}
