/* Which bytes of CSV are inside quotes, a block at a time. */
#pragma once
#include "base/blocks.h"

/* What one block passes to the next. */
typedef struct {
    uint64_t inside;   /* all ones, or zero */
    uint64_t may_open; /* whether a quote in the first byte would count */
} Quoting;

static const Quoting AT_A_RECORD = {0, 1};

/* An opening quote is inside, and a closing one is not, so a doubled quote closes and opens again.
 * A quote that starts no field is text, and is taken out of `quotes`. `marks` end fields. */
INLINE uint64_t inside_quotes(uint64_t *quotes, uint64_t marks, Quoting *state)
{
    for (;;) {
        uint64_t inside = running_parity(*quotes) ^ state->inside;
        uint64_t stray = *quotes & inside & ~((marks | *quotes) << 1 | state->may_open);
        if (likely(!stray)) {
            *state = (Quoting){-(inside >> 63), (marks | *quotes) >> 63};
            return inside;
        }
        *quotes ^= stray & -stray;
    }
}

/* The end of the last whole record of a text that starts with one, or 0. */
static int64_t find_last_end(const uint8_t *text, int64_t size, uint8_t separator)
{
    int64_t end = 0;
    Quoting state = AT_A_RECORD;
    for (int64_t at = 0; at < size; at += BLOCK) {
        const uint8_t *p = text + at;
        uint64_t quotes = BLOCK_BITS(p, x == '"'), lines = BLOCK_BITS(p, x == '\n');
        uint64_t marks = lines | BLOCK_BITS(p, (x == separator) | (x == '\r'));
        lines &= ~inside_quotes(&quotes, marks, &state) & first_bits(size - at);
        end = lines ? at + BLOCK - __builtin_clzll(lines) : end;
    }
    return end;
}
