/* Replacing files, sweeping after dead writers, and doing without each speed-up. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/system.h"
#include "faults.h"
#include "io/cpus.h"
#include "support.h"

enum {
    PROBES = 2 /* writes by which a save learns whether it may write out of order */
};

static achar_error err;

static mode_t mode_of(const char *path)
{
    struct stat info;
    CHECK(lstat(path, &info) == 0);
    return info.st_mode;
}

static void test_modes_and_links(void)
{
    achar_contents contents = small_contents();
    umask(027);
    CHECK(symlink("real.npz", "link.npz") == 0);
    CHECK_OK(save_to("link.npz", &contents, false, &err), err);
    CHECK(S_ISLNK(mode_of("link.npz")) && mode_of("real.npz") == (S_IFREG | 0640));
    CHECK(chmod("real.npz", 0604) == 0);
    CHECK_OK(save_to("link.npz", &contents, false, &err), err);
    CHECK(S_ISLNK(mode_of("link.npz")) && mode_of("real.npz") == (S_IFREG | 0604));
    check_file("real.npz", &contents);
}

static size_t sweep(void)
{
    size_t removed;
    CHECK_OK(achar_output_sweep("swept", "run", &removed, &err), err);
    return removed;
}

static void die_while_writing(const char *path)
{
    pid_t child = fork();
    achar_output *output;
    if (child == 0 && achar_output_open(&output, path, &(achar_write_options){.durable = false},
                                        NULL) == ACHAR_OK)
        (void)raise(SIGKILL);
    CHECK(child > 0 && waitpid(child, NULL, 0) == child);
}

static void test_a_sweep_takes_only_its_own_dead(void)
{
    CHECK(mkdir("swept", 0777) == 0);
    die_while_writing("swept/run-1.npz");
    die_while_writing("swept/other.npz");
    write_file("swept/.run-1.npz.tmp", "", 0);

    achar_output *live, *unlocked;
    CHECK_OK(
        achar_output_open(&live, "swept/run-2.npz", &(achar_write_options){.durable = false}, &err),
        err);
    begin_fault((fault){.call = "lock", .number = 1, .cause = ENOLCK});
    CHECK_OK(achar_output_open(&unlocked, "swept/run-3.npz",
                               &(achar_write_options){.durable = false}, &err),
             err);
    CHECK(end_fault());
    CHECK(sweep() == 1);
    CHECK_OK(achar_output_commit(live, &err), err);
    CHECK_OK(achar_output_commit(unlocked, &err), err);
    achar_output_close(live);
    achar_output_close(unlocked);
    CHECK(sweep() == 0 && count_files("swept") == 4);
}

static void test_a_sweep_without_locks_waits_an_hour(void)
{
    fault no_locks = {.call = "lock", .number = 1, .lasting = true, .cause = ENOSYS};
    die_while_writing("swept/run-4.npz");
    begin_fault(no_locks);
    die_while_writing("swept/run-5.npz");
    CHECK(sweep() == 0);
    glob_t dead;
    CHECK(glob("swept/.run-[45]*", 0, NULL, &dead) == 0 && dead.gl_pathc == 2);
    struct timespec long_ago = {.tv_sec = time(NULL) - 3700};
    for (size_t i = 0; i < dead.gl_pathc; i++)
        CHECK(!utimensat(AT_FDCWD, dead.gl_pathv[i], (struct timespec[]){long_ago, long_ago}, 0));
    globfree(&dead);
    CHECK(sweep() == 2 && end_fault());
}

static int stat_without_links(int fd, struct stat *info)
{
    int result = fstat(fd, info);
    info->st_nlink = 0;
    return result;
}

static void test_a_file_system_that_counts_no_links(void)
{
    achar_contents contents = small_contents();
    begin_fault((fault){0});
    achar_system.stat_fd = stat_without_links;
    CHECK_OK(save_to("unlinked.npz", &contents, false, &err), err);
    (void)end_fault();
    check_file("unlinked.npz", &contents);
}

static void test_a_file_that_is_itself_a_mount(void)
{
    achar_contents contents = small_contents();
    CHECK(mkdir("bound", 0777) == 0);
    write_file("bound/x", "old", 3);
    CHECK(chmod("bound/x", 0604) == 0);
    begin_fault((fault){.call = "rename_at", .number = 1, .cause = EBUSY});
    CHECK_OK(save_to("bound/x", &contents, false, &err), err);
    CHECK(end_fault() && count_files("bound") == 1 && mode_of("bound/x") == (S_IFREG | 0604));
    check_file("bound/x", &contents);
}

static void test_ranks_share_a_node(void)
{
    CHECK(setenv("LOCAL_WORLD_SIZE", "8", 1) == 0);
    CHECK(achar_rank_share(64) == 8 && achar_rank_share(16) == 4 && achar_rank_share(2) == 2);
    CHECK(unsetenv("LOCAL_WORLD_SIZE") == 0 && achar_rank_share(64) == 64);
}

static void test_refused_speed_ups(const achar_contents *contents)
{
    static const fault refusals[] = {
        {.call = "allocate", .lasting = true, .cause = ENOTSUP},
        {.call = "bypass_cache", .lasting = true, .cause = EINVAL},
        {.call = "use_huge_pages", .lasting = true, .cause = EINVAL},
        {.call = "start_thread", .lasting = true, .cause = EAGAIN},
    };
    for (size_t i = 0; i < ACHAR_COUNT(refusals); i++) {
        fault refusal = refusals[i];
        refusal.number = 1;
        begin_fault(refusal);
        CHECK_OK(save_to("large.npz", contents, false, &err), err);
        check_file("large.npz", contents);
        CHECK(end_fault());
    }
}

static int agree(int fd, bool bypass)
{
    (void)fd, (void)bypass;
    return 0;
}

/* As on a device with larger blocks. What follows goes through the cache, and starts writeback. */
static void test_a_refused_direct_write(const achar_contents *contents)
{
    begin_fault((fault){.call = "write_at", .number = PROBES + 1, .cause = EINVAL});
    achar_system.bypass_cache = agree;
    CHECK_OK(save_to("large.npz", contents, false, &err), err);
    CHECK(end_fault() && count_calls("start_writeback"));
    check_file("large.npz", contents);

    begin_fault((fault){.call = "start_writeback", .number = 1, .lasting = true, .cause = ENOSYS});
    achar_contents medium = plain_contents(1, ACHAR_MIB);
    CHECK_OK(save_to("large.npz", &medium, false, &err), err);
    CHECK(end_fault());
    check_file("large.npz", &medium);
}

static size_t threads_started(const achar_contents *contents, const char *setting)
{
    CHECK(setenv("ACHAR_THREADS", setting, 1) == 0);
    begin_fault((fault){0});
    CHECK_OK(save_to("large.npz", contents, false, &err), err);
    (void)end_fault();
    return count_calls("start_thread");
}

static void test_thread_counts(const achar_contents *large)
{
    achar_contents small = plain_contents(100, 10000);
    CHECK(threads_started(&small, "8") == 0);
    CHECK(threads_started(large, "1") == 0 && threads_started(large, "3") == 2);
    CHECK(unsetenv("ACHAR_THREADS") == 0);
    CHECK(achar_threads_for(UINT64_MAX) == achar_min(achar_usable_cpus(), ACHAR_MAX_THREADS));
#ifdef __linux__
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0 && achar_threads_for(UINT64_MAX) == 1);
#endif
}

static void write_text(const char *path, const char *text)
{
    write_file(path, text, strlen(text));
}

static void test_cpu_quotas(void)
{
    CHECK(!mkdir("root", 0777) && !mkdir("root/job", 0777) && !mkdir("root/cpu", 0777));
    write_text("version2", "0::/job\n");
    write_text("root/job/cpu.max", "max 100000\n");
    CHECK(achar_cgroup_cpus("version2", "root") == UINT_MAX);
    write_text("root/cpu.max", "250000 100000\n");
    CHECK(achar_cgroup_cpus("version2", "root") == 3);
    write_text("version1", "5:memory:/\n4:cpu,cpuacct:/gone\n");
    write_text("root/cpu/cpu.cfs_quota_us", "50000\n");
    write_text("root/cpu/cpu.cfs_period_us", "100000\n");
    CHECK(achar_cgroup_cpus("version1", "root") == 1);
}

static bool stop_once_begun(void *context, uint64_t done, uint64_t total)
{
    (void)context, (void)total;
    return done == 0;
}

static void test_a_cancelled_save_leaves_nothing(const achar_contents *contents)
{
    achar_plan *plan;
    achar_write_options options = {.progress = &(achar_progress){.report = stop_once_begun}};
    CHECK(mkdir("cancelled", 0777) == 0);
    CHECK_OK(achar_plan_new(&plan, contents, &err), err);
    CHECK(achar_plan_write_path(plan, "cancelled/x", &options, &err) == ACHAR_E_CANCELLED);
    CHECK(count_files("cancelled") == 0);
    achar_plan_free(plan);
}

static void test_a_name_that_is_taken_meanwhile_is_not_replaced(void)
{
    achar_write_options options = {.replacing = ACHAR_REPLACE_NONE};
    achar_output *first, *second;
    CHECK(mkdir("raced", 0777) == 0);
    CHECK_OK(achar_output_open(&first, "raced/x", &options, &err), err);
    CHECK_OK(achar_output_open(&second, "raced/x", &options, &err), err);
    CHECK_OK(achar_output_commit(first, &err), err);
    CHECK(achar_output_commit(second, &err) == ACHAR_E_IO && err.system_errno == EEXIST);
    achar_output_close(first);
    achar_output_close(second);
    CHECK(count_files("raced") == 1);
}

int main(void)
{
    enter_scratch_folder();
    CHECK(setenv("ACHAR_THREADS", "4", 1) == 0);
    achar_contents large = plain_contents(2, 5 * ACHAR_MIB);
    test_modes_and_links();
    test_a_sweep_takes_only_its_own_dead();
    test_a_sweep_without_locks_waits_an_hour();
    test_a_file_system_that_counts_no_links();
    test_a_file_that_is_itself_a_mount();
    test_ranks_share_a_node();
    test_refused_speed_ups(&large);
    test_a_refused_direct_write(&large);
    test_a_cancelled_save_leaves_nothing(&large);
    test_a_name_that_is_taken_meanwhile_is_not_replaced();
    test_cpu_quotas();
    test_thread_counts(&large);
    return 0;
}
