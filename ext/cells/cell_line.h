/* The grammar of one `row,col,value` line. */
#pragma once
#include "cells/band.h"
#include "numbers/number.h"

enum { MAX_FIELDS = 32 };

typedef struct {
    int fields;
    uint8_t roles[MAX_FIELDS];      /* r, c, v, t for a tag, or - to pass over */
    uint8_t separators[MAX_FIELDS]; /* what follows each field; a space means any run of blanks */
    uint8_t point;
    uint32_t base, rows, cols;      /* the first index, and how many rows and columns there are */
    bool real;                      /* values are float64, not int64 */
    const char *tag, *other_tag;    /* lines with the other tag, or any if it is *, are passed over */
} Dialect;

typedef enum {
    CELL, NO_CELL,
    NOT_INTEGER, HUGE_INTEGER,      /* fine as a float64 */
    SHORT_LINE, LONG_LINE, BAD_INDEX, LOW_INDEX, HUGE_INDEX, BAD_VALUE, BAD_TAG,
} Verdict;

/* Where a line's digits are. If `regular`, other digits in those places parse the same way. */
typedef struct {
    Digits row, col;
    Number value;
    bool regular;
} Anatomy;

typedef struct {
    Dialect dialect;
    bool saw_float;
    struct Shapes *shapes; /* the line shapes that have been learned */
} Parser;

INLINE const uint8_t *skip_blanks(const uint8_t *p, uint8_t separator)
{
    while (*p == ' ' || *p == '\r' || (*p == '\t' && separator != '\t'))
        p++;
    return p;
}

INLINE bool ends_field(uint8_t c, uint8_t separator)
{
    return c == separator || c == '\n' || c == '\r' || (c == '\t' && separator == ' ');
}

/* Whether nothing but blanks and separators is left of the line. */
INLINE bool is_spent(const uint8_t *p, const Dialect *d)
{
    while (*p == ' ' || *p == '\t' || *p == '\r' || *p == d->separators[0])
        p++;
    return *p == '\n';
}

INLINE Verdict read_index(const uint8_t **cursor, const Dialect *d, uint32_t count,
                          uint32_t *index, Digits *digits, bool *regular)
{
    Number n;
    if (!(*cursor = scan_number(*cursor, d->point == d->separators[0] ? '.' : d->point, &n)))
        return BAD_INDEX;
    *digits = n.whole;
    if (unlikely(!n.integer || n.negative || !n.fits)) { /* as numpy.savetxt writes them */
        double value = to_double(&n);
        if (value < 0 || value != floor(value))
            return BAD_INDEX;
        n.mantissa = value > 1e18 ? 1e18 : value;
        *regular = false;
    }
    *index = n.mantissa - d->base;
    return n.mantissa < d->base ? LOW_INDEX : n.mantissa - d->base >= count ? HUGE_INDEX : CELL;
}

INLINE Verdict read_value(const uint8_t **cursor, const Dialect *d, uint8_t separator,
                          bool quoted, int64_t *value, Number *n, bool *regular)
{
    const uint8_t *p = *cursor;
    double real = NAN;
    uint8_t point = d->point != separator || quoted ? d->point : '.';
    if (likely(*cursor = scan_number(p, point, n))) {
        if (n->integer && !d->real)
            return to_int64(n, value) ? CELL : HUGE_INTEGER;
        real = to_double(n);
    } else {
        if (!(*cursor = scan_special(p, &real)))
            *cursor = p + (!memcmp(p, "NA", 2) ? 2 : !memcmp(p, "#N/A", 4) ? 4 : 0);
        if (*cursor == p && *p != '"' && !ends_field(*p, separator))
            return BAD_VALUE;
        n->integer = false;
        *regular = false;
    }
    *value = as_bits(real);
    return d->real ? CELL : NOT_INTEGER;
}

/* The end of a field that is not a number: its closing quote, if it is quoted. */
INLINE const uint8_t *skip_text(const uint8_t *p, uint8_t separator, bool quoted)
{
    while (quoted ? *p != '\n' && (*p != '"' || p[1] == '"') : !ends_field(*p, separator))
        p += 1 + (quoted && *p == '"');
    return p;
}

/* Moves past a field's closing quote and its separator, or to the end of the line. */
INLINE bool end_field(const uint8_t **cursor, uint8_t separator, bool quoted, bool *last)
{
    const uint8_t *end = *cursor;
    if (quoted && *end++ != '"')
        return false;
    const uint8_t *p = skip_blanks(end, separator);
    *last = *p == '\n';
    *cursor = p + (!*last && separator != ' ');
    return *last || (separator == ' ' ? p > end : *p == separator);
}

/* Reads the tag before any other field, because a line with another tag must not be checked. */
static Verdict read_tag(const uint8_t *p, const Dialect *d, bool *regular)
{
    const uint8_t *role = memchr(d->roles, 't', d->fields), *start = p, *stop = p;
    if (!role)
        return CELL;
    bool last = false;
    for (int field = 0; field <= role - d->roles; field++) {
        if (last)
            return SHORT_LINE;
        p = skip_blanks(p, d->separators[field]);
        bool quoted = *p == '"';
        p = stop = skip_text(start = p + quoted, d->separators[field], quoted);
        if (!end_field(&p, d->separators[field], quoted, &last))
            return BAD_TAG;
    }
    while (stop > start && (stop[-1] == ' ' || stop[-1] == '\t'))
        stop--;
    for (p = start; p < stop; p++)
        *regular &= !is_digit(*p);
    size_t size = stop - start;
    if (size == strlen(d->tag) && !memcmp(start, d->tag, size))
        return CELL;
    bool other = size == strlen(d->other_tag) && !memcmp(start, d->other_tag, size);
    return size && (other || !strcmp(d->other_tag, "*")) ? NO_CELL : BAD_TAG;
}

/* Whether a # begins what a spreadsheet writes for a value, such as #N/A or #DIV/0!. */
static bool is_sheet_fault(const uint8_t *p)
{
    size_t length = 1 + strspn((const char *)p + 1, "ABCDEFGHIJKLMNOPQRSTUVWXYZ/0");
    return !memcmp(p, "#N/A", 4) || (length > 3 && (p[length] == '!' || p[length] == '?'));
}

/* Parses the line at p, which ends in a newline. */
INLINE Verdict parse_line(Parser *parser, const uint8_t *p, Cell *cell, Anatomy *anatomy)
{
    const Dialect *d = &parser->dialect;
    if (unlikely(!is_digit(*p))) {
        const uint8_t *first = skip_blanks(p, ' ');
        if (*first == '#' ? !is_sheet_fault(first) : *first == '%' || is_spent(p, d))
            return NO_CELL;
    }
    Verdict outcome = CELL;
    bool valued = false;
    anatomy->regular = true;
    if (unlikely(*d->tag) && (outcome = read_tag(p, d, &anatomy->regular)) != CELL)
        return outcome;
    for (int field = 0; field < d->fields; field++) {
        uint8_t separator = d->separators[field], role = d->roles[field];
        p = skip_blanks(p, separator);
        if (*p == '\n' && (separator == ' ' || (role != 'v' && role != '-')))
            return SHORT_LINE;
        bool quoted = *p == '"';
        p += quoted;
        Verdict verdict = CELL;
        if (role == 'r') {
            verdict = read_index(&p, d, d->rows, &cell->row, &anatomy->row, &anatomy->regular);
        } else if (role == 'c') {
            verdict = read_index(&p, d, d->cols, &cell->col, &anatomy->col, &anatomy->regular);
        } else if (role == 'v') {
            verdict = read_value(&p, d, separator, quoted, &cell->value, &anatomy->value,
                                 &anatomy->regular);
            valued = true;
        } else {
            p = skip_text(p, separator, quoted);
        }
        if (verdict >= SHORT_LINE)
            return verdict;
        if (verdict != CELL)
            outcome = verdict; /* returned only if the rest of the line is valid */

        bool last;
        if (!end_field(&p, separator, quoted, &last))
            return role == 'v' ? BAD_VALUE : role == 'r' || role == 'c' ? BAD_INDEX : BAD_TAG;
        if (last && field + 1 < d->fields)
            return SHORT_LINE;
    }
    if (!valued) { /* a pattern: every listed cell is 1 */
        cell->value = d->real ? (int64_t)as_bits(1.0) : 1;
        anatomy->value = (Number){.integer = true};
    }
    if (!is_spent(p, d))
        return LONG_LINE;
    parser->saw_float |= !anatomy->value.integer;
    return outcome;
}

/* A parser's position in its text and in its output. After an error, it is at the bad line. */
typedef struct {
    const uint8_t *text, *text_end;
    Cell *cells, *cell, *cells_end;
    Band *band; /* it is offered the cells first, until it refuses one */
} Cursor;

enum { MOST_LINES = 4096 };

/* Some lines of a text: line i is text[starts[i]:starts[i + 1]]. */
typedef struct {
    const uint8_t *text;
    const uint32_t *starts;
    int count;
} Lines;

INLINE const uint8_t *line_at(Lines lines, int i) { return lines.text + lines.starts[i]; }
INLINE uint32_t length_at(Lines lines, int i) { return lines.starts[i + 1] - lines.starts[i]; }
INLINE Lines first_lines(Lines lines, int n) { return (Lines){lines.text, lines.starts, n}; }
INLINE Lines lines_after(Lines lines, int n) { return (Lines){lines.text, lines.starts + n, lines.count - n}; }

/* A copy of the grammar for the loops that seldom need it. */
static __attribute__((noinline)) Verdict parse_slowly(Parser *parser, const uint8_t *line,
                                                      Cell *cell, Anatomy *anatomy)
{
    return parse_line(parser, line, cell, anatomy);
}
