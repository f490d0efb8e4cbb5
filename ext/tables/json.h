/* JSON lines to columns, in one pass that checks all of each line and converts only what is read.
 * It gives up on what is not plain. `json_table.py` defines what a line means, and names its fault.
 *
 * A function that reads or skips something returns its end, or NULL to give up. Nothing runs past
 * the text, since a newline ends it and is part of no value.
 */
#pragma once
#include "base/blocks.h"
#include "tables/moment.h"

enum {
    DEEPEST = 64,      /* objects and lists inside one another */
    LONGEST_KEY = 256, /* of those with escapes */
    LONGEST_NUMBER = 1000,
    MEMBERS = 64,      /* of an object, that are remembered */
};

/* The text from a comma or a brace to a value, such as ` "id": `, as an earlier line had it. */
typedef struct {
    const uint8_t *text;
    int64_t size;
    struct Key *key;
} Lead;

/* A key that is read, or that has such keys inside it. */
typedef struct Key {
    const uint8_t *name;
    int64_t size;
    Column *column;
    struct Key *inner, *next; /* the first key inside it, and the next one beside it */
    int64_t met;              /* the last row that had it, plus 1 */
    Lead leads[MEMBERS];      /* lines mostly have the same keys, so most need no search */
} Key;

typedef struct {
    Key *keys; /* the first stands for a line, and the second for every key that is not read */
    int64_t key_count;
    Column *columns;
    int64_t column_count;
    bool guessed;    /* the types are, so 17.0 is no integer */
    bool closed;     /* a line may have no other keys than those that are read */
    int64_t *items;  /* the numbers of all lists. It has room for one in every two bytes */
    int64_t item_count;
    int64_t *filled; /* for each column, the last row that had it, plus 1 */
    int64_t row;
    Chunk *chunk;
} Json;

INLINE const uint8_t *past_space(const uint8_t *p)
{
    while (unlikely(*p <= ' ') && (*p == ' ' || *p == '\t' || *p == '\r'))
        p++;
    return p;
}

INLINE const uint8_t *skip_word(const uint8_t *p, const char *word)
{
    return memcmp(p, word, strlen(word)) ? NULL : p + strlen(word);
}

/* Strings */

/* The first quote, backslash or control character. */
INLINE const uint8_t *find_special(const uint8_t *p)
{
    for (;; p += LANES) {
        Bytes x = load_bytes(p);
        uint64_t found = bits_of((x == '"') | (x == '\\') | (x < ' '));
        if (likely(found))
            return p + lowest_bit(found);
    }
}

/* The value of four hexadecimal digits, or -1. */
INLINE int32_t read_hex(const uint8_t *p)
{
    int32_t code = 0;
    bool sound = true;
    for (int i = 0; i < 4; i++) {
        sound &= is_digit(p[i]) | ((uint8_t)((p[i] | 32) - 'a') < 6);
        code = code << 4 | ((p[i] & 15) + 9 * (p[i] >> 6));
    }
    return sound ? code : -1;
}

static const uint8_t ESCAPED[256] = {['"'] = '"', ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
                                     ['f'] = '\f', ['n'] = '\n', ['r'] = '\r', ['t'] = '\t'};

/* Takes the opening quote. Sets `escapes` if the string has any. */
INLINE const uint8_t *skip_string(const uint8_t *p, bool *escapes)
{
    for (p++; unlikely(*(p = find_special(p)) != '"'); p += p[1] == 'u' ? 6 : 2) {
        if (*p != '\\' || (p[1] == 'u' ? read_hex(p + 2) < 0 : !ESCAPED[p[1]]))
            return NULL;
        *escapes = true;
    }
    return p + 1;
}

static uint8_t *put_utf8(uint8_t *out, uint32_t code)
{
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (more ? 0xff80 >> more : 0) | code >> 6 * more;
    while (more--)
        *out++ = 0x80 | (code >> 6 * more & 63);
    return out;
}

/* Writes out the inside of a sound string. Returns the end of that, or NULL for a lone surrogate. */
static uint8_t *unescape(const uint8_t *p, uint8_t *out)
{
    for (const uint8_t *special;; p = special + (special[1] == 'u' ? 6 : 2)) {
        special = find_special(p);
        out = (uint8_t *)memcpy(out, p, special - p) + (special - p);
        if (*special == '"')
            return out;
        if (special[1] != 'u') {
            *out++ = ESCAPED[special[1]];
            continue;
        }
        uint32_t code = read_hex(special + 2);
        if (code >> 11 == 0xd800 >> 11) {
            special += 6;
            uint32_t low = skip_word(special, "\\u") ? read_hex(special + 2) - 0xdc00u : -1u;
            if (code >= 0xdc00 || low >= 0x400)
                return NULL;
            code = 0x10000 + ((code - 0xd800) << 10) + low;
        }
        out = put_utf8(out, code);
    }
}

/* Numbers */

/* At least one. */
INLINE const uint8_t *skip_digits(const uint8_t *p)
{
    if (!is_digit(*p))
        return NULL;
    uint64_t others;
    while (!(others = non_digits(load_digits(p))))
        p += 8;
    return p + lowest_bit(others) / 8;
}

/* Python refuses a number with very many digits, or with a vast exponent. */
INLINE const uint8_t *skip_number(const uint8_t *start)
{
    const uint8_t *digits = start + (*start == '-'), *p = skip_digits(digits);
    if (!p || ((*digits == '0') & (p - digits > 1)) || (*p == '.' && !(p = skip_digits(p + 1))))
        return NULL;
    if (unlikely((*p | 32) == 'e')) {
        digits = p + 1 + (p[1] == '-' || p[1] == '+');
        if (!(p = skip_digits(digits)) || p - digits > 4)
            return NULL;
    }
    return p - start < LONGEST_NUMBER ? p : NULL;
}

/* The words that Python takes for floats. */
static const uint8_t *read_not_finite(const uint8_t *p, int64_t *out)
{
    *out = as_bits(*p == 'N' ? NAN : *p == '-' ? -INFINITY : INFINITY);
    return *p == 'N' ? skip_word(p, "NaN") : skip_word(p + (*p == '-'), "Infinity");
}

/* Takes 17.0 and 1e3 for the integers that they are. */
static bool make_whole(Number *n)
{
    for (; n->power < 0 && n->mantissa % 10 == 0; n->power++)
        n->mantissa /= 10;
    for (; n->power > 0 && n->mantissa <= INT64_MAX / 10; n->power--)
        n->mantissa *= 10;
    return n->power == 0;
}

INLINE const uint8_t *read_json_number(const Json *json, const Column *column, const uint8_t *p,
                                       int64_t *out)
{
    Number n;
    bool real = (column->role | 32) == 'f';
    const uint8_t *end = skip_number(p);
    if (unlikely(!end))
        return real ? read_not_finite(p, out) : NULL;
    scan_number(p, '.', &n);
    if (real) {
        n.negative &= !n.integer || n.mantissa; /* the integer -0 is 0 */
        return to_exact_float(&n, out) ? end : NULL;
    }
    return (n.integer || (!json->guessed && make_whole(&n))) && to_int64(&n, out) ? end : NULL;
}

/* Values */

static const uint8_t *read_object(Json *json, Key *key, const uint8_t *p, int depth);
static const uint8_t *read_list(Json *json, Column *column, const uint8_t *p, int depth);

INLINE const uint8_t *skip_value(Json *json, Key *key, const uint8_t *p, int depth)
{
    bool escapes;
    int64_t unused;
    if (*p == '"')
        return skip_string(p, &escapes);
    if (is_digit(p[*p == '-']))
        return skip_number(p);
    switch (*p) {
    case '{': return read_object(json, key, p, depth + 1);
    case '[': return read_list(json, NULL, p, depth + 1);
    case 't': return skip_word(p, "true");
    case 'f': return skip_word(p, "false");
    case 'n': return skip_word(p, "null");
    default: return read_not_finite(p, &unused);
    }
}

/* With no column, it is skipped. */
static const uint8_t *read_list(Json *json, Column *column, const uint8_t *p, int depth)
{
    if (*p != '[' || depth > DEEPEST)
        return NULL;
    if (*(p = past_space(p + 1)) == ']')
        return p + 1;
    for (;; p = past_space(p + 1)) {
        p = column ? read_json_number(json, column, p, &json->items[json->item_count++])
                   : skip_value(json, &json->keys[1], p, depth);
        if (!p || *(p = past_space(p)) != ',')
            return p && *p == ']' ? p + 1 : NULL;
    }
}

INLINE const uint8_t *read_string(Json *json, Column *column, const uint8_t *p)
{
    bool escapes = false;
    const uint8_t *end = *p == '"' ? skip_string(p, &escapes) : NULL;
    if (!end)
        return NULL;
    Field field = {p + 1, end - 1};
    if (column->role != 't')
        return read_moment(column->role, field, &column->values[json->row]) ? end : NULL;
    int64_t start = field.start - json->chunk->start, stop = field.stop - json->chunk->start;
    if (escapes) {
        const uint8_t *written = unescape(field.start, in_copy(json->chunk, field.start));
        if (!written)
            return NULL;
        stop = written - json->chunk->copy;
    }
    set_span(column, json->row, start, stop);
    return end;
}

INLINE const uint8_t *read_member(Json *json, Key *key, const uint8_t *p, int depth)
{
    int64_t row = json->row, items = json->item_count;
    Column *column = key->column;
    if (key->met > row) /* the last one counts, which is left to Python */
        return NULL;
    key->met = row + 1;
    if (!column)
        return skip_value(json, key, p, depth);
    int64_t *filled = &json->filled[column - json->columns];
    if (*filled > row) /* both as "a.b" and as b in a */
        return NULL;
    *filled = row + 1;
    if (*p == 'n')
        return set_missing(column, row), skip_word(p, "null");
    switch (column->role) {
    case 'i':
    case 'f':
        return read_json_number(json, column, p, &column->values[row]);
    case 'b':
        return (column->values[row] = *p == 't') ? skip_word(p, "true") : skip_word(p, "false");
    case 'j': {
        const uint8_t *end = skip_value(json, key, p, depth);
        if (end)
            set_span(column, row, p - json->chunk->start, end - json->chunk->start);
        return end;
    }
    case 'I':
    case 'F':
        p = read_list(json, column, p, depth + 1);
        set_span(column, row, 8 * items, 8 * json->item_count);
        return p;
    default:
        return read_string(json, column, p);
    }
}

/* Objects */

INLINE bool starts_with(const uint8_t *p, const Lead *lead)
{
    for (int64_t at = 0; at < lead->size; at += LANES) {
        uint64_t others = bits_of(load_bytes(p + at) != load_bytes(lead->text + at));
        if (others & first_bits(lead->size - at))
            return false;
    }
    return lead->size;
}

/* Reads up to the next value of the object `outer`, and remembers that text in `lead`. */
static bool read_lead(Json *json, const Key *outer, const uint8_t *start, Lead *lead)
{
    uint8_t plain[LONGEST_KEY];
    bool escapes = false;
    const uint8_t *p = past_space(start);
    Field name = {p + 1, NULL};
    if (*p != '"' || !(p = skip_string(p, &escapes)))
        return false;
    name.stop = p - 1;
    if (escapes && outer->inner) {
        if (p - name.start > LONGEST_KEY || !(name.stop = unescape(name.start, plain)))
            return false;
        name.start = plain;
    }
    Key *key = outer->inner;
    while (key && (key->size != name.stop - name.start || memcmp(key->name, name.start, key->size)))
        key = key->next;
    if (*(p = past_space(p)) != ':' || (!key && json->closed && outer == json->keys))
        return false;
    *lead = (Lead){start, past_space(p + 1) - start, key};
    return true;
}

static const uint8_t *read_object(Json *json, Key *outer, const uint8_t *p, int depth)
{
    if (*p != '{' || depth > DEEPEST)
        return NULL;
    if (*past_space(++p) == '}')
        return past_space(p) + 1;
    for (uint64_t n = 0;; n++, p++) {
        Lead *lead = &outer->leads[n % MEMBERS];
        if (unlikely(!starts_with(p, lead)) && !read_lead(json, outer, p, lead))
            return NULL;
        p = past_space(p + lead->size);
        p = lead->key ? read_member(json, lead->key, p, depth)
                      : skip_value(json, &json->keys[1], p, depth);
        if (!p || *(p = past_space(p)) != ',')
            return p && *p == '}' ? p + 1 : NULL;
    }
}

/* Returns the number of records, or -1. Columns need room for every line. */
static int64_t read_objects(Json *json, Chunk *chunk)
{
    for (Key *key = json->keys; key < json->keys + json->key_count; key++) {
        key->met = 0;
        memset(key->leads, 0, sizeof key->leads);
    }
    memset(json->filled, 0, json->column_count * sizeof *json->filled);
    json->chunk = chunk, json->row = json->item_count = 0;
    for (const uint8_t *p = chunk->start; p < chunk->end; p++) {
        if (*(p = past_space(p)) == '\n')
            continue;
        if (!(p = read_object(json, json->keys, p, 1)) || *(p = past_space(p)) != '\n')
            return -1;
        for (int64_t n = 0; n < json->column_count; n++)
            if (json->filled[n] <= json->row)
                set_missing(&json->columns[n], json->row);
        json->row++;
    }
    return json->row;
}
