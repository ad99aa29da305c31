#include "syntax/floats/zstd.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"

#ifdef __APPLE__
#define LIBRARY "libzstd.1.dylib"
#else
#define LIBRARY "libzstd.so.1"
#endif

#define FRAME_MAGIC "\x28\xB5\x2F\xFD"

/* These numbers and the functions below have been in zstd's stable interface since 1.4.0. */
enum {
    COMPRESSION_LEVEL = 100,
    HASH_LOG = 102,
    MIN_MATCH = 105,
};

static struct {
    void *(*createCCtx)(void);
    void *(*createDCtx)(void);
    size_t (*freeCCtx)(void *);
    size_t (*freeDCtx)(void *);
    size_t (*CCtx_setParameter)(void *, int, int);
    size_t (*compressBound)(size_t);
    size_t (*compress2)(void *, void *, size_t, const void *, size_t);
    size_t (*decompressDCtx)(void *, void *, size_t, const void *, size_t);
    size_t (*findFrameCompressedSize)(const void *, size_t);
    unsigned (*isError)(size_t);
    const char *(*getErrorName)(size_t);
} api;

static char load_failure[200];

static void load(void)
{
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
#define FIND(name) (api.name = (__typeof__(api.name))dlsym(library, "ZSTD_" #name))
    if (!(library && FIND(createCCtx) && FIND(createDCtx) && FIND(freeCCtx) && FIND(freeDCtx) &&
          FIND(CCtx_setParameter) && FIND(compressBound) && FIND(compress2) &&
          FIND(decompressDCtx) && FIND(findFrameCompressedSize) && FIND(isError) &&
          FIND(getErrorName)))
        (void)snprintf(load_failure, sizeof load_failure, "%s", dlerror());
}

achar_status achar_zstd_load(achar_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, load);
    if (!*load_failure)
        return ACHAR_OK;
    return achar_fail_system(err, ENOTSUP,
                             "the float codec needs Zstandard 1.4 or later: install the package "
                             "libzstd1 (Debian, Ubuntu), libzstd (Fedora) or zstd (conda), and "
                             "start again (%s)",
                             load_failure);
}

achar_status achar_zstd_compress(achar_zstd *zstd, achar_buffer *frame, const void *src,
                                 size_t size, bool seeks_matches, achar_error *err)
{
    achar_status status = achar_zstd_load(err);
    if (status != ACHAR_OK)
        return status;
    frame->size = 0;
    if (!achar_buffer_extend(frame, api.compressBound(size)) ||
        (!zstd->compressor && !(zstd->compressor = api.createCCtx())))
        return achar_fail_memory(err);
    /* In a plane of floats a short match is chance, and costs more than the bytes that it replaces.
     * The smallest table and the longest minimum still find runs. 0 is the level's own value. */
    (void)api.CCtx_setParameter(zstd->compressor, COMPRESSION_LEVEL, 1);
    (void)api.CCtx_setParameter(zstd->compressor, HASH_LOG, seeks_matches ? 0 : 6);
    (void)api.CCtx_setParameter(zstd->compressor, MIN_MATCH, seeks_matches ? 0 : 7);
    frame->size = api.compress2(zstd->compressor, frame->data, frame->size, src, size);
    /* With that much room, only an allocation can fail. */
    return api.isError(frame->size) ? achar_fail_memory(err) : ACHAR_OK;
}

achar_status achar_zstd_decompress(achar_zstd *zstd, void *dst, size_t size, const void *frame,
                                   size_t frame_size, achar_error *err)
{
    achar_status status = achar_zstd_load(err);
    if (status != ACHAR_OK)
        return status;
    if (!zstd->decompressor && !(zstd->decompressor = api.createDCtx()))
        return achar_fail_memory(err);
    /* The library would also take a series of frames, and the formats of its early versions. */
    if (frame_size < strlen(FRAME_MAGIC) || memcmp(frame, FRAME_MAGIC, strlen(FRAME_MAGIC)) != 0 ||
        api.findFrameCompressedSize(frame, frame_size) != frame_size)
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET, "a part is not one zstd frame");
    size_t made = api.decompressDCtx(zstd->decompressor, dst, size, frame, frame_size);
    if (made == size)
        return ACHAR_OK;
    return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                      "a zstd frame does not hold the %zu bytes of its part (%s)", size,
                      api.isError(made) ? api.getErrorName(made) : "it has fewer");
}

void achar_zstd_free(achar_zstd *zstd)
{
    if (zstd->compressor)
        (void)api.freeCCtx(zstd->compressor);
    if (zstd->decompressor)
        (void)api.freeDCtx(zstd->decompressor);
    *zstd = (achar_zstd){0};
}
