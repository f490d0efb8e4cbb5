/* What the parsers of CSV and of JSON lines share: the text that they read, and what they fill. */
#pragma once
#include "numbers/number.h"

typedef struct {
    const uint8_t *start, *stop;
} Field;

/* Whole lines. They are never changed, since Python may have to read them again. */
typedef struct {
    const uint8_t *start, *end;
    uint8_t *copy; /* room for them, where fields with escapes are written out */
    bool copied;
} Chunk;

typedef struct {
    /* 'i' is int64, 'f' float64, 'b' a truth, 'd' a date, 'm' a moment in microseconds and
     * 't' text. 'I' and 'F' are lists of numbers, and 'j' is the text of any value in JSON. */
    uint8_t role;
    bool any_missing;
    int64_t *values; /* one for each record; for text and lists, a start and a stop */
    uint8_t *mask;   /* starts as zeros */
} Column;

INLINE bool has_spans(const Column *c)
{
    return c->role == 't' || c->role == 'j' || c->role == 'I' || c->role == 'F';
}

INLINE void set_span(Column *column, int64_t row, int64_t start, int64_t stop)
{
    column->values[2 * row] = start;
    column->values[2 * row + 1] = stop;
}

INLINE void set_missing(Column *column, int64_t row)
{
    if (has_spans(column))
        set_span(column, row, 0, 0);
    else
        column->values[row] = 0;
    column->mask[row] = column->any_missing = true;
}

/* The place of p in the copy, which is made when it is first needed. */
static uint8_t *in_copy(Chunk *chunk, const uint8_t *p)
{
    if (!chunk->copied)
        memcpy(chunk->copy, chunk->start, chunk->end - chunk->start);
    chunk->copied = true;
    return chunk->copy + (p - chunk->start);
}

/* Whether the float is finite, and is no integer that may have lost digits. */
INLINE bool to_exact_float(const Number *n, int64_t *out)
{
    double value = to_double(n);
    *out = as_bits(value);
    return fabs(value) < (n->integer ? 0x1p53 : INFINITY);
}
