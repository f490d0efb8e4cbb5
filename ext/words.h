/* Finds words without a branch for each word, because their lengths are unpredictable. */
#pragma once
#include "bits.h"

#ifdef __SSE2__ /* every x86-64 has it */
#include <emmintrin.h>
#endif

INLINE bool is_space(uint8_t c) { return c == ' ' || (uint8_t)(c - '\t') < 5; }

/* A bit for each of 64 bytes that is white space. */
INLINE uint64_t spaces_in(const uint8_t *p)
{
    uint64_t spaces = 0;
#ifdef __SSE2__
    for (int i = 0; i < 4; i++) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)p + i);
        __m128i control = _mm_sub_epi8(bytes, _mm_set1_epi8('\t'));
        control = _mm_cmpeq_epi8(_mm_min_epu8(control, _mm_set1_epi8(4)), control);
        __m128i found = control | _mm_cmpeq_epi8(bytes, _mm_set1_epi8(' '));
        spaces |= (uint64_t)_mm_movemask_epi8(found) << 16 * i;
    }
#else
    for (int i = 0; i < 64; i++)
        spaces |= (uint64_t)is_space(p[i]) << i;
#endif
    return spaces;
}

INLINE int count_bits(uint64_t x) /* not every x86-64 has POPCNT */
{
    x -= x >> 1 & 0x5555555555555555;
    x = (x & 0x3333333333333333) + (x >> 2 & 0x3333333333333333);
    return ((x + (x >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56;
}

/* Lists the start and the end of up to `most` words of a text that ends in a newline. */
static int64_t find_words(const uint8_t *text, int64_t size, int64_t *edges, int64_t most,
                          int64_t *used)
{
    int64_t found = 0, at = 0;
    uint64_t inside = 0;
    for (; at + 64 <= size && found + 64 + 8 < 2 * most; at += 64) {
        uint64_t letters = ~spaces_in(text + at), changes = letters ^ (letters << 1 | inside);
        int64_t *edge = edges + found;
        found += count_bits(changes);
        inside = letters >> 63;
        for (; changes; edge += 8)
            for (int i = 0; i < 8; i++, changes &= changes - 1) {
                edge[i] = at + __builtin_ctzll(changes | 1ull << 63);
                __asm__ volatile("" ::: "memory"); /* or the stores are packed, which is slower */
            }
    }
    for (; at < size && found < 2 * most; at++) {
        edges[found] = at;
        found += inside == is_space(text[at]);
        inside = !is_space(text[at]);
    }
    *used = at;
    return found / 2;
}
