#include "base/budget.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/arena.h"
#include "base/checked.h"
#include "base/error.h"
#include "base/map.h"

/* Sizes stop here, so that their sums and multiples cannot wrap. */
#define MOST_BYTES (UINT64_C(1) << 55)

typedef struct budget {
    unsigned depth;
    uint64_t base, file_bytes;
    int64_t held; /* below 0 if older blocks have been freed */
    achar_status failure;
    achar_map files; /* its keys are devices and inodes */
    achar_arena keys;
} budget;

static _Thread_local budget current;

void achar_budget_begin(void)
{
    if (current.depth++)
        return;
    current.held = 0;
    const char *setting = getenv("ACHAR_MEMORY_MIB");
    long long wanted = setting ? strtoll(setting, NULL, 10) : 0;
    uint64_t mebibytes = wanted > 0 ? (uint64_t)wanted : ACHAR_BUDGET_MIB;
    current.base = achar_min(mebibytes, MOST_BYTES / ACHAR_MIB) * ACHAR_MIB;
}

static bool is_new_file(int fd)
{
    struct stat info;
    if (fstat(fd, &info) != 0)
        return true;
    uint64_t identity[] = {(uint64_t)info.st_dev, info.st_ino};
    const void *key = achar_arena_copy(&current.keys, identity, sizeof identity);
    size_t *place = key ? achar_map_place(&current.files, key, sizeof identity) : NULL;
    if (!place || *place != ACHAR_NONE)
        return false;
    *place = 0;
    return true;
}

void achar_budget_add_file(int fd, uint64_t size)
{
    if (current.depth && (fd < 0 || is_new_file(fd)))
        current.file_bytes += achar_min(size, MOST_BYTES - current.file_bytes);
}

uint64_t achar_budget_file_bytes(void)
{
    return current.file_bytes;
}

static uint64_t limit(void)
{
    return current.base + current.file_bytes * ACHAR_BUDGET_PER_BYTE;
}

achar_status achar_budget_check(achar_status status, achar_error *err)
{
    if (current.failure != ACHAR_E_LIMIT)
        return current.failure == ACHAR_OK ? status : achar_fail_memory(err);
    return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                      "reading it needs more memory than the limit of %" PRIu64
                      " MiB and %u times its %" PRIu64 " bytes; if you trust the file, set the "
                      "environment variable ACHAR_MEMORY_MIB to more than %" PRIu64,
                      current.base / ACHAR_MIB, ACHAR_BUDGET_PER_BYTE, current.file_bytes,
                      current.base / ACHAR_MIB);
}

achar_status achar_budget_end(achar_status status, achar_error *err)
{
    status = achar_budget_check(status, err);
    if (--current.depth == 0) {
        achar_map_free(&current.files);
        achar_arena_free(&current.keys);
        current = (budget){0};
    }
    return status;
}

bool achar_budget_allows(uint64_t size)
{
    uint64_t held = current.held > 0 ? (uint64_t)current.held : 0;
    if (current.depth && current.failure == ACHAR_OK && !achar_within(held, size, limit()))
        current.failure = ACHAR_E_LIMIT;
    return current.failure == ACHAR_OK;
}

void achar_budget_charge(int64_t size)
{
    current.held += size;
}

int64_t achar_budget_held(void)
{
    return current.held;
}

void achar_budget_note_failure(void)
{
    if (current.depth && current.failure == ACHAR_OK)
        current.failure = ACHAR_E_MEMORY;
}
