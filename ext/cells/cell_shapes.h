/* Parses cells in any order.
 *
 * A line's *shape* is the line with every digit replaced by 0, and a file of any size has few
 * of them. The grammar reads the first line of each shape and says where its digits
 * were. Each later line is compared with that shape, and its fields are converted together by
 * one byte shuffle and three multiply-adds. So the loops know nothing of separators, quotes,
 * signs or line ends, and cannot accept a line that the grammar would refuse.
 */
#pragma once
#include "base/blocks.h"
#include "cells/cell_line.h"

enum {
    MAX_PIECES = 4, /* a shape is up to four pieces of 16 bytes */
    SLOT_BITS = 13,
    MAX_SHAPES = 2047,
};

typedef struct {
    uint8_t text[16 * MAX_PIECES];
    uint8_t slack[16 * MAX_PIECES];   /* how far a byte may exceed the text: 9, 0, or 255 past it */
    uint8_t fields[MAX_PIECES][32];   /* shuffle masks, 8 digits each: row, col, mantissa (two) */
    uint8_t overflow[MAX_PIECES][16]; /* the same for the mantissa's top 8 and the exponent */
    uint64_t sign;                    /* the top bit, if the value is negative */
    double divisor;                   /* signed, if one division is exact; else 0 */
    int32_t decimals, exponent_sign;
} __attribute__((aligned(64))) Shape;

typedef struct Shapes {
    Shape shapes[MAX_SHAPES + 1]; /* the first matches no line, and marks a free slot */
    uint16_t slots[1 << SLOT_BITS];
    int count;
    bool has_negative; /* whether any shape ever had a minus */
} Shapes;

static void forget_shapes(Shapes *known)
{
    memset(known->slots, 0, sizeof known->slots);
    memset(known->shapes, 0, sizeof(Shape));
    known->count = 0;
}

static Shapes *new_shapes(void)
{
    Shapes *known = aligned_alloc(64, sizeof(Shapes));
    if (known)
        forget_shapes(known), known->has_negative = false;
    return known;
}

/* Routes `digits` to the places that end at `stop`. Places 0-31 are `fields`, 32-47 `overflow`. */
static void route(Shape *shape, const uint8_t *line, Digits digits, int stop, bool mantissa)
{
    for (int i = 0; i < digits.count; i++) {
        int from = digits.at + i - line, to = stop - digits.count + i;
        if (mantissa && to < 16)
            to += 24;
        if (to < 32)
            shape->fields[from / 16][to] = from % 16;
        else
            shape->overflow[from / 16][to - 32] = from % 16;
    }
}

static void add_shape(Parser *parser, uint32_t slot, const uint8_t *line, int length,
                      const Anatomy *anatomy)
{
    Shapes *known = parser->shapes;
    const Number *value = &anatomy->value;
    int64_t digits = value->whole.count + value->fraction.count;
    bool real = parser->dialect.real;
    if (anatomy->row.count > 8 || anatomy->col.count > 8
        || digits > (real ? 24 : 16) || value->exponent.count > 8)
        return;
    if (known->count == MAX_SHAPES)
        return forget_shapes(known);

    Shape *shape = &known->shapes[known->slots[slot] = ++known->count];
    memset(shape, 0xff, sizeof *shape);
    for (int i = 0; i < length; i++) {
        shape->text[i] = is_digit(line[i]) ? '0' : line[i];
        shape->slack[i] = is_digit(line[i]) ? 9 : 0;
    }
    route(shape, line, anatomy->row, 8, false);
    route(shape, line, anatomy->col, 16, false);
    route(shape, line, value->whole, 32 - value->fraction.count, true);
    route(shape, line, value->fraction, 32, true);
    route(shape, line, value->exponent, 48, false);
    shape->sign = (uint64_t)value->negative << 63;
    known->has_negative |= value->negative;
    shape->decimals = value->fraction.count;
    shape->exponent_sign = value->negative_exponent ? -1 : 1;
    bool exact = digits <= 15 && value->exponent.count == 0;
    shape->divisor = exact ? as_double(as_bits(exact_powers[shape->decimals]) | shape->sign) : 0;
}

/* Where a line's shape is looked for first: a hash of where its punctuation is. */
INLINE uint32_t home_slot(const uint8_t *line, uint32_t length, int pieces, bool real)
{
    uint64_t marks = 0, minuses = 0;
    for (int i = 0; i < pieces; i++) {
        Piece piece = load_piece(line + 16 * i);
        marks |= piece_bits(piece - '0') << 16 * i;
        if (real) /* e+05 and e-05 are both common */
            minuses |= piece_bits((Piece)(piece == '-')) << 16 * i;
    }
    marks = low_bits(marks, length) + 5 * low_bits(minuses, length);
    return marks * 0x9e3779b97f4a7c15 >> (64 - SLOT_BITS);
}

static bool has_shape(const uint8_t *line, int length, const Shape *shape)
{
    bool differs = false;
    for (int i = 0; i < length; i++)
        differs |= (uint8_t)(line[i] - shape->text[i]) > shape->slack[i];
    return !differs;
}

/* Puts a line's shape in its home slot, the only one that the fast loops look at. */
static void learn(Parser *parser, const uint8_t *line, int length, const Anatomy *anatomy)
{
    Shapes *known = parser->shapes;
    uint16_t *slots = known->slots;
    uint32_t home = home_slot(line, length, MAX_PIECES, parser->dialect.real), slot = home;
    while (slots[slot] && !has_shape(line, length, &known->shapes[slots[slot]]))
        slot = (slot + 1) % (1 << SLOT_BITS);
    if (!slots[slot])
        add_shape(parser, slot, line, length, anatomy);
    uint16_t found = slots[slot];
    if (found)
        slots[slot] = slots[home], slots[home] = found;
}

/* Converts lines LONGS at a time, until one does not match its shape or has a bad index.
 * A value is left as the low 16 digits of its mantissa. Returns how many were converted. */
INLINE int convert(Lines lines, const Shape **shapes, const Dialect *d, int pieces, Cell *cells)
{
    enum { PARTS = 32 / LANES }; /* the vectors that a line's fields take */
    const Ints last = (Ints)((Longs){0} + ((uint64_t)(d->cols - 1) << 32 | (d->rows - 1)));
    const uint32_t base = d->base;
    int done = 0;
    for (; done + LONGS <= lines.count; done += LONGS) {
        Bytes fields[4] = {{0}}, faults = {0};
#pragma GCC unroll 4
        for (int k = 0; k < LONGS; k++) {
            const uint8_t *line = line_at(lines, done + k);
            const Shape *shape = shapes[done + k];
            for (int i = 0; i < pieces; i++) {
                Bytes digits = repeat_piece(line + 16 * i) - repeat_piece(shape->text + 16 * i);
                faults |= excess(digits, repeat_piece(shape->slack + 16 * i));
                for (int part = 0; part < PARTS; part++)
                    fields[part * LONGS + k] |= shuffle(digits, load_bytes(shape->fields[i] + part * LANES));
            }
        }
        Ints places = join_eights(join_fours(fields[0]), join_fours(fields[1]));
        Ints values = join_eights(join_fours(fields[2]), join_fours(fields[3]));
        unzip_pieces(&places, &values);
        places -= base;
        store_zipped(cells + done, (Longs)places, join_halves(values, 100000000));
        if (unlikely(!is_zero(faults | (Bytes)(places > last))))
            break;
    }
    return done;
}

/* Turns the mantissas that `convert` left into floats. */
INLINE void scale(Parser *parser, Lines lines, const Shape **shapes, int pieces, Cell *cells)
{
    for (int n = 0; n < lines.count; n++) {
        const uint8_t *line = line_at(lines, n);
        const Shape *shape = shapes[n];
        if (as_bits(shape->divisor)) {
            cells[n].value = as_bits((double)cells[n].value / shape->divisor);
            continue;
        }
        Bytes digits = {0};
        for (int i = 0; i < pieces; i++)
            digits |= shuffle(repeat_piece(line + 16 * i), repeat_piece(shape->overflow[i]));
        Ints fours = join_fours(digits & 15);
        uint64_t both = ((Longs)join_eights(fours, fours))[0], top = (uint32_t)both;
        int64_t power = shape->exponent_sign * (int64_t)(both >> 32) - shape->decimals;
        double value;
        if (likely(top < 1000 && round_decimal(top * 10000000000000000 + cells[n].value, power, &value)))
            cells[n].value = as_bits(value) | shape->sign;
        else
            parse_slowly(parser, line, &cells[n], &(Anatomy){0});
    }
}

/* Gives the integers that `convert` left their signs. */
INLINE void negate(int count, const Shape **shapes, Cell *cells)
{
    for (int n = 0; n < count; n++) {
        int64_t negative = (int64_t)shapes[n]->sign >> 63;
        cells[n].value = (cells[n].value ^ negative) - negative;
    }
}

/* It takes a few short passes, not one long one, because a processor overlaps many lines only if
 * the chain of dependent steps for each is short. */
INLINE Verdict parse_shapes_of(int pieces, bool real, Parser *parser, Lines lines, Cursor *at)
{
    const Shapes *known = parser->shapes;
    const Shape *candidates[MOST_LINES], **shapes = candidates;
    bool valued = memchr(parser->dialect.roles, 'v', parser->dialect.fields);
    for (int i = 0; i < lines.count; i++) {
        uint32_t length = length_at(lines, i), slot = home_slot(line_at(lines, i), length, pieces, real);
        shapes[i] = known->shapes + (length <= 16u * pieces ? known->slots[slot] : 0);
    }
    while (lines.count) {
        int done = convert(lines, shapes, &parser->dialect, pieces, at->cell);
        if (!valued) /* with no value field, every listed cell is 1 */
            for (int i = 0; i < done; i++)
                at->cell[i].value = 1;
        if (real)
            scale(parser, first_lines(lines, done), shapes, pieces, at->cell);
        else if (known->has_negative)
            negate(done, shapes, at->cell);
        at->cell += done;

        for (int stop = done + LONGS < lines.count ? done + LONGS : lines.count; done < stop; done++) {
            Anatomy anatomy;
            Verdict verdict = parse_slowly(parser, at->text = line_at(lines, done), at->cell, &anatomy);
            if (verdict > NO_CELL)
                return verdict;
            if (verdict == CELL && anatomy.regular && length_at(lines, done) <= 16 * MAX_PIECES)
                learn(parser, at->text, length_at(lines, done), &anatomy);
            at->cell += verdict == CELL;
        }
        lines = lines_after(lines, done), shapes += done;
    }
    return CELL;
}

/* Parses lines up to a bad one. */
static Verdict parse_by_shape(Parser *parser, Lines lines, Cursor *at)
{
    uint32_t longest = 0;
    for (int i = 0; i < lines.count; i++)
        longest = length_at(lines, i) > longest ? length_at(lines, i) : longest;

    /* Each call is compiled for its own constants. */
#define PARSE(pieces) (parser->dialect.real ? parse_shapes_of(pieces, true, parser, lines, at) \
                                            : parse_shapes_of(pieces, false, parser, lines, at))
    return longest <= 16 ? PARSE(1) : longest <= 32 ? PARSE(2) : longest <= 48 ? PARSE(3) : PARSE(4);
#undef PARSE
}
