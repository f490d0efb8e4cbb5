/* The grammar of dense text: a row on each line, in the fields of cell_line.h.
 *
 * Of the dialect, `fields` counts the labels before a row's values, and `cols` the values.
 */
#pragma once
#include "base/blocks.h"
#include "cells/cell_line.h"

typedef enum { ROW, NO_ROW, ONLY_SEPARATORS } LineKind;

INLINE LineKind classify_line(const uint8_t *line, const uint8_t *end, const Dialect *d)
{
    const uint8_t *p = skip_blanks(line, ' '), separator = d->separators[0];
    if (*p == '#' || *p == '%') { /* a comment, or else a label such as "% change" */
        bool label = d->fields && separator != ' ' && memchr(p, separator, end - p);
        return label || (*p == '#' && is_sheet_fault(p)) ? ROW : NO_ROW;
    }
    if (!is_spent(p, d))
        return ROW;
    return separator != ' ' && memchr(line, separator, end - line) ? ONLY_SEPARATORS : NO_ROW;
}

/* The fast path: parses fields from `col` on while each has at most 8 characters after its sign.
 * Their ends are found first, so that no field waits for the one before it, and no branch depends
 * on a length or a sign. `cells` starts at `col`. Returns the next column. */
INLINE int64_t take_short_values(const uint8_t **cursor, const Dialect *d, bool real, uint32_t row,
                                 int64_t col, int64_t stop, Cell *cells, bool *integers)
{
    const uint8_t *p = *cursor, *block = p, separator = d->separators[0], point = d->point ^ '0';
    uint64_t ends = 0, points = 0;
    for (; col < stop; col++, ends &= ends - 1) {
        if (!ends && !(block = p, ends = BLOCK_BITS(p, x == separator)))
            break;
        const uint8_t *end = block + __builtin_ctzll(ends);
        uint64_t negative = *p == '-', length = end - p - negative;
        if (length - 1 >= 8)
            break;
        uint64_t x = load_digits(p + negative) << (64 - 8 * length), other = non_digits(x);
        int decimals = 0;
        if (other) {
            int at = __builtin_ctzll(other) - 7;
            if (!real || other & (other - 1) || (uint8_t)(x >> at) != point || length == 1)
                break;
            x = (x & ((1ull << at) - 1)) << 8 | (x & (~0xffull << at));
            decimals = 7 - at / 8, points = 1;
        }
        int64_t value = join_digits(x);
        value = real ? as_bits(value / exact_powers[decimals]) | negative << 63
                     : (value ^ -negative) + negative;
        *cells++ = (Cell){row, col, value};
        p = end + 1;
    }
    *cursor = p, *integers &= !points;
    return col;
}

/* Parses a row's values from `start` to `stop` into `cells`. Any labels come before value 0. */
INLINE Verdict parse_row(Parser *parser, const uint8_t **cursor, uint32_t row, int64_t start,
                         int64_t stop, Cell *cells)
{
    const Dialect *d = &parser->dialect;
    const uint8_t *p = *cursor, separator = d->separators[0];
    bool last = false, integers = true, regular;
    for (int64_t col = start ? start : -d->fields, retry = 0; col < stop; col++) {
        if (col >= retry) {
            int64_t first = col;
            Cell *next = &cells[col - start];
            col = d->real ? take_short_values(&p, d, true, row, col, stop, next, &integers)
                          : take_short_values(&p, d, false, row, col, stop, next, &integers);
            if (col == stop)
                break;
            retry = col > first ? 0 : col + 16; /* long values come in runs */
        }
        bool quoted = false;
        if (unlikely(*p <= '"')) {
            p = skip_blanks(p, separator);
            if (last || (*p == '\n' && separator == ' '))
                return SHORT_LINE;
            p += quoted = *p == '"';
        }
        if (unlikely(col < 0)) {
            p = skip_text(p, separator, quoted);
        } else {
            Number number;
            Cell *cell = &cells[col - start];
            cell->row = row, cell->col = col;
            Verdict verdict = read_value(&p, d, separator, quoted, &cell->value, &number, &regular);
            if (unlikely(verdict != CELL))
                return verdict;
            integers &= number.integer;
        }
        if (likely(*p == separator && !quoted))
            p++;
        else if (!end_field(&p, separator, quoted, &last))
            return BAD_VALUE;
    }
    if (stop < d->cols ? last : !is_spent(p, d))
        return stop < d->cols ? SHORT_LINE : LONG_LINE;
    parser->saw_float |= !integers;
    *cursor = p;
    return CELL;
}

/* Parses lines while their cells fit, up to a bad one. `row` is the next row's index. */
static Verdict parse_rows(Parser *parser, Cursor *at, uint32_t *row)
{
    const Dialect *d = &parser->dialect;
    while (at->text < at->text_end && at->cells_end - at->cell >= d->cols) {
        const uint8_t *end = memchr(at->text, '\n', at->text_end - at->text);
        if (classify_line(at->text, end, d) == ROW) {
            const uint8_t *p = at->text;
            Verdict verdict = *row < d->rows ? parse_row(parser, &p, *row, 0, d->cols, at->cell)
                                             : HUGE_INDEX;
            if (verdict != CELL)
                return verdict;
            at->cell += d->cols;
            ++*row;
        }
        at->text = end + 1;
    }
    return CELL;
}

/* Adds each line to the count of its kind. */
static void count_rows(const Dialect *d, const Cursor *at, int64_t counts[3])
{
    for (const uint8_t *p = at->text, *end; p < at->text_end; p = end + 1) {
        end = memchr(p, '\n', at->text_end - p);
        counts[classify_line(p, end, d)]++;
    }
}
