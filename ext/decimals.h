/* Converts many short decimals at once, one in each lane, with no branch on their lengths.
 *
 * A short decimal is an optional minus, and then up to 15 bytes of digits with at most one point.
 * Its digits are an exact double, as is the power of ten below them, so one division rounds it. */
#pragma once
#include "blocks.h"

typedef uint16_t Shorts __attribute__((vector_size(LANES)));
typedef uint32_t Ints __attribute__((vector_size(LANES)));
typedef uint64_t Longs __attribute__((vector_size(LANES)));
typedef int64_t Signed __attribute__((vector_size(LANES)));
typedef double Doubles __attribute__((vector_size(LANES)));

enum { DECIMALS = LANES / 8 }; /* at a time */
#define EACH_BYTE 0x0101010101010101ull
#define TWO_TO_52 0x4330000000000000ull /* a double whose low bits count units */

typedef struct {
    uint8_t point;
    bool integers;
    bool no_leading_zero;
} Spelling;

/* Up to eight bytes of a decimal. */
typedef struct {
    Doubles digits, scale; /* the scale is 10 to the power of the digits after any point */
    Longs has_point, bad;
} Piece;

INLINE Longs choose(Longs where, Longs yes, Longs no) { return (where & yes) | (~where & no); }
INLINE Longs in_each_lane(double x) { return (Longs)((Doubles){0} + x); }

/* As `join_digits`. */
INLINE Doubles join_lanes(Longs x)
{
    x = (Longs)((Shorts)x * (10 << 8 | 1) >> 8);
    x = (Longs)((Ints)x * (100 << 16 | 1) >> 16);
    x = (Longs)((Ints)x * (Ints)((Longs){0} + 10000)) + (x >> 32);
    return (Doubles)(x | TWO_TO_52) - 0x1p52;
}

/* The bytes of `x` are the values of digits, with zeros before them. */
INLINE Piece read_piece(Longs x, Spelling spelling)
{
    Longs at_point = (Longs)((Bytes)x > 9), mark = at_point & EACH_BYTE;
    if (spelling.integers)
        return (Piece){.digits = join_lanes(x), .bad = mark};
    Longs has_point = (Longs)(mark != 0), before = mark + has_point;
    return (Piece){
        .digits = join_lanes((x & before) << 8 | (x & ~(before | at_point))),
        .scale = join_lanes(mark | (~has_point & 1ull << 56)),
        .has_point = has_point,
        .bad = (mark & before) | ((x ^ (spelling.point ^ '0') * EACH_BYTE) & at_point),
    };
}

/* Takes the first and the last eight bytes of fields, and their sizes, which are at most 8 unless
 * `wide`. Returns their values. `bad` is not zero for a field that is no short decimal. */
INLINE Longs read_decimals(Longs first, Longs last, Longs size, Spelling spelling, bool wide,
                           Longs *bad)
{
    Longs negative = (Longs)((first & 0xff) == '-');
    first = (first ^ '0' * EACH_BYTE) >> (negative & 8);
    size += negative;
    Longs is_wide = wide ? (Longs)((Signed)size > 8) : (Longs){0};
    Longs unused = -8 * size & 63, shift = unused & ~is_wide;
    Piece low = read_piece((last ^ '0' * EACH_BYTE) >> shift << shift, spelling);
    *bad = low.bad | (Longs)((Signed)(size + low.has_point) < 1);
    if (spelling.no_leading_zero)
        *bad |= (Longs)(((first & 0xf0ff) == 0) & ((Signed)size > 1));
    if (wide) {
        Piece high = read_piece(first << unused & is_wide, spelling);
        *bad |= high.bad | (high.has_point & low.has_point) | (Longs)((Signed)size > 15);
        low.digits += high.digits * (Doubles)choose(low.has_point, in_each_lane(1e7), in_each_lane(1e8));
        low.scale = (Doubles)choose(high.has_point, (Longs)(high.scale * 1e8), (Longs)low.scale);
    }
    if (spelling.integers)
        return (((Longs)(low.digits + 0x1p52) ^ TWO_TO_52) ^ negative) - negative;
    return (Longs)(low.digits / low.scale) | negative << 63;
}
