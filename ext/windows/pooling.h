/* The max, min or sum of each window of a tile: down its columns, and then across. */
#pragma once
#include "base/bits.h"
#include "windows/lanes.h"

typedef struct {
    ptrdiff_t height, width, down, across; /* of a window, and between windows */
    ptrdiff_t rows, cols;                  /* of windows */
    ptrdiff_t pitch;                       /* between the tile's rows */
} Windows;

/* out[x] = the fold over t < taps of first[t * gap + x * step], for x < n. */
typedef void Fold(const void *first, ptrdiff_t taps, ptrdiff_t gap, ptrdiff_t step, void *out, ptrdiff_t n);

typedef uint32_t Mask __attribute__((vector_size(VECTOR_BYTES)));

/* SSE2 cannot compare 64-bit integers, and two at a time would gain little. */
#define HAS_LANES(T) (VECTOR_BYTES > 16 || _Generic((T)0, int64_t: 0, uint64_t: 0, default: 1))

/* Each has a form for vectors. NaN wins; it is rare, so a branch on it costs little. */
#define KEEP(beats, a, b) (unlikely(b != b) ? b : b beats a ? b : a)
#define KEEP_LANES(beats, a, b) \
    (Vector)((Mask)a ^ (((Mask)a ^ (Mask)b) & ((Mask)(b beats a) | (Mask)(b != b))))
#define ADD(beats, a, b) (a + b)
#define ADD_LANES ADD

#define DEFINE_FOLD(name, T, join, beats)                                                          \
    static void name(const void *from, ptrdiff_t taps, ptrdiff_t gap, ptrdiff_t step, void *to,    \
                     ptrdiff_t n) {                                                                \
        typedef T Vector __attribute__((vector_size(VECTOR_BYTES), aligned(1)));                   \
        const ptrdiff_t block = 2 * VECTOR_BYTES / sizeof(T);                                      \
        const T *first = from;                                                                     \
        T *out = to;                                                                               \
        if (step == 1 && n >= block && HAS_LANES(T))                                               \
            for (ptrdiff_t next = 0; next < n; next += block) {                                    \
                const ptrdiff_t x = least(next, n - block); /* the last block overlaps another */  \
                const Vector *tap = (const Vector *)(first + x);                                   \
                Vector a = tap[0], b = tap[1];                                                     \
                for (ptrdiff_t t = 1; t < taps; t++) {                                             \
                    tap = (const Vector *)(first + x + t * gap);                                   \
                    a = join##_LANES(beats, a, tap[0]), b = join##_LANES(beats, b, tap[1]);        \
                }                                                                                  \
                ((Vector *)(out + x))[0] = a, ((Vector *)(out + x))[1] = b;                        \
            }                                                                                      \
        else                                                                                       \
            for (ptrdiff_t next = 0; next < n; next += 2) {                                        \
                const ptrdiff_t x = next, y = least(next + 1, n - 1);                              \
                T a = first[x * step], b = first[y * step];                                        \
                for (ptrdiff_t t = 1; t < taps; t++) {                                             \
                    const T *tap = first + t * gap;                                                \
                    a = join(beats, a, tap[x * step]), b = join(beats, b, tap[y * step]);          \
                    __asm__(""); /* too few to vectorise, which would only be slow to compile */   \
                }                                                                                  \
                out[x] = a, out[y] = b;                                                            \
            }                                                                                      \
    }

/* Each type, after NumPy's letter for its kind. */
#define EACH_TYPE(DO)                                                                              \
    DO('i', int8_t) DO('i', int16_t) DO('i', int32_t) DO('i', int64_t) DO('f', float)              \
    DO('u', uint8_t) DO('u', uint16_t) DO('u', uint32_t) DO('u', uint64_t) DO('f', double)

#define DEFINE_EXTREMES(letter, T) DEFINE_FOLD(max_##T, T, KEEP, >) DEFINE_FOLD(min_##T, T, KEEP, <)
EACH_TYPE(DEFINE_EXTREMES)
DEFINE_FOLD(sum_32, uint32_t, ADD, )
DEFINE_FOLD(sum_64, uint64_t, ADD, )

static Fold *find_fold(const char *how, char kind, size_t size)
{
    if (!strcmp(how, "sum"))
        return kind != 'i' || size < 4 ? NULL : size == 4 ? sum_32 : sum_64;
#define FIND(letter, T)                                                                            \
    if (kind == letter && size == sizeof(T))                                                       \
        return strcmp(how, "max") ? min_##T : max_##T;
    EACH_TYPE(FIND)
    return NULL;
}

/* A constant step lets the compiler gather with shuffles. */
#define PICK(T)                                                                                    \
    if (size == sizeof(T) && step == 2)                                                            \
        for (ptrdiff_t x = 0; x < n; x++) ((T *)out)[x] = ((const T *)line)[2 * x];                \
    else if (size == sizeof(T))                                                                    \
        for (ptrdiff_t x = 0; x < n; x++) ((T *)out)[x] = ((const T *)line)[step * x];

static void pick(const void *restrict line, ptrdiff_t step, size_t size, void *restrict out, ptrdiff_t n)
{
    PICK(uint8_t) PICK(uint16_t) PICK(uint32_t) PICK(uint64_t)
}

/* Values have `size` bytes. `line` and `spare` each have room for a row of the tile. */
static void pool_windows(Fold *fold, ptrdiff_t size, const uint8_t *tile, Windows w, uint8_t *line,
                         uint8_t *spare, uint8_t *out)
{
    const ptrdiff_t most = 8192 / (w.across * size) + w.width; /* windows whose line stays in cache */
    for (ptrdiff_t y = 0; y < w.rows; y++)
        for (ptrdiff_t x = 0, n; x < w.cols; x += n, out += n * size) {
            n = w.cols - x < 2 * most ? w.cols - x : most;
            const ptrdiff_t starts = (n - 1) * w.across + 1;
            fold(tile + (y * w.down * w.pitch + x * w.across) * size, w.height, w.pitch, 1, line,
                 starts + w.width - 1);
            if (w.across > 1 && 2 * w.across * size <= VECTOR_BYTES) {
                fold(line, w.width, 1, 1, spare, starts); /* at every start, but in vectors */
                pick(spare, w.across, size, out, n);
            } else {
                fold(line, w.width, 1, w.across, out, n);
            }
        }
}
