/* Converts many short decimals at once, one in each lane, with no branch on their lengths.
 *
 * A short decimal is an optional minus, and then up to 15 bytes of digits with at most one point.
 * Its digits are an exact double, as is the power of ten below them, so one division rounds it. */
#pragma once
#include "base/blocks.h"

#define EACH_BYTE 0x0101010101010101ull
#define TWO_TO_52 0x4330000000000000ull /* a double whose low bits count units */

typedef struct {
    uint8_t point;
    bool integers;
    bool no_leading_zero;
} Spelling;

/* Up to eight bytes of a decimal. */
typedef struct {
    Longs digits, scale; /* the scale is 10 to the power of the digits after any point */
    Longs has_point, bad;
} Part;

INLINE Longs choose(Longs where, Longs yes, Longs no) { return (where & yes) | (~where & no); }
INLINE Longs is_negative(Longs x) { return -(x >> 63); } /* SSE2 cannot compare lanes so wide */
INLINE Longs in_each_lane(double x) { return (Longs)((Doubles){0} + x); }
INLINE Doubles to_doubles(Longs x) { return (Doubles)(x | TWO_TO_52) - 0x1p52; }
INLINE Longs join_lanes(Longs x) { return join_halves(join_fours((Bytes)x), 10000); }

/* The bytes of `x` are the values of digits, with zeros before them. */
INLINE Part read_part(Longs x, Spelling spelling)
{
    if (spelling.integers)
        return (Part){.digits = join_lanes(x), .bad = (Longs)excess((Bytes)x, (Bytes){0} + 9)};
    Longs at_point = (Longs)((Bytes)x > 9), mark = at_point & EACH_BYTE;
    Longs has_point = is_negative(-mark), before = mark + has_point;
    return (Part){
        .digits = join_lanes((x & before) << 8 | (x & ~(before | at_point))),
        .scale = join_lanes(mark | (~has_point & 1ull << 56)),
        .has_point = has_point,
        .bad = (mark & before) | ((x ^ (spelling.point ^ '0') * EACH_BYTE) & at_point),
    };
}

/* Takes the first eight bytes of fields, and their sizes, which are at most 8 unless `wide`; only
 * then does it need their last eight. Returns their values. `bad` is not zero for a field that is
 * no short decimal. */
INLINE Longs read_decimals(Longs first, Longs last, Longs size, Spelling spelling, bool wide,
                           Longs *bad)
{
    Longs minus = (Longs)((Bytes)first == '-') & 0xff, negative = -(minus >> 7);
    first = (first ^ '0' * EACH_BYTE) & ~minus; /* which reads as a leading zero */
    Longs is_wide = wide ? is_negative(8 - size) : (Longs){0};
    Longs aligned = shift_left(first, -8 * size & 63); /* a narrow field, or what precedes the last eight */
    Part low = read_part(choose(is_wide, last ^ '0' * EACH_BYTE, aligned), spelling);
    Part high = wide ? read_part(aligned & is_wide, spelling) : (Part){0};

    size += negative;
    *bad = low.bad | high.bad | (high.has_point & low.has_point);
    *bad |= ((size + low.has_point - 1) | (wide ? 15 - size : (Longs){0})) >> 63;
    if (spelling.no_leading_zero) /* which is a 0 with another digit after it */
        *bad |= (((choose(negative, first >> 8, first) & 0xf0ff) - 1) & (1 - size)) >> 63;

    if (spelling.integers) {
        Longs digits = wide ? join_halves((Ints)(low.digits << 32 | high.digits), 100000000) : low.digits;
        return (digits ^ negative) - negative;
    }
    Doubles digits = to_doubles(low.digits), scale = to_doubles(low.scale);
    if (wide) {
        Longs weight = choose(low.has_point, in_each_lane(1e7), in_each_lane(1e8));
        digits += to_doubles(high.digits) * (Doubles)weight;
        scale = (Doubles)choose(high.has_point, (Longs)(to_doubles(high.scale) * 1e8), (Longs)scale);
    }
    return (Longs)(digits / scale) | negative << 63;
}
