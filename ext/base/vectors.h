/* The compiler's vector types, and the few operations that each processor spells in its own way.
 *
 * Every vector loop is written once, on these. A vector has 32 bytes with AVX2, and 16 with NEON,
 * SSE2 or anything else.
 */
#pragma once
#include "base/bits.h"

#if defined(__AVX2__)
#include <immintrin.h>
#define LANES 32
#define X86(name, ...) _mm256_##name(__VA_ARGS__)
typedef __m256i Native;
#elif defined(__SSE2__)
#include <emmintrin.h>
#define LANES 16
#define X86(name, ...) _mm_##name(__VA_ARGS__)
typedef __m128i Native;
#else
#define LANES 16
#ifdef __aarch64__
#include <arm_neon.h>
#define NEON
#endif
#endif

#define VECTOR_OF(T) T __attribute__((vector_size(LANES)))
typedef VECTOR_OF(uint8_t) Bytes;
typedef VECTOR_OF(int8_t) Flags; /* what a comparison of Bytes gives */
typedef VECTOR_OF(uint16_t) Shorts;
typedef VECTOR_OF(uint32_t) Ints;
typedef VECTOR_OF(uint64_t) Longs;
typedef VECTOR_OF(double) Doubles;
typedef uint8_t Piece __attribute__((vector_size(16)));

enum { LONGS = LANES / 8, PIECES = LANES / 16 }; /* in a vector */

INLINE Bytes load_bytes(const void *p) { Bytes x; memcpy(&x, p, LANES); return x; }
INLINE Piece load_piece(const void *p) { Piece x; memcpy(&x, p, 16); return x; }

/* The top bit of each byte. */
INLINE uint64_t piece_bits(Piece x)
{
#ifdef X86
    return _mm_movemask_epi8((__m128i)x);
#else
    uint64_t bits = 0;
    for (int i = 0; i < 16; i += 8)
        bits |= (load64((char *)&x + i) & 0x8080808080808080) * 0x0002040810204081 >> 56 << i;
    return bits;
#endif
}

/* The same for a vector. */
INLINE uint64_t bits_of(Flags flags)
{
#ifdef X86
    return (uint32_t)X86(movemask_epi8, (Native)flags);
#else
    return piece_bits((Piece)flags);
#endif
}

/* The same for 64 bytes. */
INLINE uint64_t block_bits(const Flags flags[64 / LANES])
{
#ifdef NEON /* each byte keeps the bit for its place among eight, and neighbours are added */
    uint8x16_t own = (uint8x16_t)vdupq_n_u64(0x8040201008040201), x[4];
    for (int i = 0; i < 4; i++)
        x[i] = (uint8x16_t)(flags[i] < 0) & own;
    uint8x16_t sums = vpaddq_u8(vpaddq_u8(x[0], x[1]), vpaddq_u8(x[2], x[3]));
    return ((uint64x2_t)vpaddq_u8(sums, sums))[0];
#else
    uint64_t bits = 0;
    for (int i = 0; i < 64 / LANES; i++)
        bits |= bits_of(flags[i]) << i * LANES;
    return bits;
#endif
}

INLINE bool is_zero(Bytes x)
{
#ifdef __AVX2__
    return _mm256_testz_si256((Native)x, (Native)x);
#else
    return !(((Longs)x)[0] | ((Longs)x)[1]);
#endif
}

/* How far each byte is above its limit, or 0. */
INLINE Bytes excess(Bytes x, Bytes limit)
{
#if defined(X86)
    return (Bytes)X86(subs_epu8, (Native)x, (Native)limit);
#elif defined(NEON)
    return vqsubq_u8(x, limit);
#else
    return (x - limit) & (Bytes)(x > limit);
#endif
}

/* Sixteen bytes, in each piece of a vector. */
INLINE Bytes repeat_piece(const void *p)
{
#ifdef __AVX2__
    return (Bytes)_mm256_broadcastsi128_si256((__m128i)load_piece(p));
#else
    return load_piece(p);
#endif
}

/* The eight bytes at each of some offsets. */
INLINE Longs gather(const uint8_t *p, const uint32_t offsets[LONGS])
{
#ifdef __AVX2__ /* its own gather is slower on many processors */
    return (Longs){load64(p + offsets[0]), load64(p + offsets[1]),
                   load64(p + offsets[2]), load64(p + offsets[3])};
#else
    return (Longs){load64(p + offsets[0]), load64(p + offsets[1])};
#endif
}

/* The sixteen bytes at each of some offsets. */
INLINE Bytes gather_pieces(const uint8_t *p, const uint32_t offsets[PIECES])
{
#ifdef __AVX2__
    return (Bytes)_mm256_loadu2_m128i((const void *)(p + offsets[1]), (const void *)(p + offsets[0]));
#else
    return load_piece(p + offsets[0]);
#endif
}

/* Some 32-bit numbers, one in each lane. */
INLINE Longs load_widened(const uint32_t numbers[LONGS])
{
#if defined(__AVX2__)
    return (Longs)_mm256_cvtepu32_epi64((__m128i)load_piece(numbers));
#elif defined(X86)
    return (Longs)_mm_unpacklo_epi32(_mm_loadl_epi64((const void *)numbers), (Native){0});
#elif defined(NEON)
    return (Longs)vmovl_u32(vld1_u32(numbers));
#else
    return (Longs){numbers[0], numbers[1]};
#endif
}

/* Each lane by its own count. */
INLINE Longs shift_left(Longs x, Longs counts)
{
#if defined(X86) && !defined(__AVX2__) /* SSE2 shifts both by the first count */
    Native second = _mm_unpackhi_epi64((Native)counts, (Native)counts);
    __m128d low = (__m128d)_mm_sll_epi64((Native)x, (Native)counts);
    return (Longs)_mm_move_sd((__m128d)_mm_sll_epi64((Native)x, second), low);
#else
    return x << counts;
#endif
}

/* Stores a[0], b[0], a[1], b[1] and so on. */
INLINE void store_zipped(void *out, Longs a, Longs b)
{
#ifdef __AVX2__
    Native even = _mm256_unpacklo_epi64((Native)a, (Native)b);
    Native odd = _mm256_unpackhi_epi64((Native)a, (Native)b);
    _mm256_storeu_si256(out, _mm256_permute2x128_si256(even, odd, 0x20));
    _mm256_storeu_si256((Native *)out + 1, _mm256_permute2x128_si256(even, odd, 0x31));
#else
    Longs low = {a[0], b[0]}, high = {a[1], b[1]};
    memcpy(out, &low, LANES);
    memcpy((char *)out + LANES, &high, LANES);
#endif
}

/* Joins each four digits into a number. The first digit is the highest. */
INLINE Ints join_fours(Bytes digits)
{
#ifdef __AVX2__
    Shorts twos = (Shorts)_mm256_maddubs_epi16((Native)digits, _mm256_set1_epi16(1 << 8 | 10));
#else
    Shorts twos = (Shorts)digits * (10 << 8 | 1) >> 8;
#endif
#ifdef X86
    return (Ints)X86(madd_epi16, (Native)twos, X86(set1_epi32, 1 << 16 | 100));
#else
    return (Ints)twos * (100 << 16 | 1) >> 16;
#endif
}

/* Joins each two halves into low * weight + high. */
INLINE Longs join_halves(Ints halves, uint32_t weight)
{
#if defined(X86)
    Longs low = (Longs)X86(mul_epu32, (Native)halves, X86(set1_epi32, weight));
#elif defined(NEON)
    Longs low = (Longs)vmull_n_u32(vmovn_u64((uint64x2_t)halves), weight);
#else
    Longs low = ((Longs)halves & UINT32_MAX) * weight;
#endif
    return low + ((Longs)halves >> 32);
}

/* SSE2 has no byte shuffle, and the loops that need one are left out there. */
#if defined(__AVX2__) || defined(NEON)
#define CAN_SHUFFLE

/* The bytes of each piece at the places given, or 0 for the place 255. */
INLINE Bytes shuffle(Bytes x, Bytes places)
{
#ifdef NEON
    return vqtbl1q_u8(x, places);
#else
    return (Bytes)_mm256_shuffle_epi8((Native)x, (Native)places);
#endif
}

/* Joins pairs of four-digit numbers. Each piece gets two results from a, and then two from b. */
INLINE Ints join_eights(Ints a, Ints b)
{
#ifdef NEON
    return vuzp1q_u32(a, b) * 10000 + vuzp2q_u32(a, b);
#else
    Native fours = _mm256_packs_epi32((Native)a, (Native)b);
    return (Ints)_mm256_madd_epi16(fours, _mm256_set1_epi32(1 << 16 | 10000));
#endif
}

/* Of all the pieces in a and then b, a gets the even ones and b the odd. */
INLINE void unzip_pieces(Ints *a, Ints *b)
{
#ifdef __AVX2__
    Native first = (Native)*a, second = (Native)*b;
    *a = (Ints)_mm256_permute2x128_si256(first, second, 0x20);
    *b = (Ints)_mm256_permute2x128_si256(first, second, 0x31);
#endif
}
#endif
