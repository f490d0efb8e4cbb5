/* Tests a block of bytes at once, and works on the bit that each gives. */
#pragma once
#include "base/vectors.h"

enum { BLOCK = 64 }; /* bytes, and also how many may be read past a text */

/* A bit for each byte x, of the block at p, that passes the test. */
#define BLOCK_BITS(p, test)                                                                        \
    ({                                                                                             \
        Flags flags_[BLOCK / LANES];                                                               \
        for (int i_ = 0; i_ < BLOCK / LANES; i_++) {                                               \
            Bytes x = load_bytes((p) + i_ * LANES);                                                \
            flags_[i_] = (Flags)(test);                                                            \
        }                                                                                          \
        block_bits(flags_);                                                                        \
    })

/* The bits of a block that lie in a text with `left` bytes to go. */
INLINE uint64_t first_bits(int64_t left) { return left < BLOCK ? (1ull << left) - 1 : ~0ull; }

/* The lowest `count` bits, for a count from 1 to 64. */
INLINE uint64_t low_bits(uint64_t bits, uint32_t count)
{
#ifdef __BMI2__
    return _bzhi_u64(bits, count);
#else
    return bits & ~0ull >> (-count & 63);
#endif
}

/* The place of the lowest bit, or any place if there is none. */
INLINE int lowest_bit(uint64_t bits)
{
#ifdef __BMI__
    return _tzcnt_u64(bits);
#else
    return __builtin_ctzll(bits | 1ull << 63);
#endif
}

INLINE int count_bits(uint64_t x)
{
#if defined(X86) && !defined(__POPCNT__) /* where the builtin would call a library */
    x -= x >> 1 & 0x5555555555555555;
    x = (x & 0x3333333333333333) + (x >> 2 & 0x3333333333333333);
    return ((x + (x >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56;
#else
    return __builtin_popcountll(x);
#endif
}

/* Takes the lowest `count` bits, and lists their places after an offset. It writes so many entries
 * even if there are fewer bits, since a branch for each would be mispredicted. */
#define LIST_BITS(out, bits, offset, count)                                                        \
    _Pragma("GCC unroll 8") for (int i_ = 0; i_ < (count); i_++, (bits) &= (bits) - 1) {           \
        (out)[i_] = (offset) + lowest_bit(bits);                                                   \
        __asm__ volatile("" ::: "memory"); /* or the stores are packed, which is slower */         \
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
