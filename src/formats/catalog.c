#include "formats/catalog.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/system.h"
#include "formats/open.h"

/* An index has this for its `ranks`, which sorts it after the files that it names. */
#define INDEX UINT64_MAX

/* If the text goes on with `lead`, moves past that and the number that follows. */
static bool take_number(const char **text, const char *lead, uint64_t *number)
{
    if (strncmp(*text, lead, strlen(lead)) != 0)
        return false;
    char *end;
    *number = strtoull(*text + strlen(lead), &end, 10);
    *text = end;
    return true;
}

/* Accepts only the one spelling that a save gives to the numbers in the name. */
static bool parse_name(const char *name, achar_step_file *file)
{
    const char *rest = name;
    *file = (achar_step_file){0};
    if (!take_number(&rest, "step-", &file->step))
        return false;
    char suffix[64] = ".npz", spelling[NAME_MAX + 1];
    if (take_number(&rest, ".rank-", &file->rank) && take_number(&rest, "-of-", &file->ranks)) {
        if (file->rank >= file->ranks || file->ranks == INDEX)
            return false;
        (void)snprintf(suffix, sizeof suffix, ".rank-%" PRIu64 "-of-%" PRIu64 ".npz", file->rank,
                       file->ranks);
    } else if (strcmp(rest, ".index.json") == 0) {
        file->ranks = INDEX;
        (void)snprintf(suffix, sizeof suffix, "%s", rest);
    }
    (void)snprintf(spelling, sizeof spelling, "step-%09" PRIu64 "%s", file->step, suffix);
    return strcmp(name, spelling) == 0;
}

/* A file that cannot be examined, such as a broken link, counts. Opening it will say why. */
static bool may_be_file(DIR *listing, const char *name)
{
    struct stat info;
    return achar_system.stat_at(dirfd(listing), name, &info, 0) != 0 || S_ISREG(info.st_mode);
}

static achar_status find_files(achar_catalog *catalog, const char *folder, DIR *listing,
                               size_t *count, achar_error *err)
{
    size_t capacity = 0;
    for (const struct dirent *entry; (errno = 0, entry = readdir(listing));) {
        achar_step_file file;
        if (!parse_name(entry->d_name, &file) || !may_be_file(listing, entry->d_name))
            continue;
        size_t size = strlen(folder) + strlen(entry->d_name) + sizeof "/";
        char *path = achar_arena_array(&catalog->arena, size, 1);
        achar_step_file *files =
            path ? achar_grow(catalog->files, &capacity, *count + 1, sizeof *files) : NULL;
        if (!files)
            return achar_fail_memory(err);
        (void)snprintf(path, size, "%s%s%s", folder, achar_ends_with(folder, "/") ? "" : "/",
                       entry->d_name);
        file.path = path;
        catalog->files = files;
        files[(*count)++] = file;
    }
    return errno ? achar_fail_system(err, errno, "cannot list '%s'", folder) : ACHAR_OK;
}

static int compare_files(const void *left, const void *right)
{
    const achar_step_file *a = left, *b = right;
    if (a->step != b->step)
        return achar_compare(a->step, b->step);
    return a->ranks != b->ranks ? achar_compare(a->ranks, b->ranks)
                                : achar_compare(a->rank, b->rank);
}

static achar_status group_files(achar_catalog *catalog, size_t count, achar_error *err)
{
    if (!(catalog->steps = achar_arena_array(&catalog->arena, count, sizeof *catalog->steps)))
        return achar_fail_memory(err);
    qsort(catalog->files, count, sizeof *catalog->files, compare_files);
    achar_step *last = NULL;
    for (const achar_step_file *file = catalog->files; file < catalog->files + count; file++) {
        bool is_same_step = last && last->number == file->step;
        if (is_same_step && last->ranks == file->ranks) {
            last->file_count++;
        } else if (file->ranks != INDEX) {
            last = &catalog->steps[catalog->count++];
            *last = (achar_step){file->step, file->ranks, file, .file_count = 1};
        } else if (is_same_step && last->ranks) {
            last->index = file->path;
        }
    }
    return ACHAR_OK;
}

static achar_status find_model(achar_catalog *catalog, const char *folder, achar_error *err)
{
    achar_status status = achar_folder_find_model(folder, &catalog->model, err);
    if (status == ACHAR_OK && parse_name(strrchr(catalog->model, '/') + 1, &(achar_step_file){0})) {
        achar_free(catalog->model);
        catalog->model = NULL;
    }
    return status == ACHAR_E_FORMAT ? ACHAR_OK : status;
}

achar_status achar_catalog_list(achar_catalog *catalog, const char *folder, achar_error *err)
{
    achar_catalog_free(catalog);
    DIR *listing = opendir(folder);
    if (!listing)
        return achar_fail_system(err, errno, "cannot list '%s'", folder);
    size_t count = 0;
    achar_status status = find_files(catalog, folder, listing, &count, err);
    (void)closedir(listing);
    if (status == ACHAR_OK && count)
        status = group_files(catalog, count, err);
    return status == ACHAR_OK && catalog->count ? find_model(catalog, folder, err) : status;
}

achar_status achar_catalog_check_model(const achar_catalog *catalog, achar_error *err)
{
    if (!catalog->count || !catalog->model)
        return ACHAR_OK;
    const char *newest = catalog->steps[catalog->count - 1].files->path;
    struct stat step, model;
    if (stat(newest, &step) == 0 && stat(catalog->model, &model) == 0 &&
        step.st_mtime > model.st_mtime)
        return achar_fail(
            err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
            "the model is older than the newest step; name either '%.200s' or '%.200s'",
            catalog->model, newest);
    return ACHAR_OK;
}

void achar_catalog_free(achar_catalog *catalog)
{
    achar_free(catalog->model);
    achar_free(catalog->files);
    achar_arena_free(&catalog->arena);
    *catalog = (achar_catalog){0};
}
