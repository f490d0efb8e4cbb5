/* The grammar of dense text: a row on each line, in the fields of cell_line.h.
 *
 * Of the dialect, `fields` counts the labels before a row's values, and `cols` the values.
 */
#pragma once
#include "cell_line.h"

typedef enum { ROW, NO_ROW, ONLY_SEPARATORS } LineKind;

/* Whether a # begins what a spreadsheet writes for a value, such as #N/A or #DIV/0!. */
static bool is_sheet_fault(const uint8_t *p)
{
    size_t length = 1 + strspn((const char *)p + 1, "ABCDEFGHIJKLMNOPQRSTUVWXYZ/0");
    return !memcmp(p, "#N/A", 4) || (length > 3 && (p[length] == '!' || p[length] == '?'));
}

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

INLINE Verdict parse_row(Parser *parser, const uint8_t *p, uint32_t row, Cell *cells)
{
    const Dialect *d = &parser->dialect;
    const uint8_t separator = d->separators[0];
    bool last = false, integers = true, regular;
    for (int64_t col = -d->fields, cols = d->cols; col < cols; col++) {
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
            Cell *cell = &cells[col];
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
    if (!is_spent(p, d))
        return LONG_LINE;
    parser->saw_float |= !integers;
    return CELL;
}

/* Parses lines while their cells fit, up to a bad one. `row` is the number of the next. */
static Verdict parse_rows(Parser *parser, Cursor *at, uint32_t *row)
{
    const Dialect *d = &parser->dialect;
    while (at->text < at->text_end && at->cells_end - at->cell >= d->cols) {
        const uint8_t *end = memchr(at->text, '\n', at->text_end - at->text);
        if (classify_line(at->text, end, d) == ROW) {
            Verdict verdict = *row < d->rows ? parse_row(parser, at->text, *row, at->cell)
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
