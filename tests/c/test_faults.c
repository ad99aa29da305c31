/* Each system call and each allocation fails in turn. The sanitizer reports any leak. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "faults.h"
#include "ops/repair/repair.h"
#include "support.h"

static achar_error err;

static void check_failure(achar_status status, fault planned)
{
    CHECK(status == err.status && planned.cause != SHORT_COUNT);
    if (planned.cause == ENOMEM) {
        CHECK(status == ACHAR_E_MEMORY);
        return;
    }
    CHECK(status == ACHAR_E_IO || status == ACHAR_E_NOT_DURABLE);
    CHECK(err.system_errno == planned.cause);
    CHECK_CONTAINS(err.message, strerror(planned.cause));
}

static bool is_one_of(const char *call, const char *calls)
{
    return call && strstr(calls, call);
}

static void sweep_save(const achar_contents *contents, uint16_t method, fault planned)
{
    size_t descriptors = count_descriptors();
    for (const char *failed = ""; failed;) {
        write_file("folder/run.npz", "old", 3);
        planned.number++;
        begin_fault(planned);
        achar_status status = save_to("folder/run.npz", contents, method, &err);
        failed = end_fault();
        CHECK(count_files("folder") == 1 && count_descriptors() == descriptors);
        if (status == ACHAR_OK || status == ACHAR_E_NOT_DURABLE) {
            check_file("folder/run.npz", contents);
        } else {
            achar_buffer old = read_file("folder/run.npz");
            CHECK(old.size == 3 && memcmp(old.data, "old", 3) == 0);
            achar_buffer_free(&old);
        }
        if (status != ACHAR_OK)
            check_failure(status, planned);
        if (status != ACHAR_OK && planned.cause == EINTR)
            CHECK(is_one_of(failed, "sync duplicate close"));
        if (is_one_of(failed, "sync write_at rename_at memory") && planned.cause > 0 &&
            planned.cause != EINTR)
            CHECK(status != ACHAR_OK);
    }
    CHECK(planned.number > 1);
}

static void test_saves(void)
{
    static const fault faults[] = {
        {.cause = ENOSPC, .lasting = true},
        {.cause = EIO},
        {.cause = EINTR},
        {.cause = SHORT_COUNT},
        {.call = "memory", .cause = ENOMEM},
    };
    achar_contents small = small_contents(), large = plain_contents(2, 4 * ACHAR_MIB);
    achar_contents coded = contents_with_weights(500);
    for (size_t i = 0; i < ACHAR_COUNT(faults); i++) {
        sweep_save(&small, ACHAR_STORED, faults[i]);
        sweep_save(&small, ACHAR_DEFLATED, faults[i]);
        sweep_save(&coded, ACHAR_FLOATS, faults[i]);
    }
    sweep_save(&large, ACHAR_STORED, (fault){.cause = EIO});
    sweep_save(&large, ACHAR_STORED, (fault){.call = "write_at", .cause = SHORT_COUNT});
}

/* A descriptor's path is written to in order, as a pipe is. */
static void test_saves_in_order(int cause)
{
    achar_contents contents = plain_contents(2, ACHAR_MIB / 2);
    int fd = open("piped.npz", O_WRONLY | O_CREAT, 0666);
    char path[32];
    (void)snprintf(path, sizeof path, "/dev/fd/%d", fd);
    fault planned = {.call = "write", .cause = cause};
    for (const char *failed = ""; failed;) {
        planned.number++;
        begin_fault(planned);
        achar_status status = save_to(path, &contents, ACHAR_STORED, &err);
        failed = end_fault();
        CHECK(status == (failed && cause == ENOSPC ? ACHAR_E_IO : ACHAR_OK));
        if (status == ACHAR_OK)
            check_file("piped.npz", &contents);
    }
    CHECK(planned.number > 2 && close(fd) == 0);
}

static void test_writes_then_sync_then_rename_then_sync(void)
{
    achar_contents contents = plain_contents(2, ACHAR_MIB);
    for (int compress = 0; compress < 2; compress++) {
        begin_fault((fault){0});
        CHECK_OK(
            save_to("folder/run.npz", &contents, compress ? ACHAR_DEFLATED : ACHAR_STORED, &err),
            err);
        (void)end_fault();
        const char *commit = strstr(calls_made(), " sync ");
        CHECK(commit && count_calls("write_at") > 1);
        CHECK(strcmp(commit, " sync duplicate close rename_at lock sync close close ") == 0);
    }
}

static void test_a_failed_sync_is_never_retried(int cause)
{
    achar_contents contents = small_contents();
    for (size_t number = 1; number <= 2; number++) {
        begin_fault((fault){.call = "sync", .number = number, .cause = cause});
        achar_status status = save_to("folder/run.npz", &contents, ACHAR_STORED, &err);
        (void)end_fault();
        CHECK(count_calls("sync") == number && count_calls("rename_at") == number - 1);
        CHECK(status == (number == 1 ? ACHAR_E_IO : ACHAR_E_NOT_DURABLE));
        CHECK_CONTAINS(err.message, number == 1 ? "cannot sync" : "may not be durable");
    }
}

static achar_status read_everything(const achar_reader *reader)
{
    achar_verdict verdict;
    achar_status status = achar_reader_verify(reader, &verdict, NULL, &err);
    CHECK(status != ACHAR_OK || !verdict.damaged_members);
    achar_verdict_free(&verdict);
    for (size_t i = 0; status == ACHAR_OK && i < reader->table.entry_count; i++) {
        const achar_entry *entry = &reader->table.entries[i];
        unsigned char values[4];
        if (!achar_entry_is_absent(entry) && achar_view_nbytes(&entry->view) > sizeof values)
            status = achar_read_values(reader, entry, 1, values, sizeof values, NULL, &err);
    }
    return status;
}

static void sweep_read(const char *path, bool salvage, fault planned)
{
    achar_input input = {.fd = -1};
    if (salvage)
        CHECK_OK(achar_input_open_path(&input, path, &err), err);
    size_t descriptors = count_descriptors();
    for (const char *failed = ""; failed;) {
        achar_reader *reader;
        planned.number++;
        begin_fault(planned);
        achar_status status = salvage ? achar_reader_salvage(&reader, &input, NULL, NULL, &err)
                                      : achar_reader_open_path(&reader, path, &err);
        if (status == ACHAR_OK)
            status = read_everything(reader);
        achar_reader_close(reader);
        failed = end_fault();
        CHECK(count_descriptors() == descriptors && (failed || status == ACHAR_OK));
        if (status != ACHAR_OK)
            check_failure(status, planned);
    }
    achar_input_close(&input);
}

static void sweep_reads(achar_buffer file)
{
    static const fault faults[] = {
        {.call = "memory", .cause = ENOMEM}, {.cause = ESTALE}, {.cause = SHORT_COUNT}};
    write_file("whole", file.data, file.size);
    write_file("cut", file.data, file.size - 8);
    for (size_t i = 0; i < ACHAR_COUNT(faults); i++) {
        sweep_read("whole", false, faults[i]);
        sweep_read("cut", true, faults[i]);
    }
    achar_buffer_free(&file);
}

static void test_reads(void)
{
    achar_contents contents = small_contents();
    sweep_reads(saved(&contents, TO_PATH));
    sweep_reads(saved(&contents, TO_UNSEEKABLE_COMPRESSED));
    contents = contents_with_weights(500);
    sweep_reads(saved(&contents, TO_UNSEEKABLE_AS_FLOATS));
    const char *seeds[] = {"deflated.npz", "zip.pt", "legacy.pt", "record.npy",
                           "plain.safetensors"};
    for (size_t i = 0; i < ACHAR_COUNT(seeds); i++)
        sweep_reads(read_seed(seeds[i]));
    const char *pickles[] = {"../plain/protocol-5", "../plain/storage", "../plain/joblib.gz"};
    for (size_t i = 0; i < ACHAR_COUNT(pickles); i++) {
        achar_buffer file = read_seed(pickles[i]);
        write_file("pickle", file.data, file.size);
        sweep_read("pickle", false, (fault){.call = "memory", .cause = ENOMEM});
        sweep_read("pickle", false, (fault){.cause = ESTALE});
        achar_buffer_free(&file);
    }
    const char index[] = "{\"weight_map\":{\"a\":\"whole\"}}";
    write_file("model.safetensors.index.json", index, strlen(index));
    sweep_read(".", false, (fault){.call = "memory", .cause = ENOMEM});
}

int main(void)
{
    enter_scratch_folder();
    CHECK(mkdir("folder", 0777) == 0 && setenv("ACHAR_THREADS", "2", 1) == 0);
    test_saves();
    test_saves_in_order(ENOSPC);
    test_saves_in_order(EINTR);
    test_saves_in_order(SHORT_COUNT);
    test_writes_then_sync_then_rename_then_sync();
    test_a_failed_sync_is_never_retried(EIO);
    test_a_failed_sync_is_never_retried(EINTR);
    test_reads();
    return 0;
}
