#include "read/cached.h"

#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/checked.h"
#include "base/crc32.h"
#include "base/error.h"
#include "base/memory.h"
#include "read/read_members.h"

/* Below this size, a map costs more than the copy that it spares. */
#define SMALLEST_MEMBER ((uint64_t)256 << 10)
/* Each piece is mapped by itself, so that the resident set stays small. */
#define PIECE ((uint64_t)4 * ACHAR_CRC_BLOCK)
/* A map starts on a huge page, which one fault can then bring in. */
#define MAP_ALIGNMENT ((uint64_t)2 << 20)

typedef struct piece {
    size_t request;
    uint64_t offset;     /* of the member's stored bytes in the file */
    uint64_t begin, end; /* in those bytes */
    uint32_t crc;
    bool is_done;
} piece;

typedef struct job {
    const achar_reader *reader;
    achar_request *requests;
    piece *pieces;
    size_t count, capacity;
    achar_progress *progress;
} job;

/* Touching a map raises SIGBUS if the file has been cut short since, or if the disk fails. */

static atomic_flag is_guarding = ATOMIC_FLAG_INIT;
static struct sigaction earlier_action;
static _Thread_local sigjmp_buf *volatile way_out;

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    (void)context;
    if (way_out)
        siglongjmp(*way_out, 1);
    /* It is not ours. A fault comes again by itself, and then goes to the earlier handler. */
    (void)sigaction(number, &earlier_action, NULL);
    if (info->si_code <= 0)
        (void)raise(number);
}

/* False if this thread blocks the signal, or if another call has the process's one handler. */
static bool begin_guard(void)
{
    sigset_t blocked;
    (void)pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    if (sigismember(&blocked, SIGBUS) || atomic_flag_test_and_set(&is_guarding))
        return false;
    struct sigaction ours = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO};
    (void)sigaction(SIGBUS, &ours, &earlier_action);
    return true;
}

static void end_guard(void)
{
    struct sigaction current;
    (void)sigaction(SIGBUS, NULL, &current);
    if (current.sa_sigaction == on_bus_error)
        (void)sigaction(SIGBUS, &earlier_action, NULL);
    atomic_flag_clear(&is_guarding);
}

/* Reading a piece. */

/* `bytes` is the piece. The CRC is of what `dst` received, even if the file changes meanwhile. */
static bool take(const achar_member *member, unsigned char *dst, piece *p,
                 const unsigned char *bytes)
{
    for (uint64_t at = p->begin; at < p->end; at += ACHAR_CRC_BLOCK) {
        uint64_t size = achar_min(ACHAR_CRC_BLOCK, p->end - at);
        uint64_t header = at ? 0 : member->data_offset;
        const unsigned char *block = bytes + (at - p->begin);
        uint32_t crc = achar_crc32(0, block, dst ? header : size);
        if (dst)
            crc = achar_crc32_copy_out(crc, dst + (at + header - member->data_offset),
                                       block + header, size - header);
        if (achar_check_block(member, at / ACHAR_CRC_BLOCK, crc, NULL) != ACHAR_OK)
            return false;
        p->crc = achar_crc32_combine(p->crc, crc, size);
    }
    return true;
}

static bool take_guarded(const achar_member *member, unsigned char *dst, piece *p,
                         const unsigned char *bytes)
{
    sigjmp_buf here;
    volatile bool is_taken = false;
    if (sigsetjmp(here, 1) == 0) {
        way_out = &here;
        is_taken = take(member, dst, p, bytes);
    }
    way_out = NULL;
    return is_taken;
}

/* Faults fetch from a disk or a network more slowly than reads do. Neither test is enough alone:
 * mincore says yes for another user's file, and only some file systems answer the other. */
static bool is_cached(const achar_input *input, uint64_t offset, void *page)
{
    unsigned char state = 0;
    return mincore(page, 1, (void *)&state) == 0 && state & 1 &&
           !achar_input_is_cold(input, offset);
}

static uint64_t data_size_of(const achar_member *member, const piece *p)
{
    return p->end - achar_max(p->begin, member->data_offset);
}

static achar_status do_piece(void *context, size_t index, unsigned worker, achar_error *err)
{
    (void)worker, (void)err;
    const job *j = context;
    piece *p = &j->pieces[index];
    const achar_request *request = &j->requests[p->request];
    const achar_member *member = &j->reader->table.members[request->member];
    const achar_input *input = achar_reader_input(j->reader, member);
    uint64_t begin = p->offset + p->begin, end = p->offset + p->end;
    uint64_t start = begin - begin % MAP_ALIGNMENT, last = end - 1 - (end - 1) % MAP_ALIGNMENT;
    unsigned char *map = mmap(NULL, end - start, PROT_READ, MAP_SHARED, input->fd, (off_t)start);
    if (map == MAP_FAILED)
        return ACHAR_OK;
    /* A cut inside the last page shows as zeros, and raises no signal. */
    struct stat now;
    p->is_done = is_cached(input, last, map + (last - start)) &&
                 take_guarded(member, request->dst, p, map + (begin - start)) &&
                 fstat(input->fd, &now) == 0 && (uint64_t)now.st_size >= end;
    (void)munmap(map, end - start);
    if (p->is_done)
        achar_progress_add(j->progress, data_size_of(member, p));
    return ACHAR_OK;
}

/* Dividing the work, and joining its results. */

static bool suits(const achar_reader *reader, const achar_request *request)
{
    const achar_member *member = &reader->table.members[request->member];
    return achar_member_is_mappable(reader, request->member) && member->size >= SMALLEST_MEMBER &&
           member->data_offset < SMALLEST_MEMBER && (request->dst || member->has_crc);
}

static achar_status add_pieces(job *j, size_t request, achar_error *err)
{
    size_t index = j->requests[request].member;
    const achar_member *member = &j->reader->table.members[index];
    const achar_input *input = achar_reader_input(j->reader, member);
    uint64_t data;
    if (achar_member_locate(j->reader, index, &data, NULL) != ACHAR_OK ||
        !achar_within(data, achar_member_data_size(member), input->size) ||
        (member->exact && achar_zip_check_descriptor(input, member, NULL) != ACHAR_OK))
        return ACHAR_OK;
    for (uint64_t begin = 0; begin < member->size; begin += PIECE) {
        piece *pieces = achar_grow(j->pieces, &j->capacity, j->count + 1, sizeof *pieces);
        if (!pieces)
            return achar_fail_memory(err);
        j->pieces = pieces;
        pieces[j->count++] = (piece){.request = request,
                                     .offset = data - member->data_offset,
                                     .begin = begin,
                                     .end = achar_min(begin + PIECE, member->size)};
    }
    return ACHAR_OK;
}

/* Returns how many requests are left. */
static size_t drop_served(const job *j, size_t request_count)
{
    size_t left = 0, next = 0;
    for (size_t i = 0; i < request_count; i++) {
        const achar_member *member = &j->reader->table.members[j->requests[i].member];
        uint64_t done = 0;
        uint32_t crc = 0;
        for (; next < j->count && j->pieces[next].request == i; next++) {
            const piece *p = &j->pieces[next];
            done += p->is_done ? data_size_of(member, p) : 0;
            crc = achar_crc32_combine(crc, p->crc, p->end - p->begin);
        }
        if (!done || done < achar_member_data_size(member) ||
            (member->has_crc && crc != member->crc)) {
            j->requests[left++] = j->requests[i];
            j->progress->done -= done;
        }
    }
    return left;
}

achar_status achar_serve_from_cache(const achar_reader *reader, achar_request *requests,
                                    size_t *count, achar_progress *progress, achar_error *err)
{
    job j = {.reader = reader, .requests = requests, .progress = progress};
    achar_status status = ACHAR_OK;
    for (size_t i = 0; status == ACHAR_OK && i < *count; i++)
        if (suits(reader, &requests[i]))
            status = add_pieces(&j, i, err);
    if (status == ACHAR_OK && j.count && begin_guard()) {
        status = achar_parallel_for(j.count, achar_threads_for(progress->total), do_piece, &j,
                                    progress, err);
        end_guard();
        *count = drop_served(&j, *count);
    }
    achar_free(j.pieces);
    return status;
}
