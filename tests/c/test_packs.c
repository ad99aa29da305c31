/* An archive whose tensors lie in a pack, under failing calls and flipped bits. */
#include <errno.h>
#include <sys/stat.h>

#include "faults.h"
#include "formats/achar/plan.h"
#include "ops/repair/repair.h"
#include "support.h"

#define PACK "shared-data/0123456789abcdef0123456789abcdef.npz"

static achar_error err;
static achar_contents contents;

/* Any archive can serve as a pack, so this one has the step's own tensors. */
static void save_pack(void)
{
    static const char identity[] = "{\"pack\":\"" PACK "\"}";
    achar_contents pack = {.tensors = contents.tensors,
                           .tensor_count = contents.tensor_count,
                           .extra_json = {identity, sizeof identity - 1}};
    CHECK_OK(save_to(PACK, &pack, false, &err), err);
}

static achar_status save_step(const char *path, achar_pack_place shift)
{
    achar_plan *plan;
    achar_pack_place places[8];
    achar_status status = achar_plan_new(&plan, &contents, &err);
    for (size_t i = 0; status == ACHAR_OK && i < contents.tensor_count; i++)
        places[plan->table.entries[i].member - plan->first_tensor] =
            (achar_pack_place){shift.pack, shift.entry + i};
    if (status == ACHAR_OK)
        status = achar_plan_refer(plan, (const char *[]){PACK}, 1, places, &err);
    if (status == ACHAR_OK)
        status = achar_plan_write_path(plan, path, &(achar_write_options){0}, &err);
    achar_plan_free(plan);
    return status;
}

static achar_status read_step(bool salvage)
{
    achar_reader *reader = NULL;
    achar_input input = {.fd = -1};
    achar_status status = salvage ? achar_input_open_path(&input, "step.npz", &err)
                                  : achar_reader_open_path(&reader, "step.npz", &err);
    if (status == ACHAR_OK && salvage)
        status = achar_reader_salvage(&reader, &input, "step.npz", NULL, &err);
    if (status == ACHAR_OK && !reader->loss_count)
        status = check_contents(reader, &contents, &err);
    achar_reader_close(reader);
    achar_input_close(&input);
    return status;
}

static void test_each_call_fails(fault planned)
{
    size_t descriptors = count_descriptors();
    for (const char *failed = ""; failed;) {
        planned.number++;
        begin_fault(planned);
        achar_status status = save_step("step.npz", (achar_pack_place){0});
        for (int salvage = 0; status == ACHAR_OK && salvage < 2; salvage++)
            status = read_step(salvage);
        failed = end_fault();
        CHECK(count_descriptors() == descriptors);
        CHECK(status == ACHAR_OK ||
              (failed && status == (planned.call ? ACHAR_E_MEMORY : ACHAR_E_IO)));
    }
}

static void test_a_flip_in_each_byte(const char *path)
{
    achar_buffer file = read_file(path);
    for (size_t at = 0; at < file.size; at++) {
        file.data[at] ^= 1 << at % 8;
        write_file(path, file.data, file.size);
        achar_status status = read_step(false);
        CHECK(status == ACHAR_OK || status == ACHAR_E_CORRUPT);
        file.data[at] ^= 1 << at % 8;
    }
    write_file(path, file.data, file.size);
    achar_buffer_free(&file);
}

static void test_wrong_places(void)
{
    static const achar_pack_place shifts[] = {{.pack = 1}, {.entry = 99}, {.entry = 1}};
    for (size_t i = 0; i < ACHAR_COUNT(shifts); i++) {
        CHECK_OK(save_step("step.npz", shifts[i]), err);
        CHECK(read_step(false) == ACHAR_E_CORRUPT);
    }
}

static void test_a_pack_has_no_packs(void)
{
    CHECK_OK(save_step("step.npz", (achar_pack_place){0}), err);
    CHECK_OK(save_step(PACK, (achar_pack_place){0}), err);
    CHECK(read_step(false) != ACHAR_OK);
    CHECK_CONTAINS(err.message, PACK);
}

static void test_the_c_api(void)
{
    achar_archive *archive;
    const void *data;
    CHECK_OK(achar_archive_open(&archive, "step.npz", &err), err);
    CHECK_OK(achar_archive_verify(archive, NULL, NULL, &err), err);
    CHECK_OK(achar_tensor_map(archive, 1, &data, &err), err);
    CHECK(memcmp(data, (const void *)(uintptr_t)contents.tensors[1].address, 12) == 0);
    achar_archive_close(archive);
}

int main(void)
{
    enter_scratch_folder();
    CHECK(mkdir("shared-data", 0777) == 0);
    contents = small_contents();
    save_pack();
    test_each_call_fails((fault){.call = "memory", .cause = ENOMEM});
    test_each_call_fails((fault){.cause = ESTALE});
    check_file("step.npz", &contents);
    test_the_c_api();
    test_a_flip_in_each_byte("step.npz");
    test_a_flip_in_each_byte(PACK);
    test_wrong_places();
    test_a_pack_has_no_packs();
    return 0;
}
