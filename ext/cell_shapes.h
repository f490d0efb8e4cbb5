/* The vector parser.
 *
 * A line's *shape* is the line with every digit replaced by 0, and a file of any size has few
 * of them. The portable parser reads the first line of each shape and says where its digits
 * were. Each later line is compared with that shape, and its fields are converted together by
 * one byte shuffle and three multiply-adds. So the loops know nothing of separators, quotes,
 * signs or line ends, and cannot accept a line that the grammar would refuse.
 *
 * Each block of text takes a few short passes, not one long one, because a processor overlaps
 * many lines only if the chain of dependent steps for each is short.
 */
#pragma once
#include "cell_line.h"

enum { PADDING = 64 }; /* bytes that may be read past the text */

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,bmi,bmi2,popcnt")))

enum {
    MAX_PIECES = 4, /* a shape is up to four pieces of 16 bytes */
    SLOT_BITS = 13,
    MAX_SHAPES = 2047,
    STRETCH = 4096, /* bytes searched for line ends at a time */
};

typedef struct {
    uint8_t text[16 * MAX_PIECES];
    uint8_t slack[16 * MAX_PIECES];   /* how far a byte may exceed the text: 9, 0, or 255 past it */
    uint8_t fields[MAX_PIECES][32];   /* shuffle masks, 8 digits each: row, col, mantissa (two) */
    uint8_t overflow[MAX_PIECES][16]; /* the same for the mantissa's top 8 and the exponent */
    int16_t hundreds[16];             /* weights 100, 1 of digit pairs; negated for an int < 0 */
    uint64_t sign;                    /* a float's sign bit */
    double divisor;                   /* signed, if one division is exact; else 0 */
    int32_t decimals, exponent_sign;
} __attribute__((aligned(64))) Shape;

typedef struct Shapes {
    Shape shapes[MAX_SHAPES + 1]; /* the first matches no line, and marks a free slot */
    uint16_t slots[1 << SLOT_BITS];
    int count;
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
        forget_shapes(known);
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
    for (int i = 0; i < 16; i++)
        shape->hundreds[i] = (i % 2 ? 1 : 100) * (i >= 8 && value->negative && !real ? -1 : 1);
    shape->sign = (uint64_t)value->negative << 63;
    shape->decimals = value->fraction.count;
    shape->exponent_sign = value->negative_exponent ? -1 : 1;
    bool exact = digits <= 15 && value->exponent.count == 0;
    shape->divisor = exact ? as_double(as_bits(exact_powers[shape->decimals]) | shape->sign) : 0;
}

/* Lists the offsets just past each newline in text[0:size], and returns how many there are. */
AVX2 static int find_line_ends(const uint8_t *text, int size, uint32_t *ends)
{
    const __m256i newline = _mm256_set1_epi8('\n');
    uint32_t *end = ends;
    for (int at = 0; at < size; at += 64) {
        const __m256i *p = (const __m256i *)(text + at);
        uint32_t low = _mm256_movemask_epi8(_mm256_cmpeq_epi8(_mm256_loadu_si256(p), newline));
        uint64_t high = _mm256_movemask_epi8(_mm256_cmpeq_epi8(_mm256_loadu_si256(p + 1), newline));
        uint64_t found = high << 32 | low;
        if (unlikely(size - at < 64))
            found = _bzhi_u64(found, size - at);
        /* Always write six entries, since a branch for each line would be mispredicted. */
        uint32_t *next = end + _mm_popcnt_u64(found);
        do {
#pragma GCC unroll 6
            for (int i = 0; i < 6; i++, found = _blsr_u64(found)) {
                end[i] = at + 1 + _tzcnt_u64(found);
                __asm__ volatile("" ::: "memory"); /* or the stores are packed, which is slower */
            }
            end += 6;
        } while (found);
        end = next;
    }
    return end - ends;
}

#define LOAD_PIECE(p, i) _mm_loadu_si128((const __m128i *)(p) + (i))
#define LOAD_TWICE(p, i) _mm256_broadcastsi128_si256(LOAD_PIECE(p, i))

/* Where a line's shape is looked for first: a hash of where its punctuation is. */
AVX2 INLINE uint32_t home_slot(const uint8_t *line, uint32_t length, int pieces, bool real)
{
    uint64_t marks = 0, minuses = 0;
    for (int i = 0; i < pieces; i++) {
        __m128i piece = LOAD_PIECE(line, i);
        marks |= (uint64_t)_mm_movemask_epi8(_mm_sub_epi8(piece, _mm_set1_epi8('0'))) << 16 * i;
        if (real) /* e+05 and e-05 are both common */
            minuses |= (uint64_t)_mm_movemask_epi8(_mm_cmpeq_epi8(piece, _mm_set1_epi8('-'))) << 16 * i;
    }
    marks = _bzhi_u64(marks, length) + 5 * _bzhi_u64(minuses, length);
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
AVX2 static void learn(Parser *parser, const uint8_t *line, int length, const Anatomy *anatomy)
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

/* Combines digits into 2-digit numbers, and those into 4-digit numbers. */
AVX2 INLINE __m256i sum_fours(__m256i digits, __m256i hundreds)
{
    return _mm256_madd_epi16(_mm256_maddubs_epi16(digits, _mm256_set1_epi16(1 << 8 | 10)), hundreds);
}

/* Each 128-bit lane gets the two 8-digit numbers of that lane of a, and then those of b. */
AVX2 INLINE __m256i sum_eights(__m256i a, __m256i b)
{
    return _mm256_madd_epi16(_mm256_packs_epi32(a, b), _mm256_set1_epi32(1 << 16 | 10000));
}

/* Some lines of a block: line i is text[starts[i]:starts[i + 1]], and may have shapes[i]. */
typedef struct {
    const uint8_t *text;
    const uint32_t *starts;
    const Shape **shapes;
    int count;
} Lines;

/* Converts lines four at a time, until one does not match its shape or has a bad index.
 * A float is left as the low 16 digits of its mantissa. Returns how many were converted. */
AVX2 INLINE int convert(Lines lines, const Dialect *d, int pieces, Cell *cells)
{
    const __m256i bases = _mm256_set1_epi32(d->base);
    const __m256i last = _mm256_set1_epi64x((uint64_t)(d->cols - 1) << 32 | (d->rows - 1));
    int done = 0;
    for (; done + 4 <= lines.count; done += 4) {
        __m256i fours[4], faults = _mm256_setzero_si256();
#pragma GCC unroll 4
        for (int k = 0; k < 4; k++) {
            const uint8_t *line = lines.text + lines.starts[done + k];
            const Shape *shape = lines.shapes[done + k];
            __m256i fields = _mm256_setzero_si256();
            for (int i = 0; i < pieces; i++) {
                __m256i digits = _mm256_sub_epi8(LOAD_TWICE(line, i), LOAD_TWICE(shape->text, i));
                faults |= _mm256_subs_epu8(digits, LOAD_TWICE(shape->slack, i));
                fields |= _mm256_shuffle_epi8(digits, *(const __m256i *)shape->fields[i]);
            }
            fours[k] = sum_fours(fields, *(const __m256i *)shape->hundreds);
        }
        /* Lines 0 and 2 share a lane, so that unpacking leaves the cells in order. */
        __m256i even = sum_eights(fours[0], fours[2]), odd = sum_eights(fours[1], fours[3]);
        __m256i places = _mm256_sub_epi32(_mm256_permute2x128_si256(even, odd, 0x20), bases);
        __m256i halves = _mm256_permute2x128_si256(even, odd, 0x31);
        __m256i values = _mm256_mul_epi32(halves, _mm256_set1_epi64x(100000000))
                       + _mm256_mul_epi32(_mm256_srli_epi64(halves, 32), _mm256_set1_epi64x(1));
        faults |= _mm256_max_epu32(places, last) ^ last;
        _mm256_storeu_si256((__m256i *)(cells + done), _mm256_unpacklo_epi64(places, values));
        _mm256_storeu_si256((__m256i *)(cells + done + 2), _mm256_unpackhi_epi64(places, values));
        if (unlikely(!_mm256_testz_si256(faults, faults)))
            break;
    }
    return done;
}

static __attribute__((noinline)) Verdict parse_slowly(Parser *parser, const uint8_t *line,
                                                      Cell *cell, Anatomy *anatomy)
{
    return parse_line(parser, line, cell, anatomy);
}

/* Turns the mantissas that `convert` left into floats. */
AVX2 INLINE void scale(Parser *parser, Lines lines, int pieces, Cell *cells)
{
    for (int n = 0; n < lines.count; n++) {
        const uint8_t *line = lines.text + lines.starts[n];
        const Shape *shape = lines.shapes[n];
        if (as_bits(shape->divisor)) {
            cells[n].value = as_bits((double)cells[n].value / shape->divisor);
            continue;
        }
        __m256i digits = _mm256_setzero_si256();
        for (int i = 0; i < pieces; i++)
            digits |= _mm256_shuffle_epi8(LOAD_TWICE(line, i), LOAD_TWICE(shape->overflow, i));
        digits = sum_fours(digits & _mm256_set1_epi8(15), _mm256_set1_epi32(1 << 16 | 100));
        uint64_t both = _mm_cvtsi128_si64(_mm256_castsi256_si128(sum_eights(digits, digits)));
        uint64_t top = (uint32_t)both;
        int64_t power = shape->exponent_sign * (int64_t)(both >> 32) - shape->decimals;
        double value;
        if (likely(top < 1000 && round_decimal(top * 10000000000000000 + cells[n].value, power, &value)))
            cells[n].value = as_bits(value) | shape->sign;
        else
            parse_slowly(parser, line, &cells[n], &(Anatomy){0});
    }
}

/* Parses a block, up to a bad line. `longest` tracks the longest line whose shape is learned. */
AVX2 INLINE Verdict parse_lines(Parser *parser, Lines lines, Cursor *at, uint32_t *longest,
                                int pieces, bool real)
{
    const Shapes *known = parser->shapes;
    bool valued = memchr(parser->dialect.roles, 'v', parser->dialect.fields);
    for (int i = 0; i < lines.count; i++) {
        uint32_t length = lines.starts[i + 1] - lines.starts[i];
        uint32_t slot = home_slot(lines.text + lines.starts[i], length, pieces, real);
        lines.shapes[i] = known->shapes + (length <= 16u * pieces ? known->slots[slot] : 0);
    }
    while (lines.count) {
        int done = convert(lines, &parser->dialect, pieces, at->cell);
        if (!valued) /* with no value field, every listed cell is 1 */
            for (int i = 0; i < done; i++)
                at->cell[i].value = 1;
        if (real)
            scale(parser, (Lines){lines.text, lines.starts, lines.shapes, done}, pieces, at->cell);
        at->cell += done;

        for (int stop = done + 4 < lines.count ? done + 4 : lines.count; done < stop; done++) {
            uint32_t length = lines.starts[done + 1] - lines.starts[done];
            Anatomy anatomy;
            at->text = lines.text + lines.starts[done];
            Verdict verdict = parse_slowly(parser, at->text, at->cell, &anatomy);
            if (verdict > NO_CELL)
                return verdict;
            if (verdict == CELL && anatomy.regular && length <= 16 * MAX_PIECES) {
                learn(parser, at->text, length, &anatomy);
                *longest = length > *longest ? length : *longest;
            }
            at->cell += verdict == CELL;
        }
        lines = (Lines){lines.text, lines.starts + done, lines.shapes + done, lines.count - done};
    }
    at->text = lines.text + lines.starts[0];
    return CELL;
}

AVX2 static Verdict parse_by_shape(Parser *parser, Cursor *at)
{
    uint32_t starts[1 + STRETCH + 8], longest = 0;
    const Shape *shapes[STRETCH];
    starts[0] = 0;
    while (at->text < at->text_end && at->cell < at->cells_end) {
        int64_t left = at->text_end - at->text, room = at->cells_end - at->cell;
        int count = find_line_ends(at->text, left < STRETCH ? left : STRETCH, starts + 1);
        if (count == 0)
            starts[++count] = (const uint8_t *)memchr(at->text, '\n', left) + 1 - at->text;
        count = count < room ? count : room;
        Lines lines = {at->text, starts, shapes, count < 4 ? count : count / 4 * 4};

        /* Constant arguments make the compiler specialise the loops for each case. */
#define PARSE(pieces) (parser->dialect.real ? parse_lines(parser, lines, at, &longest, pieces, true) \
                                            : parse_lines(parser, lines, at, &longest, pieces, false))
        Verdict verdict = longest <= 16 ? PARSE(1) : longest <= 32 ? PARSE(2)
                        : longest <= 48 ? PARSE(3) : PARSE(4);
#undef PARSE
        if (verdict > NO_CELL)
            return verdict;
    }
    return CELL;
}

#else
#define new_shapes() NULL
#define parse_by_shape parse_portably
#endif
