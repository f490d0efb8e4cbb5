/* out[x] = the sum over t of weights[t] * taps[t][x], for x < n, added in the order of t.

   Each lane of a vector is another x, so the width of the vectors does not change the bits.
   Compilers do not keep a block of sums in registers unless it is spelled out like this. */
#pragma once
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __AVX2__
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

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
            /* Which NaN survives a sum is up to the compiler, so all become the same one. */      \
            for (int v = 0; v < (vectors); v++) {                                                  \
                typedef __typeof__(value == value) Mask;                                           \
                const Mask number = total[v] == total[v], same = (Mask)((Vector){0} + (T)(nan));   \
                value = (Vector)(((Mask)total[v] & number) | (same & ~number));                    \
                memcpy(out + x + v * lanes, &value, bytes);                                        \
            }                                                                                      \
        }                                                                                          \
        return;                                                                                    \
    }

#define DEFINE_DOT_ROW(T, nan)                                                                     \
    static void dot_row_##T(const T **taps, const T *weights, ptrdiff_t count, T *out,             \
                            ptrdiff_t n) {                                                         \
        DOT_BLOCKS(T, VECTOR_BYTES, 8, nan)                                                        \
        DOT_BLOCKS(T, VECTOR_BYTES, 1, nan)                                                        \
        DOT_BLOCKS(T, sizeof(T), 1, nan)                                                           \
    }

DEFINE_DOT_ROW(int32_t, 0)
DEFINE_DOT_ROW(int64_t, 0)
DEFINE_DOT_ROW(float, NAN)
DEFINE_DOT_ROW(double, NAN)
