/* A first pass over a chunk of text: how many lines it may have, and whether it is UTF-8. */
#pragma once
#include "base/blocks.h"

/* As Python decodes it: no overlong form, no surrogate, and nothing above U+10FFFF. */
static bool is_utf8(const uint8_t *text, int64_t size)
{
    uint64_t owed = 0; /* the continuation bytes that the last block left to this one */
    for (const uint8_t *p = text, *end = text + size; p < end; p += BLOCK) {
        uint64_t high = BLOCK_BITS(p, x) & first_bits(end - p);
        if (!(high | owed))
            continue;
        uint64_t two = high & BLOCK_BITS(p, x + x), three = two & BLOCK_BITS(p, x >= 0xe0);
        uint64_t four = three & BLOCK_BITS(p, x >= 0xf0);
        uint64_t bad = BLOCK_BITS(p, ((x | 1) == 0xc1) | (x > 0xf4));
        if (three) { /* four first bytes limit the second */
            uint64_t from_a0 = BLOCK_BITS(p + 1, x >= 0xa0), from_90 = BLOCK_BITS(p + 1, x >= 0x90);
            bad |= (BLOCK_BITS(p, x == 0xe0) & ~from_a0) | (BLOCK_BITS(p, x == 0xed) & from_a0);
            bad |= (BLOCK_BITS(p, x == 0xf0) & ~from_90) | (BLOCK_BITS(p, x == 0xf4) & from_90);
        }
        if (bad & high || (high & ~two) != (owed | two << 1 | three << 2 | four << 3))
            return false;
        owed = two >> 63 | three >> 62 | four >> 61;
    }
    return true; /* nothing is owed, since the text ends with a line end */
}

/* Returns the number of bytes from \n to \r, which is at least that of the lines. */
static int64_t survey(const uint8_t *text, int64_t size, bool *utf8)
{
    int64_t lines = 0;
    Bytes seen = {0};
    for (int64_t at = 0; at < size;) {
        Flags counts = {0}; /* emptied before any can overflow */
        for (int64_t stop = size - at < 127 * LANES ? size : at + 127 * LANES; at < stop; at += LANES) {
            Bytes x = load_bytes(text + at);
            counts -= (Flags)(x + (127 - '\r')) >= 127 - '\r' + '\n';
            seen |= x;
        }
        for (int i = 0; i < LANES; i++)
            lines += (uint8_t)counts[i];
    }
    *utf8 = is_zero(seen & 0x80) || is_utf8(text, size);
    return lines;
}
