/* Unaligned loads, byte order and wide integers, for GCC and Clang on little-endian machines. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "mpimr needs a little-endian machine"
#endif

#define INLINE static inline __attribute__((always_inline))
#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)

/* Into the second cache, which can await more lines at once than the first. */
#define prefetch(p) __builtin_prefetch(p, 0, 1)

/* Of data that is read once, and should push nothing else out. */
#define prefetch_once(p) __builtin_prefetch(p, 0, 0)

typedef __int128 int128;
typedef unsigned __int128 uint128;

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

INLINE uint64_t load64(const void *p) { uint64_t x; memcpy(&x, p, 8); return x; }
INLINE uint32_t load32(const void *p) { uint32_t x; memcpy(&x, p, 4); return x; }
INLINE void store64(void *p, uint64_t x) { memcpy(p, &x, 8); }
INLINE void store32(void *p, uint32_t x) { memcpy(p, &x, 4); }
INLINE double as_double(uint64_t bits) { double x; memcpy(&x, &bits, 8); return x; }
INLINE uint64_t as_bits(double x) { return load64(&x); }

/* As memcpy, but with no call for the sizes that most keys and values have. */
INLINE void copy_bytes(uint8_t *out, const uint8_t *in, int64_t n)
{
    if (n >= 8 && n <= 16) {
        store64(out, load64(in));
        store64(out + n - 8, load64(in + n - 8));
    } else if (n > 16 && n <= 32) {
        memcpy(out, in, 16);
        memcpy(out + n - 16, in + n - 16, 16);
    } else if (n >= 4 && n < 8) {
        store32(out, load32(in));
        store32(out + n - 4, load32(in + n - 4));
    } else if (n > 0 && n < 4)
        out[0] = in[0], out[n / 2] = in[n / 2], out[n - 1] = in[n - 1];
    else
        memcpy(out, in, n);
}

/* The first min(n, 8) bytes at p, zero-filled. Nothing at or past `limit` is read. */
INLINE uint64_t load_head(const uint8_t *p, int64_t n, const uint8_t *limit)
{
    static const uint64_t keep[9] = {0, 0xff, 0xffff, 0xffffff, 0xffffffff, 0xffffffffff,
                                     0xffffffffffff, 0xffffffffffffff, 0xffffffffffffffff};
    n = n < 0 ? 0 : n > 8 ? 8 : n;
    if (likely(p + 8 <= limit))
        return load64(p) & keep[n];
    uint64_t x = 0;
    for (int i = 0; i < n; i++)
        x |= (uint64_t)p[i] << 8 * i;
    return x;
}

/* Both halves of the 128-bit product, folded: every input bit reaches every output bit. */
INLINE uint64_t mix(uint64_t a, uint64_t b)
{
    uint128 product = (uint128)(a ^ 0x9e3779b97f4a7c15) * (b ^ 0xd6e8feb86659fd93);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* A hash that is the same on every rank and in every run, unlike Python's. */
INLINE uint64_t hash_bytes(const uint8_t *p, int64_t n, const uint8_t *limit)
{
    uint64_t hash = n;
    for (; n > 8; p += 8, n -= 8)
        hash += mix(load64(p), hash);
    return mix(hash + mix(load_head(p, n, limit), hash), 0);
}

INLINE bool has_avx2(void)
{
#ifdef __x86_64__
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi")
        && __builtin_cpu_supports("bmi2");
#else
    return false;
#endif
}

INLINE bool has_avx512(void)
{
#ifdef __x86_64__
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw")
        && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#else
    return false;
#endif
}
