/* The grammar of delimited records, a field at a time. It gives up on what is not plain.
 * `Dialect.records` and `CsvFile.read` define what a record means, and say what is wrong. */
#pragma once
#include "base/blocks.h"
#include "tables/moment.h"

enum { NO_POINT = 0xff }; /* no text has it */

typedef struct {
    const uint8_t *list; /* each word is followed by a newline */
    int64_t size;
    bool starts[256];    /* whether some word starts with this byte */
} Words;

/* One of the places in a record. */
typedef struct {
    Column *column;      /* NULL if it is not read */
    bool optional;       /* of text: an empty field is missing, unless it is in quotes */
    Words missing;
} Place;

typedef struct {
    uint8_t separator;   /* a space stands for any run of spaces and tabs */
    uint8_t point;
    bool quoted;
    bool sparse;         /* a line of only separators is a record */
    bool guessed;        /* the types are, so 007 may turn out to be text */
    bool pointed;        /* an integer may be spelled 17.0 */
    bool comments[256];  /* whether a line that starts with this byte may be a comment */
    int64_t width;
    Place *places;
} Table;

INLINE bool is_blank_byte(uint8_t c) { return c == ' ' || c == '\t'; }
INLINE bool ends_line(uint8_t c) { return c == '\n' || c == '\r'; }
INLINE const uint8_t *past_line_end(const uint8_t *p) { return p + 1 + (*p == '\r' && p[1] == '\n'); }

INLINE const uint8_t *past_blanks(const uint8_t *p)
{
    while (is_blank_byte(*p))
        p++;
    return p;
}

/* The first line end, or either separator. Most fields take one step, whatever their length. */
INLINE const uint8_t *find_field_end(const uint8_t *p, uint8_t a, uint8_t b)
{
    for (;; p += LANES) {
        Bytes x = load_bytes(p);
        uint64_t found = bits_of((x == '\n') | (x == '\r') | (x == a) | (x == b));
        if (likely(found))
            return p + lowest_bit(found);
    }
}

/* The quote that closes a field whose text starts at p, or NULL. */
static const uint8_t *find_closing_quote(const uint8_t *p, const uint8_t *end)
{
    while ((p = memchr(p, '"', end - p)) && p[1] == '"')
        p += 2;
    return p;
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

INLINE bool read_number(const Table *table, const Column *column, Field field, int64_t *out)
{
    Number n;
    double value = 0;
    const uint8_t *end = scan_number(field.start, column->role == 'f' ? table->point : NO_POINT, &n);
    if (unlikely(!end)) {
        end = scan_special(field.start, &value);
        *out = as_bits(value);
        return end == field.stop && column->role == 'f';
    }
    if (table->guessed && n.whole.count > 1 && *n.whole.at == '0')
        return false;
    if (column->role == 'f')
        return end == field.stop && to_exact_float(&n, out);
    if (unlikely(*end == '.') && table->pointed)
        while (*++end == '0') {}
    return end == field.stop && n.integer && to_int64(&n, out);
}

static bool read_truth(Field field, int64_t *out)
{
    static const char words[][6] = {"false", "true", "0", "1", "f", "t", "no", "yes"};
    size_t size = field.stop - field.start;
    for (int i = 0; i < 8; i++)
        if (strlen(words[i]) == size && !strncasecmp(words[i], (const char *)field.start, size))
            return *out = i % 2, true;
    return false;
}

/* `field` is the text between any quotes, whose own quotes are undoubled by now. */
INLINE bool is_missing_text(const Table *table, const Place *place, Field field, bool was_quoted)
{
    bool empty = field.start == field.stop && !(was_quoted && table->width > 1);
    return (empty && place->optional) || is_among(&place->missing, field);
}

static void read_text(const Table *table, const Place *place, Chunk *chunk, Field field,
                      bool was_quoted, int64_t row)
{
    int64_t start = field.start - chunk->start;
    if (was_quoted && memchr(field.start, '"', field.stop - field.start)) {
        uint8_t *first = in_copy(chunk, field.start), *out = first;
        for (const uint8_t *p = field.start; p < field.stop; p += 1 + (*p == '"'))
            *out++ = *p;
        field = (Field){first, out};
    }
    set_span(place->column, row, start, start + (field.stop - field.start));
    if ((place->column->mask[row] = is_missing_text(table, place, field, was_quoted)))
        set_missing(place->column, row);
}

/* Reads a field that is not text. */
static bool read_value(const Table *table, const Place *place, Field field, int64_t row)
{
    Column *column = place->column;
    while (field.start < field.stop && unlikely(is_blank_byte(*field.start)))
        field.start++;
    while (field.start < field.stop && unlikely(is_blank_byte(field.stop[-1])))
        field.stop--;
    if (is_among(&place->missing, field))
        return set_missing(column, row), true;
    if (column->role == 'i' || column->role == 'f')
        return read_number(table, column, field, &column->values[row]);
    return column->role == 'b' ? read_truth(field, &column->values[row])
                               : read_moment(column->role, field, &column->values[row]);
}

/* Returns the start of the next line, or NULL. */
static const uint8_t *read_record(const Table *table, Chunk *chunk, const uint8_t *p, int64_t row)
{
    bool blanks = table->separator == ' ';
    for (const Place *place = table->places; place < table->places + table->width; place++) {
        if (place > table->places && !blanks && *p++ != table->separator)
            return NULL;
        if (blanks && (ends_line(*(p = past_blanks(p))) || *p == '"'))
            return NULL;
        bool in_quotes = *p == '"' && table->quoted;
        Field field = {p + in_quotes, NULL};
        field.stop = in_quotes ? find_closing_quote(field.start, chunk->end)
                               : find_field_end(p, table->separator, blanks ? '\t' : '\n');
        if (!field.stop)
            return NULL;
        p = field.stop + in_quotes;
        if (place->column && place->column->role == 't')
            read_text(table, place, chunk, field, in_quotes, row);
        else if (place->column && !read_value(table, place, field, row))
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

typedef enum { RECORD, BLANK_LINE, DOUBTFUL_LINE } LineKind;

INLINE LineKind kind_of_line(const Table *table, const uint8_t *p)
{
    const uint8_t *first = p;
    bool plain = true;
    for (; is_filler(*first, table->separator); first++)
        plain &= is_blank_byte(*first) || *first == table->separator;
    bool kept = table->sparse && table->separator != ' ' && (first > p || table->width == 1);
    if (unlikely(ends_line(*first)) && !kept)
        return plain ? BLANK_LINE : DOUBTFUL_LINE;
    return table->comments[*past_blanks(p)] ? DOUBTFUL_LINE : RECORD;
}

/* Reads the record at p, or passes over a blank line. Returns the next line, or NULL. */
static const uint8_t *read_line(const Table *table, Chunk *chunk, const uint8_t *p, int64_t *rows,
                                int64_t most)
{
    LineKind kind = kind_of_line(table, p);
    if (kind == BLANK_LINE)
        return past_line_end(find_field_end(p, '\n', '\n'));
    return kind == RECORD && *rows < most ? read_record(table, chunk, p, (*rows)++) : NULL;
}
