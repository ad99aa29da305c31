/* Each kernel loads a value once, and both checksums and stores it. The empty asm statements keep
 * the compiler from loading it a second time, when another thread may have changed it. */
#include "base/crc32_kernels.h"

#if defined(__x86_64__)

#include <immintrin.h>

#include "base/checked.h"
#include "base/crc32.h"

#define NARROW __attribute__((target("pclmul")))
#define WIDE __attribute__((target("avx2,pclmul,vpclmulqdq")))

/* A CRC is a remainder, so 128 bits may be replaced by their product with x^distance, added to the
 * data that lies that far ahead. The constants are x^(distance -+ 32) mod P, bit-reflected. Once
 * everything is folded into the last registers, their bytes have the CRC of the whole. */
#define FOLD_128_BITS _mm_set_epi64x(0x0CCAA009E, 0x1751997D0)
#define FOLD_512_BITS _mm_set_epi64x(0x1C6E41596, 0x154442BD4)
#define FOLD_1024_BITS _mm_set_epi64x(0x14A7FE880, 0x1E88EF372)

enum {
    LANES = 4,
    CACHE_LINE = 64,
    READ_AHEAD = 2048,
};

NARROW static inline __m128i take_narrow(unsigned char *dst, const unsigned char *src, size_t at)
{
    __m128i value = _mm_loadu_si128((const __m128i *)(src + at));
    __asm__("" : "+x"(value));
    if (dst)
        _mm_storeu_si128((__m128i *)(dst + at), value);
    return value;
}

NARROW static inline __m128i fold_narrow(__m128i sum, __m128i by, __m128i next)
{
    return _mm_clmulepi64_si128(sum, by, 0x00) ^ _mm_clmulepi64_si128(sum, by, 0x11) ^ next;
}

NARROW static uint32_t crc32_pclmul(uint32_t crc, unsigned char *dst, const unsigned char *src,
                                    size_t size)
{
    __m128i sums[LANES];
    if (size < sizeof sums)
        return achar_crc32_portable(crc, dst, src, size);
    size_t at = 0;
    for (size_t i = 0; i < LANES; i++, at += sizeof *sums)
        sums[i] = take_narrow(dst, src, at);
    sums[0] ^= _mm_cvtsi32_si128((int)~crc);
    while (size - at >= LANES * sizeof *sums) {
#pragma GCC unroll 4
        for (size_t i = 0; i < LANES; i++, at += sizeof *sums)
            sums[i] = fold_narrow(sums[i], FOLD_512_BITS, take_narrow(dst, src, at));
    }
    __m128i sum = sums[0];
    for (size_t i = 1; i < LANES; i++)
        sum = fold_narrow(sum, FOLD_128_BITS, sums[i]);
    for (; size - at >= sizeof sum; at += sizeof sum)
        sum = fold_narrow(sum, FOLD_128_BITS, take_narrow(dst, src, at));
    crc = achar_crc32_portable(UINT32_MAX, NULL, (const unsigned char *)&sum, sizeof sum);
    return achar_crc32_portable(crc, dst ? dst + at : NULL, src + at, size - at);
}

WIDE static inline __m256i take_wide(unsigned char *dst, const unsigned char *src, size_t at,
                                     bool streams)
{
    __m256i value = _mm256_loadu_si256((const __m256i *)(src + at));
    __asm__("" : "+x"(value));
    if (streams)
        _mm256_stream_si256((__m256i *)(dst + at), value);
    else if (dst)
        _mm256_storeu_si256((__m256i *)(dst + at), value);
    return value;
}

/* If it `streams`, `dst` is aligned as a register is. */
WIDE __attribute__((always_inline)) static inline uint32_t
fold_wide(uint32_t crc, unsigned char *dst, const unsigned char *src, size_t size, bool streams)
{
    __m256i sums[LANES], folded[LANES];
    if (size < 4 * sizeof sums)
        return crc32_pclmul(crc, dst, src, size);
    size_t at = 0;
    for (size_t i = 0; i < LANES; i++, at += sizeof *sums)
        sums[i] = take_wide(dst, src, at, streams);
    sums[0] ^= _mm256_set_epi64x(0, 0, 0, ~crc);
    const __m256i by = _mm256_broadcastsi128_si256(FOLD_1024_BITS);
    while (size - at >= LANES * sizeof *sums) {
        /* The CPU's own prefetching stops at the end of each page. */
        for (size_t line = 0; line < LANES * sizeof *sums; line += CACHE_LINE)
            __builtin_prefetch((const void *)((uintptr_t)src + at + line + READ_AHEAD));
#pragma GCC unroll 4
        for (size_t i = 0; i < LANES; i++, at += sizeof *sums)
            sums[i] = _mm256_clmulepi64_epi128(sums[i], by, 0x00) ^
                      _mm256_clmulepi64_epi128(sums[i], by, 0x11) ^
                      take_wide(dst, src, at, streams);
    }
    /* A copy, so that `sums` never has its address taken and stays in registers. */
    for (size_t i = 0; i < LANES; i++)
        folded[i] = sums[i];
    _mm256_zeroupper();
    crc = crc32_pclmul(UINT32_MAX, NULL, (const unsigned char *)folded, sizeof folded);
    return crc32_pclmul(crc, dst ? dst + at : NULL, src + at, size - at);
}

WIDE static uint32_t crc32_vpclmul(uint32_t crc, unsigned char *dst, const unsigned char *src,
                                   size_t size)
{
    return fold_wide(crc, dst, src, size, false);
}

WIDE static uint32_t crc32_streaming(uint32_t crc, unsigned char *dst, const unsigned char *src,
                                     size_t size)
{
    size_t head = achar_min(size, -(uintptr_t)dst % CACHE_LINE);
    crc = fold_wide(crc32_pclmul(crc, dst, src, head), dst + head, src + head, size - head, true);
    _mm_sfence();
    return crc;
}

uint32_t achar_crc32_copy_out(uint32_t crc, void *dst, const void *src, size_t size)
{
    achar_crc32_kernel *best = achar_crc32_kernels()[0];
    return (best == crc32_vpclmul ? crc32_streaming : best)(crc, dst, src, size);
}

achar_crc32_kernel *const *achar_crc32_kernels(void)
{
    static achar_crc32_kernel *const all[] = {crc32_vpclmul, crc32_pclmul, achar_crc32_portable,
                                              NULL};
    if (!__builtin_cpu_supports("pclmul"))
        return all + 2;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq") ? all : all + 1;
}

#elif defined(__AARCH64EL__) && (defined(__linux__) || defined(__ARM_FEATURE_CRC32))

#include <string.h>
#ifndef __ARM_FEATURE_CRC32
#include <sys/auxv.h>
#endif

static uint32_t crc32_arm(uint32_t crc, unsigned char *dst, const unsigned char *src, size_t size)
{
    size_t at = 0;
    crc = ~crc;
#pragma GCC unroll 8
    for (; size - at >= sizeof(uint64_t); at += sizeof(uint64_t)) {
        uint64_t word;
        memcpy(&word, src + at, sizeof word);
        /* Compilers disagree on how to enable the intrinsic for one function. */
        __asm__(".arch_extension crc\n\tcrc32x %w0, %w0, %x1" : "+r"(crc), "+r"(word));
        if (dst)
            memcpy(dst + at, &word, sizeof word);
    }
    return at == size ? ~crc
                      : achar_crc32_portable(~crc, dst ? dst + at : NULL, src + at, size - at);
}

achar_crc32_kernel *const *achar_crc32_kernels(void)
{
    static achar_crc32_kernel *const all[] = {crc32_arm, achar_crc32_portable, NULL};
#ifdef __ARM_FEATURE_CRC32
    return all;
#else
    return getauxval(AT_HWCAP) & HWCAP_CRC32 ? all : all + 1;
#endif
}

#else

achar_crc32_kernel *const *achar_crc32_kernels(void)
{
    static achar_crc32_kernel *const all[] = {achar_crc32_portable, NULL};
    return all;
}

#endif
