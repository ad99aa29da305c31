/* Small contents are kept in memory. For the rest, the first pass keeps copies of the inflater, and
 * a read resumes from the last copy before it. */
#include "formats/pickle/compressed.h"

#define ZLIB_CONST
#include <stdatomic.h>
#include <zlib.h>

#include "base/buffer.h"
#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "syntax/limits.h"

enum {
    GZIP_OR_ZLIB = MAX_WBITS + 32,
    FETCH_SIZE = 256 << 10,
    STEP = 1 << 20,
    MOST_KEPT = 64 << 20,
    COPIES_PER_SIZE = 512, /* a copy takes 40 KB, so they thin out in a large file */
    IDLE_INFLATERS = 16,
};

/* zlib's state must not be moved. */
typedef struct inflater {
    z_stream stream;
    uint64_t fetched, position; /* in the file, and in its contents */
    bool ended;
    achar_buffer input, dropped;
} inflater;

struct achar_compressed {
    const achar_input *file;
    achar_input contents;
    achar_buffer kept;
    inflater **copies;
    size_t copy_count, copy_capacity;
    _Atomic(inflater *) idle[IDLE_INFLATERS]; /* where recent reads ended */
    atomic_uint turn;
};

bool achar_starts_compressed(const unsigned char *start)
{
    /* zlib's header for a smaller window than the usual one could be a pickle's MARK. */
    return (start[0] == 0x1F && start[1] == 0x8B) ||
           (start[0] == 0x78 && (start[0] << 8 | start[1]) % 31 == 0);
}

static void *allocate(void *opaque, unsigned count, unsigned size)
{
    (void)opaque;
    return achar_alloc_array(count, size);
}

static void release(void *opaque, void *block)
{
    (void)opaque;
    achar_free(block);
}

size_t achar_inflate_head(const unsigned char *stored, size_t stored_size, unsigned char *head,
                          size_t size)
{
    z_stream stream = {.next_in = stored,
                       .avail_in = (unsigned)stored_size,
                       .next_out = head,
                       .avail_out = (unsigned)size};
    if (inflateInit2(&stream, GZIP_OR_ZLIB) != Z_OK)
        return 0;
    while (inflate(&stream, Z_SYNC_FLUSH) == Z_STREAM_END)
        (void)inflateReset(&stream);
    (void)inflateEnd(&stream);
    return size - stream.avail_out;
}

static void free_inflater(inflater *z)
{
    if (!z)
        return;
    (void)inflateEnd(&z->stream);
    achar_buffer_free(&z->input);
    achar_buffer_free(&z->dropped);
    achar_free(z);
}

static uint64_t consumed_by(const inflater *z)
{
    return z->fetched - z->stream.avail_in;
}

/* Starts where `from` is, or else at the start of the file. NULL when memory runs out. */
static inflater *new_inflater(inflater *from)
{
    inflater *z = achar_alloc(sizeof *z);
    if (!z)
        return NULL;
    *z = (inflater){.stream = {.zalloc = allocate, .zfree = release},
                    .fetched = from ? consumed_by(from) : 0,
                    .position = from ? from->position : 0};
    if ((from ? inflateCopy(&z->stream, &from->stream) : inflateInit2(&z->stream, GZIP_OR_ZLIB))) {
        achar_free(z);
        return NULL;
    }
    z->stream.avail_in = 0;
    return z;
}

static achar_status fetch(inflater *z, const achar_input *file, achar_error *err)
{
    z->fetched = consumed_by(z);
    size_t size = achar_min(file->size - z->fetched, FETCH_SIZE);
    z->input.size = 0;
    if (!(z->stream.next_in = achar_buffer_extend(&z->input, size + 1)))
        return achar_fail_memory(err);
    z->stream.avail_in = (unsigned)size;
    z->fetched += size;
    return achar_input_read(file, z->fetched - size, z->input.data, size, err);
}

/* Inflates `size` bytes, at most STEP, or as many as are left. Without `dst` they are dropped. */
static achar_status advance(inflater *z, const achar_input *file, unsigned char *dst, size_t size,
                            achar_error *err)
{
    z_stream *stream = &z->stream;
    z->dropped.size = 0;
    if (!(stream->next_out = dst ? dst : achar_buffer_extend(&z->dropped, size)))
        return achar_fail_memory(err);
    achar_status status = ACHAR_OK;
    for (stream->avail_out = (unsigned)size; stream->avail_out && !z->ended;) {
        if (!stream->avail_in && (status = fetch(z, file, err)) != ACHAR_OK)
            return status;
        int result = inflate(stream, Z_NO_FLUSH);
        if (result == Z_MEM_ERROR)
            return achar_fail_memory(err);
        if (result != Z_OK && result != Z_STREAM_END)
            return achar_fail(err, ACHAR_E_CORRUPT, consumed_by(z),
                              "the compressed data is %s by byte %ju (%s)",
                              stream->msg ? "damaged" : "cut off", (uintmax_t)consumed_by(z),
                              stream->msg ? stream->msg : "it has no end");
        if (result == Z_OK)
            continue;
        if (stream->avail_in < 2 && (status = fetch(z, file, err)) != ACHAR_OK)
            return status;
        z->ended = stream->avail_in < 2 || !achar_starts_compressed(stream->next_in);
        (void)inflateReset(stream);
    }
    z->position += size - stream->avail_out;
    return ACHAR_OK;
}

static inflater *nearest_inflater(achar_compressed *c, uint64_t position)
{
    size_t low = 0;
    for (size_t high = c->copy_count; high - low > 1;) {
        size_t middle = low + (high - low) / 2;
        *(c->copies[middle]->position <= position ? &low : &high) = middle;
    }
    for (size_t i = 0; i < IDLE_INFLATERS; i++) {
        inflater *z = atomic_exchange(&c->idle[i], NULL);
        if (z && z->position >= c->copies[low]->position && z->position <= position)
            return z;
        free_inflater(atomic_exchange(&c->idle[i], z));
    }
    return new_inflater(c->copies[low]);
}

static achar_status read_contents(void *context, uint64_t address, void *dst, size_t size,
                                  achar_error *err)
{
    achar_compressed *c = context;
    inflater *z = nearest_inflater(c, address);
    achar_status status = z ? ACHAR_OK : achar_fail_memory(err);
    while (status == ACHAR_OK && z->position < address + size) {
        bool skips = z->position < address;
        uint64_t left = address + (skips ? 0 : size) - z->position;
        status = z->ended ? achar_fail(err, ACHAR_E_CORRUPT, consumed_by(z),
                                       "the file has changed since it was opened")
                          : advance(z, c->file,
                                    skips ? NULL : (unsigned char *)dst + (z->position - address),
                                    achar_min(left, STEP), err);
    }
    free_inflater(status == ACHAR_OK ? atomic_exchange(&c->idle[c->turn++ % IDLE_INFLATERS], z)
                                     : z);
    return status;
}

static bool keep_copy(achar_compressed *c, inflater *z)
{
    if (c->copy_count &&
        z->position - c->copies[c->copy_count - 1]->position < z->position / COPIES_PER_SIZE)
        return true;
    inflater **copies =
        achar_grow(c->copies, &c->copy_capacity, c->copy_count + 1, sizeof(inflater *));
    if (!copies)
        return false;
    c->copies = copies;
    inflater *copy = new_inflater(z);
    if (copy)
        copies[c->copy_count++] = copy;
    return copy != NULL;
}

static achar_status inflate_all(achar_compressed *c, inflater *z, achar_error *err)
{
    uint64_t limit = achar_max(c->file->size * ACHAR_LIMIT_INFLATION, ACHAR_LIMIT_INFLATION_FLOOR);
    while (!z->ended) {
        uint64_t before = z->position;
        achar_status status =
            keep_copy(c, z) ? advance(z, c->file, NULL, STEP, err) : achar_fail_memory(err);
        if (status != ACHAR_OK)
            return status;
        if (z->position > limit)
            return achar_fail(err, ACHAR_E_LIMIT, consumed_by(z),
                              "the pickle inflates past the limit of %ju bytes for one stored in "
                              "%ju (decompress it first)",
                              (uintmax_t)limit, (uintmax_t)c->file->size);
        if (z->position <= MOST_KEPT)
            achar_buffer_put(&c->kept, z->dropped.data, z->position - before);
        else
            achar_buffer_free(&c->kept);
    }
    c->contents = achar_input_over(c->kept.data, c->kept.size);
    c->contents.size = z->position;
    c->contents.callback = (achar_source){.read = read_contents, .context = c};
    return c->kept.failed ? achar_fail_memory(err) : ACHAR_OK;
}

achar_status achar_compressed_open(achar_compressed **compressed, const achar_input *file,
                                   uint64_t *trailing, achar_error *err)
{
    achar_compressed *c = *compressed = achar_alloc_array(1, sizeof *c);
    inflater *z = c ? new_inflater(NULL) : NULL;
    if (!z)
        return achar_fail_memory(err);
    c->file = file;
    achar_status status = inflate_all(c, z, err);
    *trailing = file->size - consumed_by(z);
    free_inflater(z);
    return status;
}

const achar_input *achar_compressed_contents(const achar_compressed *compressed)
{
    return &compressed->contents;
}

void achar_compressed_free(achar_compressed *compressed)
{
    if (!compressed)
        return;
    for (size_t i = 0; i < compressed->copy_count; i++)
        free_inflater(compressed->copies[i]);
    for (size_t i = 0; i < IDLE_INFLATERS; i++)
        free_inflater(compressed->idle[i]);
    achar_free(compressed->copies);
    achar_buffer_free(&compressed->kept);
    achar_free(compressed);
}
