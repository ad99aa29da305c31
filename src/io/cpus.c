#include "io/cpus.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/checked.h"

/* Reads numbers from a cgroup file. Gives 0 for one that is missing, negative or "max". */
static void read_numbers(const char *folder, const char *name, uint64_t *numbers, size_t count)
{
    char path[PATH_MAX], line[64];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path)
        return;
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    char *at = fgets(line, sizeof line, file);
    for (size_t i = 0; at && i < count; i++) {
        long long number = strtoll(at, &at, 10);
        numbers[i] = number > 0 ? (uint64_t)number : 0;
    }
    (void)fclose(file);
}

static unsigned quota_along(const char *root, const char *controller, const char *group)
{
    char folder[PATH_MAX];
    uint64_t cpus = UINT_MAX;
    if (snprintf(folder, sizeof folder, "%s%s%s", root, controller, group) >= (int)sizeof folder)
        return UINT_MAX;
    for (char *slash = folder; slash; slash = strrchr(folder + strlen(root), '/')) {
        if (slash != folder)
            *slash = '\0';
        uint64_t quota_and_period[2] = {0};
        if (*controller) {
            read_numbers(folder, "cpu.cfs_quota_us", &quota_and_period[0], 1);
            read_numbers(folder, "cpu.cfs_period_us", &quota_and_period[1], 1);
        } else {
            read_numbers(folder, "cpu.max", quota_and_period, 2);
        }
        if (quota_and_period[0] && quota_and_period[1])
            cpus = achar_min(cpus, achar_divide_up(quota_and_period[0], quota_and_period[1]));
    }
    return (unsigned)cpus;
}

unsigned achar_cgroup_cpus(const char *membership, const char *root)
{
    FILE *file = fopen(membership, "re");
    if (!file)
        return UINT_MAX;
    uint64_t cpus = UINT_MAX;
    char line[PATH_MAX];
    /* Version 2 has the line "0::/group", and version 1 one like "4:cpu,cpuacct:/group". */
    while (fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = '\0';
        const char *group = strchr(line, '/');
        if (group && strncmp(line, "0::", 3) == 0)
            cpus = achar_min(cpus, quota_along(root, "", group));
        else if (group && (strstr(line, "cpu,") || strstr(line, "cpu:")))
            cpus = achar_min(cpus, quota_along(root, "/cpu", group));
    }
    (void)fclose(file);
    return (unsigned)cpus;
}

uint64_t achar_rank_share(uint64_t cpus)
{
    enum {
        LEAST_SHARE = 4
    };
    const char *setting = getenv("LOCAL_WORLD_SIZE");
    setting = setting ? setting : getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
    long ranks = setting ? strtol(setting, NULL, 10) : 1;
    return ranks > 1 ? achar_min(cpus, achar_max(cpus / (uint64_t)ranks, LEAST_SHARE)) : cpus;
}

unsigned achar_usable_cpus(void)
{
    long online = sysconf(_SC_NPROCESSORS_ONLN), cpus = online;
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        cpus = CPU_COUNT(&allowed);
#endif
    if (cpus <= 1)
        return 1;
    /* A rank that is bound to CPUs of its own already has its share. */
    uint64_t node = achar_min((uint64_t)(online > cpus ? online : cpus),
                              achar_cgroup_cpus("/proc/self/cgroup", "/sys/fs/cgroup"));
    return (unsigned)achar_min((uint64_t)cpus, achar_rank_share(node));
}
