#include "io/input.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/budget.h"
#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/system.h"
#include "io/file.h"
#include "io/reopen.h"

/* Bytes prefetched from each end of a callback's input. A request costs far more than they do. */
#define END_SIZE ((size_t)16 << 10)

achar_status achar_input_open_path(achar_input *input, const char *path, achar_error *err)
{
    *input = (achar_input){.fd = -1};
    achar_status status = achar_file_open(&input->fd, &input->size, path, err);
    if (status == ACHAR_OK)
        achar_budget_add_file(input->fd, input->size);
    return status;
}

achar_input achar_input_over(const void *data, size_t size)
{
    return (achar_input){.size = size, .fd = -1, .held = {{.data = data, .size = size}}};
}

achar_status achar_input_open_callback(achar_input *input, achar_source callback, uint64_t size,
                                       achar_error *err)
{
    *input = (achar_input){.size = size, .fd = -1, .callback = callback};
    size_t tail = size > 2 * END_SIZE ? END_SIZE : 0, head = tail ? END_SIZE : size;
    unsigned char *ends = achar_alloc(head + tail);
    if (!ends)
        return achar_fail_memory(err);
    achar_status status = achar_input_read(input, 0, ends, head, err);
    if (status == ACHAR_OK)
        status = achar_input_read(input, size - tail, ends + head, tail, err);
    if (status != ACHAR_OK) {
        achar_free(ends);
        return status;
    }
    input->owned = ends;
    input->held[0] = (struct achar_held){.data = ends, .size = head};
    input->held[1] = (struct achar_held){.data = ends + head, .offset = size - tail, .size = tail};
    return ACHAR_OK;
}

void achar_input_close(achar_input *input)
{
    if (!input->borrowed) {
        achar_file_close(input->fd);
        achar_free(input->owned);
    }
    *input = (achar_input){.fd = -1};
}

const unsigned char *achar_input_peek(const achar_input *input, uint64_t offset, uint64_t size)
{
    for (size_t i = 0; i < ACHAR_COUNT(input->held); i++) {
        const struct achar_held *held = &input->held[i];
        if (held->data && offset >= held->offset &&
            achar_within(offset - held->offset, size, held->size))
            return held->data + (offset - held->offset);
    }
    return NULL;
}

achar_status achar_input_read(const achar_input *input, uint64_t offset, void *dst, size_t size,
                              achar_error *err)
{
    if (!achar_within(offset, size, input->size))
        return achar_fail(err, ACHAR_E_CORRUPT, offset,
                          "the file is cut short: it has %" PRIu64
                          " bytes, and %zu are needed at byte %" PRIu64,
                          input->size, size, offset);
    if (size == 0)
        return ACHAR_OK;
    const unsigned char *held = achar_input_peek(input, offset, size);
    if (held) {
        memcpy(dst, held, size);
        return ACHAR_OK;
    }
    if (input->callback.read)
        return input->callback.read(input->callback.context, offset, dst, size, err);
    return achar_file_read(input->fd, offset, dst, size, err);
}

achar_status achar_input_hold(achar_input *near, const achar_input *input, uint64_t offset,
                              void *room, size_t size, achar_error *err)
{
    *near = *input;
    if (achar_input_peek(input, offset, size))
        return ACHAR_OK;
    achar_status status = achar_input_read(input, offset, room, size, err);
    if (status == ACHAR_OK) {
        near->held[1] = input->held[0];
        near->held[0] = (struct achar_held){.data = room, .offset = offset, .size = size};
    }
    return status;
}

#ifdef RWF_NOWAIT
/* A FUSE mount that bypasses the page cache refuses the map with ENODEV. */
static bool lacks_page(int fd, uint64_t offset)
{
    offset -= offset % (uint64_t)sysconf(_SC_PAGESIZE);
    void *page = mmap(NULL, 1, PROT_READ, MAP_SHARED, fd, (off_t)offset);
    if (page == MAP_FAILED)
        return errno == ENODEV;
    unsigned char state = 1;
    (void)mincore(page, 1, &state);
    (void)munmap(page, 1);
    return !(state & 1);
}
#endif

bool achar_input_is_cold(const achar_input *input, uint64_t offset)
{
#ifdef RWF_NOWAIT
    char byte;
    struct iovec probe = {.iov_base = &byte, .iov_len = 1};
    if (input->fd < 0 || preadv2(input->fd, &probe, 1, (off_t)offset, RWF_NOWAIT) >= 0)
        return false;
    /* Many file systems, such as those over FUSE, do not take the flag. */
    return errno == EAGAIN || lacks_page(input->fd, offset);
#else
    (void)input, (void)offset;
    return false;
#endif
}

void achar_input_expect_long_reads(const achar_input *input)
{
#ifdef POSIX_FADV_SEQUENTIAL
    if (input->fd >= 0)
        (void)posix_fadvise(input->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
#else
    (void)input;
#endif
}

achar_status achar_input_map(const achar_input *input, achar_mapping *mapping, achar_error *err)
{
    *mapping = (achar_mapping){0};
    if (!achar_input_is_file(input) || input->size > SIZE_MAX)
        return achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET, "only a file can be mapped");
    int fd;
    achar_status status = achar_input_borrow_fd(input, &fd, err);
    if (status != ACHAR_OK)
        return status;
    /* Without NORESERVE, Linux refuses a private map that is larger than memory. */
    void *data =
        mmap(NULL, input->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, fd, 0);
    int cause = errno;
    achar_input_return_fd(input, fd);
    if (data == MAP_FAILED)
        return achar_fail_system(err, cause, "cannot map the file");
    /* Huge pages make reading an uncached file take far fewer page faults. */
    (void)achar_system.use_huge_pages(data, input->size);
    *mapping = (achar_mapping){.data = data, .size = input->size};
    return ACHAR_OK;
}

void achar_mapping_free(achar_mapping *mapping)
{
    if (mapping->data)
        (void)munmap(mapping->data, mapping->size);
    *mapping = (achar_mapping){0};
}
