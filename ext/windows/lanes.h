/* out[x] = the sum over t of weights[t] * taps[t][x], for x < n, added in the order of t.

   Each lane of a vector is another x, so the width of the vectors does not change the bits.
   Compilers do not keep a block of sums in registers unless it is spelled out like this. */
#pragma once
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

/* Which NaN survives a sum is up to the compiler, so all become the same one. */
#define STORE_SUM(T, nan, total, out)                                                              \
    {                                                                                              \
        typedef __typeof__((total) == (total)) Mask;                                               \
        const Mask number = (total) == (total), same = (Mask)((Vector){0} + (T)(nan));             \
        const Mask bits = ((Mask)(total) & number) | (same & ~number);                             \
        memcpy(out, &bits, sizeof bits);                                                           \
    }

/* Covers a row with blocks of `vectors` vectors. The last block overlaps the one before. */
#define DOT_BLOCKS(T, bytes, vectors, nan)                                                         \
    if (n * sizeof(T) >= (bytes) * (vectors)) {                                                    \
        typedef T Vector __attribute__((vector_size(bytes)));                                      \
        const ptrdiff_t lanes = (bytes) / sizeof(T), block = lanes * (vectors);                    \
        for (ptrdiff_t next = 0; next < n; next += block) {                                        \
            const ptrdiff_t x = next + block <= n ? next : n - block;                              \
            Vector total[vectors], value;                                                          \
            for (int v = 0; v < (vectors); v++) total[v] = (Vector){0};                            \
            for (ptrdiff_t t = 0; t < count; t++)                                                  \
                for (int v = 0; v < (vectors); v++) {                                              \
                    memcpy(&value, taps[t] + x + v * lanes, bytes);                                \
                    total[v] += weights[t] * value;                                                \
                }                                                                                  \
            for (int v = 0; v < (vectors); v++) STORE_SUM(T, nan, total[v], out + x + v * lanes)   \
        }                                                                                          \
        return;                                                                                    \
    }

/* The same sums for a bank, whose filters have `count` weights each, and rows `pitch` apart in
   `out`. A value that is loaded serves BANK_FILTERS filters, so arithmetic and not memory sets the
   pace. `packed` has room for BANK_BYTES of each tap, and `n` and `filters` fill at least a block. */
enum { BANK_FILTERS = 4, BANK_BYTES = 2 * VECTOR_BYTES };

#define DOT_BANK(T, nan)                                                                           \
    typedef T Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T))));               \
    const ptrdiff_t lanes = VECTOR_BYTES / sizeof(T), block = 2 * lanes;                           \
    const Vector *values = (const Vector *)packed;                                                 \
    for (ptrdiff_t next = 0; next < n; next += block) {                                            \
        const ptrdiff_t x = next + block <= n ? next : n - block;                                  \
        for (ptrdiff_t t = 0; t < count; t++) memcpy(packed + t * block, taps[t] + x, BANK_BYTES); \
        for (ptrdiff_t first = 0; first < filters; first += BANK_FILTERS) {                        \
            const ptrdiff_t f = first + BANK_FILTERS <= filters ? first : filters - BANK_FILTERS;  \
            const T *weights = bank + f * count;                                                   \
            Vector total[BANK_FILTERS][2] = {{{0}}};                                               \
            _Pragma("GCC unroll 4") for (ptrdiff_t t = 0; t < count; t++)                          \
                for (int i = 0; i < BANK_FILTERS; i++)                                             \
                    for (int v = 0; v < 2; v++)                                                    \
                        total[i][v] += weights[i * count + t] * values[2 * t + v];                 \
            for (int i = 0; i < BANK_FILTERS; i++)                                                 \
                for (int v = 0; v < 2; v++)                                                        \
                    STORE_SUM(T, nan, total[i][v], out + (f + i) * pitch + x + v * lanes)          \
        }                                                                                          \
    }

#define DEFINE_DOTS(T, nan)                                                                        \
    /* A short row takes the widest blocks that fit in it. */                                      \
    static void dot_row_##T(const T **taps, const T *weights, ptrdiff_t count, T *out,             \
                            ptrdiff_t n) {                                                         \
        DOT_BLOCKS(T, VECTOR_BYTES, 8, nan)                                                        \
        DOT_BLOCKS(T, VECTOR_BYTES, 1, nan)                                                        \
        DOT_BLOCKS(T, 16, 1, nan)                                                                  \
        DOT_BLOCKS(T, sizeof(T), 1, nan)                                                           \
    }                                                                                              \
    static inline void dot_bank_##T(const T **taps, const T *bank, ptrdiff_t count,                \
                                    ptrdiff_t filters, T *packed, T *out, ptrdiff_t pitch,         \
                                    ptrdiff_t n) {                                                 \
        DOT_BANK(T, nan)                                                                           \
    }

DEFINE_DOTS(int32_t, 0)
DEFINE_DOTS(int64_t, 0)
DEFINE_DOTS(float, NAN)
DEFINE_DOTS(double, NAN)
