/* Finds words without a branch for each word, because their lengths are unpredictable. */
#pragma once
#include "base/blocks.h"

INLINE bool is_space(uint8_t c) { return c == ' ' || (uint8_t)(c - '\t') < 5; }

/* Lists the start and the end of up to `most` words of a text that ends in a newline. */
static int64_t find_words(const uint8_t *text, int64_t size, int64_t *edges, int64_t most,
                          int64_t *used)
{
    int64_t found = 0, at = 0;
    uint64_t inside = 0;
    for (; at + 64 <= size && found + 64 + 8 < 2 * most; at += 64) {
        uint64_t letters = ~BLOCK_BITS(text + at, (x == ' ') | (x - '\t' < 5));
        uint64_t changes = letters ^ (letters << 1 | inside);
        int64_t *edge = edges + found;
        found += count_bits(changes);
        inside = letters >> 63;
        for (; changes; edge += 8)
            LIST_BITS(edge, changes, at, 8)
    }
    for (; at < size && found < 2 * most; at++) {
        edges[found] = at;
        found += inside == is_space(text[at]);
        inside = !is_space(text[at]);
    }
    *used = at;
    return found / 2;
}
