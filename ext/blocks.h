/* Tests many bytes at once, and gives a bit for each.
 *
 * The loops over text are written once, on these functions and the compiler's own vector types.
 * Only `bits_of` has to be spelled for each kind of processor. */
#pragma once
#include "bits.h"

#ifdef __AVX2__
#include <immintrin.h>
enum { LANES = 32 };
#else
#ifdef __SSE2__
#include <emmintrin.h>
#endif
enum { LANES = 16 };
#endif

enum { BLOCK = 64 }; /* bytes, and also how many may be read past a text */

typedef uint8_t Bytes __attribute__((vector_size(LANES)));
typedef int8_t Flags __attribute__((vector_size(LANES))); /* what a comparison of Bytes gives */

INLINE Bytes load_bytes(const void *p) { Bytes x; memcpy(&x, p, LANES); return x; }

/* The top bit of each lane. */
INLINE uint64_t bits_of(Flags flags)
{
#if defined(__AVX2__)
    return (uint32_t)_mm256_movemask_epi8((__m256i)flags);
#elif defined(__SSE2__)
    return (uint32_t)_mm_movemask_epi8((__m128i)flags);
#else
    uint64_t bits = 0;
    for (int i = 0; i < LANES; i += 8)
        bits |= (load64((char *)&flags + i) & 0x8080808080808080) * 0x0002040810204081 >> 56 << i;
    return bits;
#endif
}

/* A bit for each byte x, of the block at p, that passes the test. */
#define BLOCK_BITS(p, test)                                                                        \
    ({                                                                                             \
        uint64_t bits_ = 0;                                                                        \
        for (int i_ = 0; i_ < BLOCK; i_ += LANES) {                                                \
            Bytes x = load_bytes((p) + i_);                                                        \
            bits_ |= bits_of((Flags)(test)) << i_;                                                 \
        }                                                                                          \
        bits_;                                                                                     \
    })

/* The bits of a block that lie in a text with `left` bytes to go. */
INLINE uint64_t first_bits(int64_t left) { return left < BLOCK ? (1ull << left) - 1 : ~0ull; }

/* The place of the lowest bit, or any place if there is none. */
INLINE int lowest_bit(uint64_t bits)
{
#ifdef __BMI__
    return _tzcnt_u64(bits);
#else
    return __builtin_ctzll(bits | 1ull << 63);
#endif
}

/* Keeps the n-th of the bits that are set if bit n of `choice` is. */
INLINE uint64_t choose_bits(uint64_t bits, uint64_t choice)
{
#ifdef __BMI2__
    return _pdep_u64(choice, bits);
#else
    uint64_t chosen = 0;
    for (; bits; bits &= bits - 1, choice >>= 1)
        chosen |= bits & -bits & -(choice & 1);
    return chosen;
#endif
}

/* Each bit becomes the parity of the bits up to it. */
INLINE uint64_t running_parity(uint64_t bits)
{
    for (int shift = 1; shift < 64; shift *= 2)
        bits ^= bits << shift;
    return bits;
}

/* Moves a block's bits on by one byte. `carry` holds the bit that passes between blocks. */
INLINE uint64_t following(uint64_t bits, uint64_t *carry)
{
    uint64_t moved = bits << 1 | *carry;
    *carry = bits >> 63;
    return moved;
}
