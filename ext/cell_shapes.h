/* The vector parser.
 *
 * A line's *shape* is the line with every digit replaced by 0, and a file of any size has few
 * of them. The portable parser reads the first line of each shape and says where its digits
 * were. Each later line is compared with that shape, and its fields are converted together by
 * one byte shuffle and three multiply-adds. The loop so knows nothing of separators, quotes,
 * signs or line ends, and cannot accept a line that the grammar would refuse.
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
    uint8_t fields[MAX_PIECES][32];   /* shuffles to 8 digits each: row, col, mantissa (two) */
    uint8_t overflow[MAX_PIECES][16]; /* and to the mantissa's top 8, and the exponent */
    int64_t sign;                     /* 1 or -1 */
    int64_t offset;                   /* the value of a line that has none */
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

static void learn_shape(Parser *parser, uint32_t slot, const uint8_t *line, int length,
                        const Anatomy *anatomy)
{
    Shapes *known = parser->shapes;
    const Number *value = &anatomy->value;
    int64_t digits = value->whole.count + value->fraction.count;
    if (!anatomy->regular || anatomy->row.count > 8 || anatomy->col.count > 8
        || digits > (parser->dialect.real ? 24 : 16) || value->exponent.count > 8)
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
    shape->sign = value->negative ? -1 : 1;
    shape->offset = digits == 0;
    shape->decimals = value->fraction.count;
    shape->exponent_sign = value->negative_exponent ? -1 : 1;
    bool exact = digits <= 15 && value->exponent.count == 0;
    shape->divisor = exact ? shape->sign * exact_powers[shape->decimals] : 0;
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
        /* Six at a time, there or not: a branch for each line would be mispredicted. */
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

/* Each run of 8 digits becomes a uint32; each 128-bit lane holds its two at the bottom. */
AVX2 INLINE __m256i sum_digits(__m256i digits)
{
    __m256i pairs = _mm256_maddubs_epi16(digits, _mm256_set1_epi16(1 << 8 | 10));
    __m256i fours = _mm256_madd_epi16(pairs, _mm256_set1_epi32(1 << 16 | 100));
    return _mm256_madd_epi16(_mm256_packus_epi32(fours, fours), _mm256_set1_epi32(1 << 16 | 10000));
}

#define LOAD_PIECE(p, i) _mm_loadu_si128((const __m128i *)(p) + (i))
#define LOAD_TWICE(p, i) _mm256_broadcastsi128_si256(LOAD_PIECE(p, i))

/* Finds the line's shape and leaves its digits' values, or finds the free slot for it. */
AVX2 INLINE const Shape *match_shape(const Shapes *known, const uint8_t *line, uint32_t length,
                                     int pieces, __m256i *digits, uint32_t *slot)
{
    uint64_t marks = 0;
    for (int i = 0; i < pieces; i++) {
        __m128i below_zero = _mm_cmpgt_epi8(_mm_set1_epi8('0'), LOAD_PIECE(line, i));
        marks |= (uint64_t)(uint32_t)_mm_movemask_epi8(below_zero) << 16 * i;
    }
    *slot = _bzhi_u64(marks, length) * 0x9e3779b97f4a7c15 >> (64 - SLOT_BITS);
    for (;; *slot = (*slot + 1) % (1 << SLOT_BITS)) {
        const Shape *shape = &known->shapes[known->slots[*slot]];
        __m128i excess = _mm_setzero_si128();
        for (int i = 0; i < pieces; i++) {
            digits[i] = _mm256_sub_epi8(LOAD_TWICE(line, i), LOAD_TWICE(shape->text, i));
            excess |= _mm_subs_epu8(_mm256_castsi256_si128(digits[i]), LOAD_PIECE(shape->slack, i));
        }
        if (likely(_mm_testz_si128(excess, excess)))
            return shape;
        if (shape == known->shapes)
            return NULL;
    }
}

/* Converts a matched line. False if it needs the portable parser after all. */
AVX2 INLINE bool convert(const Shape *shape, const __m256i *digits, int pieces, bool real,
                         uint64_t bases, uint64_t last, Cell *cell)
{
    __m256i fields = _mm256_setzero_si256();
    for (int i = 0; i < pieces; i++)
        fields |= _mm256_shuffle_epi8(digits[i], *(const __m256i *)shape->fields[i]);
    fields = sum_digits(fields);
    uint64_t place = _mm_cvtsi128_si64(_mm256_castsi256_si128(fields)) - bases;
    uint64_t halves = _mm_cvtsi128_si64(_mm256_extracti128_si256(fields, 1));
    uint64_t mantissa = (uint64_t)(uint32_t)halves * 100000000 + (halves >> 32) + shape->offset;
    store64(cell, place);
    if (unlikely((place | (last - place)) & 0x8000000080000000)) /* either index out of range */
        return false;

    if (!real) {
        cell->value = mantissa * shape->sign;
    } else if (as_bits(shape->divisor)) {
        cell->value = as_bits((double)(int64_t)mantissa / shape->divisor);
    } else {
        __m256i overflow = _mm256_setzero_si256();
        for (int i = 0; i < pieces; i++)
            overflow |= _mm256_shuffle_epi8(digits[i], LOAD_TWICE(shape->overflow, i));
        uint64_t both = _mm_cvtsi128_si64(_mm256_castsi256_si128(sum_digits(overflow)));
        uint64_t top = (uint32_t)both;
        int64_t power = shape->exponent_sign * (int64_t)(both >> 32) - shape->decimals;
        double value;
        if (top >= 1000 || !round_decimal(top * 10000000000000000 + mantissa, power, &value))
            return false;
        cell->value = as_bits(value) | (shape->sign & INT64_MIN);
    }
    return true;
}

static __attribute__((noinline)) Verdict parse_unknown(Parser *parser, const uint8_t *line,
                                                       uint32_t length, int64_t slot, Cell *cell)
{
    Anatomy anatomy;
    Verdict verdict = parse_line(parser, line, cell, &anatomy);
    if (verdict == CELL && slot >= 0)
        learn_shape(parser, slot, line, length, &anatomy);
    return verdict;
}

/* Parses the lines that `ends` lists, up to one that is bad or needs more pieces. */
AVX2 INLINE Verdict parse_lines(Parser *parser, Cursor *at, const uint32_t *ends, int count,
                                int pieces, bool real)
{
    const Shapes *known = parser->shapes;
    const uint64_t bases = parser->dialect.base * 0x100000001;
    const uint64_t last = (uint64_t)(parser->dialect.cols - 1) << 32 | (parser->dialect.rows - 1);
    const uint8_t *text = at->text;
    Cell *cell = at->cell;
    Verdict verdict = CELL;
    uint32_t start = 0;
    for (const uint32_t *end = ends; end < ends + count; start = *end++) {
        uint32_t length = *end - start, slot;
        int64_t free_slot = -1;
        if (likely(length <= 16u * pieces)) {
            __m256i digits[MAX_PIECES];
            const Shape *shape = match_shape(known, text + start, length, pieces, digits, &slot);
            if (likely(shape && convert(shape, digits, pieces, real, bases, last, cell))) {
                cell++;
                continue;
            }
            free_slot = shape ? -1 : (int64_t)slot;
        } else if (length <= 16 * MAX_PIECES) {
            break;
        }
        if ((verdict = parse_unknown(parser, text + start, length, free_slot, cell)) > NO_CELL)
            break;
        cell += verdict == CELL;
    }
    at->text = text + start;
    at->cell = cell;
    return verdict;
}

AVX2 static Verdict parse_by_shape(Parser *parser, Cursor *at)
{
    uint32_t ends[STRETCH + 8];
    int pieces = 1;
    while (at->text < at->text_end && at->cell < at->cells_end) {
        const uint8_t *text = at->text;
        int64_t left = at->text_end - text, room = at->cells_end - at->cell;
        int count = find_line_ends(text, left < STRETCH ? left : STRETCH, ends);
        if (count == 0)
            ends[count++] = (const uint8_t *)memchr(text, '\n', left) + 1 - text;
        if (count > room)
            count = room;

        /* Constant arguments give each case a loop of its own. */
#define PARSE(pieces) (parser->dialect.real ? parse_lines(parser, at, ends, count, pieces, true) \
                                            : parse_lines(parser, at, ends, count, pieces, false))
        Verdict verdict = pieces == 1 ? PARSE(1) : pieces == 2 ? PARSE(2) : PARSE(MAX_PIECES);
#undef PARSE
        if (verdict > NO_CELL)
            return verdict;
        if (at->text < text + ends[count - 1])
            pieces *= 2;
    }
    return CELL;
}

#else
#define new_shapes() NULL
#define parse_by_shape parse_portably
#endif
