/* Delimited records to columns, in one pass. It reads only what is plain, and gives up on the rest.
 * `Dialect.records` and `Columns.read` define what a record means, and say what is wrong. */
#pragma once
#include "number.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { NO_POINT = 0xff }; /* no text has it */

typedef struct {
    uint8_t *start, *stop;
} Field;

typedef struct {
    const uint8_t *list; /* each word is followed by a newline */
    int64_t size;
    bool starts[256];    /* whether some word starts with this byte */
} Words;

typedef struct {
    uint8_t role;        /* '-' is not read, 'i' is int64, 'f' is float64 and 't' is text */
    bool optional;       /* of text: an empty field is missing, unless it is in quotes */
    bool rounds;         /* of floats: an integer may lose its last digits */
    Words missing;
    int64_t *values;     /* one for each record; for text, its start and its stop */
    uint8_t *mask;
} Column;

typedef struct {
    uint8_t separator;   /* a space stands for any run of spaces and tabs */
    uint8_t point;
    bool quoted;
    bool sparse;         /* a line of only separators is a record */
    bool guessed;        /* the types are, so 007 may turn out to be text */
    bool pointed;        /* an integer may be spelled 17.0 */
    bool comments[256];  /* whether a line that starts with this byte may be a comment */
    int64_t width;
    Column *columns;
} Table;

INLINE bool is_blank_byte(uint8_t c) { return c == ' ' || c == '\t'; }
INLINE bool ends_line(uint8_t c) { return c == '\n' || c == '\r'; }
INLINE uint8_t *past_line_end(uint8_t *p) { return p + 1 + (p[0] == '\r' && p[1] == '\n'); }

INLINE uint8_t *past_blanks(uint8_t *p)
{
    while (is_blank_byte(*p))
        p++;
    return p;
}

/* The first line end, or either separator. Most fields take one step, whatever their length. */
INLINE uint8_t *find_field_end(uint8_t *p, uint8_t a, uint8_t b)
{
#ifdef __SSE2__
    for (;; p += 16) {
        __m128i x = _mm_loadu_si128((const __m128i *)p);
        int found = _mm_movemask_epi8(
            _mm_cmpeq_epi8(x, _mm_set1_epi8('\n')) | _mm_cmpeq_epi8(x, _mm_set1_epi8('\r')) |
            _mm_cmpeq_epi8(x, _mm_set1_epi8(a)) | _mm_cmpeq_epi8(x, _mm_set1_epi8(b)));
        if (likely(found))
            return p + __builtin_ctz(found);
    }
#else
    while (!ends_line(*p) && *p != a && *p != b)
        p++;
    return p;
#endif
}

/* Reads the quoted field at p, and undoubles its quotes in place. Returns its end, or NULL. */
static uint8_t *unquote(uint8_t *p, const uint8_t *end, Field *field)
{
    *field = (Field){p + 1, p + 1};
    for (uint8_t *quote; p++ < end && (quote = memchr(p, '"', end - p)); p = quote + 1) {
        if (field->stop != p)
            memmove(field->stop, p, quote - p);
        field->stop += quote - p;
        if (quote[1] != '"')
            return quote + 1;
        *field->stop++ = '"';
    }
    return NULL;
}

INLINE bool is_among(const Words *words, Field field)
{
    int64_t size = field.stop - field.start;
    if (likely(!words->starts[size ? *field.start : '\n']))
        return false;
    for (const uint8_t *word = words->list, *end = word + words->size, *stop; word < end;
         word = stop + 1) {
        stop = memchr(word, '\n', end - word);
        if (stop - word == size && !memcmp(word, field.start, size))
            return true;
    }
    return false;
}

/* Reads a sign and up to eight bytes of digits and a point, with no branch on how many there are.
 * Returns false for any other field. */
INLINE bool read_short_number(const Table *table, const Column *column, Field field, int64_t *out)
{
    bool negative = *field.start == '-';
    const uint8_t *p = field.start + negative;
    int64_t size = field.stop - p;
    if (size < 1 || size > 8 || (table->guessed && *p == '0' && is_digit(p[1])))
        return false;
    uint64_t digits = load_digits(p) << 8 * (8 - size); /* so zeros come before them */
    uint64_t mark = non_digits(digits) >> 7, has_point = mark != 0;
    uint64_t at_point = mark * 0xff, before = mark - has_point;
    if (mark & (mark - 1) || (digits & at_point) != mark * (table->point ^ '0') ||
        has_point & (column->role == 'i' || size == 1))
        return false;
    int64_t whole = join_digits((digits & before) << 8 | (digits & ~(before | at_point)));
    int decimals = 7 - __builtin_ctzll(mark | 1ull << 56) / 8;
    if (column->role == 'i')
        *out = (whole ^ -(int64_t)negative) + negative;
    else /* both are exact, so the quotient is rounded once */
        *out = as_bits(whole / exact_powers[decimals]) | (uint64_t)negative << 63;
    return true;
}

INLINE bool read_number(const Table *table, const Column *column, Field field, int64_t *out)
{
    Number n;
    double value;
    const uint8_t *end = scan_number(field.start, column->role == 'f' ? table->point : NO_POINT, &n);
    if (unlikely(!end)) {
        bool special = column->role == 'f' && scan_special(field.start, &value) == field.stop;
        *out = special ? as_bits(value) : 0;
        return special;
    }
    if (table->guessed && n.whole.count > 1 && *n.whole.at == '0')
        return false;
    if (column->role == 'i') {
        if (unlikely(*end == '.') && table->pointed)
            while (*++end == '0') {}
        return end == field.stop && n.integer && to_int64(&n, out);
    }
    *out = as_bits(value = to_double(&n));
    return end == field.stop && fabs(value) < (n.integer && !column->rounds ? 0x1p53 : INFINITY);
}

INLINE bool read_field(const Table *table, const Column *column, Field field, bool was_quoted,
                       const uint8_t *text, int64_t row)
{
    if (column->role == 't') {
        column->values[2 * row] = field.start - text;
        column->values[2 * row + 1] = field.stop - text;
        bool empty = field.start == field.stop && !(was_quoted && table->width > 1);
        column->mask[row] = (empty && column->optional) || is_among(&column->missing, field);
        return true;
    }
    while (field.start < field.stop && unlikely(is_blank_byte(*field.start)))
        field.start++;
    while (field.start < field.stop && unlikely(is_blank_byte(field.stop[-1])))
        field.stop--;
    column->values[row] = 0;
    return (column->mask[row] = is_among(&column->missing, field)) ||
           read_short_number(table, column, field, &column->values[row]) ||
           read_number(table, column, field, &column->values[row]);
}

/* Returns the start of the next line, or NULL. */
INLINE uint8_t *read_record(const Table *table, uint8_t *p, const uint8_t *text, const uint8_t *end,
                            int64_t row)
{
    bool blanks = table->separator == ' ';
    for (int64_t i = 0; i < table->width; i++) {
        if (i && !blanks && *p++ != table->separator)
            return NULL;
        if (blanks && (ends_line(*(p = past_blanks(p))) || *p == '"'))
            return NULL;
        Field field = {p, NULL};
        bool in_quotes = *p == '"' && table->quoted;
        if (!in_quotes)
            field.stop = p = find_field_end(p, table->separator, blanks ? '\t' : '\n');
        else if (!(p = unquote(p, end, &field)))
            return NULL;
        const Column *column = &table->columns[i];
        if (column->role != '-' && !read_field(table, column, field, in_quotes, text, row))
            return NULL;
    }
    p = blanks ? past_blanks(p) : p;
    return ends_line(*p) ? past_line_end(p) : NULL;
}

/* A line of only these bytes may be no record. */
INLINE bool is_filler(uint8_t c, uint8_t separator)
{
    return (c <= ' ' && !ends_line(c)) || c == '"' || c == separator;
}

/* Returns the number of records, or -1. At least 16 newlines must follow the text. */
static int64_t read_records(const Table *settings, uint8_t *text, int64_t size, int64_t most)
{
    const Table table = *settings; /* a copy, which no store to a column can alias */
    int64_t rows = 0;
    for (uint8_t *p = text, *end = text + size; p < end;) {
        uint8_t *first = p;
        bool plain = true;
        for (; is_filler(*first, table.separator); first++)
            plain &= is_blank_byte(*first) || *first == table.separator;
        bool kept = table.sparse && table.separator != ' ' && (first > p || table.width == 1);
        if (unlikely(ends_line(*first)) && !kept) {
            if (!plain)
                return -1;
            p = past_line_end(first);
        } else if (table.comments[*past_blanks(p)] || rows == most ||
                   !(p = read_record(&table, p, text, end, rows++)))
            return -1;
    }
    return rows;
}
