/* The vector parser of delimited records.
 *
 * It takes a stretch of text in two steps. The first turns each block into bit masks, and lists
 * the edges of the fields that are read; the others cost nothing but their count. The second is a
 * tight loop for each column. A line or a field that is not regular is left to table.h.
 */
#pragma once
#include "numbers/decimals.h"
#include "tables/quotes.h"
#include "tables/table.h"

enum {
    STRETCH = 1 << 14, /* bytes */
    EDGES = 1024,      /* a stretch ends sooner, once it has this many */
    ROWS = EDGES + BLOCK,
    FEW_ROWS = 64,     /* that table.h reads, where lines are seldom regular */
};

/* What a block holds if its first mark ends the field at some place. Bit n is for its n-th mark. */
typedef struct {
    uint64_t lines; /* those that end a record */
    uint64_t edges; /* those, and the ones on both sides of a field that is read */
} Pattern;

/* What follows from a Table. */
typedef struct {
    Pattern *patterns;    /* for each place */
    uint32_t *wrapped;    /* n % width, for n up to width + BLOCK */
    const Place **ending; /* for each edge of a record, the place that it ends */
    int64_t stride;       /* the edges of a record */
    bool doubtful[256];   /* whether a line that starts with this byte may be no record */
} Layout;

/* The regular records of a stretch. Edge 0 is the line end before the first. */
typedef struct {
    uint32_t edges[ROWS + BLOCK]; /* offsets in the chunk */
    uint32_t doubled[ROWS];       /* the edges that come next after doubled quotes */
    int64_t rows, doubled_count;
    bool has_quotes, has_returns;
} Index;

static void free_layout(Layout *layout)
{
    free(layout->patterns);
    free(layout->wrapped);
    free(layout->ending);
}

static bool make_layout(const Table *table, Layout *layout)
{
    int64_t width = table->width;
    layout->patterns = calloc(width, sizeof(Pattern));
    layout->wrapped = calloc(width + BLOCK, sizeof(uint32_t));
    layout->ending = calloc(width, sizeof(Place *));
    if (!layout->patterns || !layout->wrapped || !layout->ending)
        return false;
    Pattern pattern = {0, 0};
    for (int64_t n = width + BLOCK - 1; n >= 0; n--) {
        const Place *place = &table->places[layout->wrapped[n] = n % width];
        bool last = n % width == width - 1;
        pattern.lines = pattern.lines << 1 | last;
        pattern.edges = pattern.edges << 1 | (last || place[0].column || place[1].column);
        layout->patterns[n % width] = pattern;
    }
    for (int64_t n = 0; n < width; n++)
        if (layout->patterns[n].edges & 1)
            layout->ending[layout->stride++] = &table->places[n];
    for (int c = 0; c < 256; c++)
        layout->doubtful[c] = c <= ' ' || is_filler(c, table->separator) || table->comments[c];
    return true;
}

/* Writes `steps` edges, or a few more, though the block may have fewer: a loop of the same length
 * for every block is cheaper than one whose end cannot be predicted. */
INLINE void list_edges(uint32_t *edge, uint64_t bits, uint32_t offset, int steps)
{
    for (uint32_t *end = edge + steps; edge < end; edge += 4)
        LIST_BITS(edge, bits, offset, 4)
}

/* Lists the records from p on, up to the first that is not regular. */
INLINE void index_records(const Table *table, const Layout *layout, const Chunk *chunk,
                          const uint8_t *p, bool blanks, Index *index)
{
    const uint8_t *text = chunk->start, *end = chunk->end - p < STRETCH ? chunk->end : p + STRETCH;
    const uint8_t separator = table->separator, quote = table->quoted || blanks ? '"' : '\r';
    const Pattern *patterns = layout->patterns;
    const uint32_t *wrapped = layout->wrapped;
    Quoting quoting = AT_A_RECORD;
    uint64_t after_return = 0, after_quote = 0, after_mark = 1, odd = 0;
    int64_t place = 0, count = 1;
    int steps = 0;
    index->edges[0] = p - 1 - text;
    index->doubled_count = index->has_quotes = index->has_returns = 0;

    for (; p < end && count < EDGES && !odd; p += BLOCK) {
        __builtin_prefetch(p + 32 * BLOCK);
        uint64_t lines = BLOCK_BITS(p, x == '\n'), doubled = 0;
        uint64_t marks = lines | BLOCK_BITS(p, (x == separator) | ((x == '\t') & (int8_t)-blanks));
        uint64_t rare = BLOCK_BITS(p, (x == quote) | (x == '\r'));
        if (blanks) /* a run of them is one separator, and a quoted field has other rules */
            odd = (marks | rare) & following(marks, &after_mark);
        if (rare | quoting.inside | after_return | after_quote) {
            uint64_t returns = BLOCK_BITS(p, x == '\r'), quotes = blanks ? 0 : rare & ~returns;
            if (quotes | quoting.inside | after_quote) {
                uint64_t inside = inside_quotes(&quotes, marks | returns, &quoting);
                uint64_t closed = following(quotes & ~inside, &after_quote);
                odd |= closed & ~(marks | returns | quotes);
                doubled = closed & quotes;
                lines &= ~inside, marks &= ~inside, returns &= ~inside;
                index->has_quotes = true;
            }
            odd |= following(returns, &after_return) & ~lines;
            index->has_returns |= returns != 0;
        }
        quoting.may_open = marks >> 63 | after_quote;
        odd |= lines ^ choose_bits(marks, patterns[place].lines);
        if (unlikely(odd || end - p < BLOCK))
            marks &= ((odd & -odd) - 1) & first_bits(end - p);

        uint64_t edges = choose_bits(marks, patterns[place].edges);
        for (; unlikely(doubled); doubled &= doubled - 1) {
            uint32_t edge = count + count_bits(edges & ((doubled & -doubled) - 1));
            if (!index->doubled_count || index->doubled[index->doubled_count - 1] != edge)
                index->doubled[index->doubled_count++] = edge;
        }
        int found = count_bits(edges);
        steps = found > steps ? found : steps;
        list_edges(index->edges + count, edges, p - text, steps);
        count += found;
        place = wrapped[place + count_bits(marks)];
    }

    int64_t rows = (count - 1) / layout->stride, row = 0;
    for (const uint32_t *edge = index->edges; row < rows; row++, edge += layout->stride)
        if (layout->doubtful[*(p = text + *edge + 1)] && kind_of_line(table, p) != RECORD)
            break;
    index->rows = row;
}

/* The fields of one column in a stretch. */
typedef struct {
    const uint8_t *text;
    const uint32_t *edges; /* the one before the first field */
    int64_t stride, count;
    bool has_quotes, has_returns;
} Fields;

INLINE bool is_quoted(Fields fields, int64_t i)
{
    return fields.has_quotes && fields.text[fields.edges[i * fields.stride] + 1] == '"';
}

/* Without any quotes around it. */
INLINE Field field_at(Fields fields, int64_t i)
{
    const uint32_t *edge = fields.edges + i * fields.stride;
    Field field = {fields.text + edge[0] + 1, fields.text + edge[1]};
    field.stop -= fields.has_returns && field.stop[-1] == '\r';
    bool quoted = is_quoted(fields, i);
    return (Field){field.start + quoted, field.stop - quoted};
}

INLINE void read_texts(const Table *table, const Place *place, Fields fields, int64_t row)
{
    Column column = *place->column; /* a copy, which no store to its values can alias */
    for (int64_t i = 0; i < fields.count; i++) {
        Field field = field_at(fields, i);
        set_span(&column, row + i, field.start - fields.text, field.stop - fields.text);
    }
    for (int64_t i = 0; (place->optional || place->missing.size) && i < fields.count; i++)
        if (is_missing_text(table, place, field_at(fields, i), is_quoted(fields, i)))
            set_missing(place->column, row + i);
}

/* The fields of a column of numbers, as `read_decimals` takes them. */
typedef struct {
    uint64_t first[ROWS + LONGS], last[ROWS + LONGS], size[ROWS + LONGS];
    uint64_t bad[ROWS + LONGS];
} Gathered;

/* Returns whether any was bad. It may write a few values too many. */
INLINE bool convert_gathered(Gathered *all, int64_t count, Spelling spelling, bool wide, int64_t *out)
{
    Longs bad, any = {0};
    for (int64_t i = 0; i < count; i += LONGS, any |= bad) {
        Longs values = read_decimals((Longs)load_bytes(all->first + i), (Longs)load_bytes(all->last + i),
                                     (Longs)load_bytes(all->size + i), spelling, wide, &bad);
        memcpy(out + i, &values, LANES);
        memcpy(all->bad + i, &bad, LANES);
    }
    return !is_zero((Bytes)any);
}

INLINE bool read_numbers(const Table *table, const Place *place, Fields fields, int64_t row)
{
    Gathered all;
    uint64_t sizes = 0;
    for (int64_t i = 0; i < fields.count; i++) {
        Field field = field_at(fields, i);
        all.first[i] = load64(field.start);
        all.last[i] = load64(field.stop - 8);
        sizes |= (all.size[i] = field.stop - field.start) - 1;
    }
    for (int64_t i = fields.count; i % LONGS; i++)
        all.first[i] = all.last[i] = '0' * EACH_BYTE, all.size[i] = 1;

    /* Each call is compiled for its own constants. */
    Spelling floats = {table->point, false, table->guessed}, integers = {0, true, table->guessed};
    int64_t *out = place->column->values + row;
    bool any_bad = place->column->role == 'i' ? convert_gathered(&all, fields.count, integers, sizes > 7, out)
                   : sizes > 7 ? convert_gathered(&all, fields.count, floats, true, out)
                               : convert_gathered(&all, fields.count, floats, false, out);
    for (int64_t i = 0; any_bad && i < fields.count; i++)
        if (all.bad[i] && !read_value(table, place, field_at(fields, i), row + i))
            return false;
    return true;
}

/* Whether a word that means a missing value starts as a number or a date does. */
static bool has_numeric_word(const Table *table, const Words *words)
{
    return words->starts['-'] || words->starts[table->point] || memchr(words->starts + '0', 1, 10);
}

INLINE bool read_column(const Table *table, const Place *place, Fields fields, int64_t row)
{
    uint8_t role = place->column->role;
    if (role == 't')
        return read_texts(table, place, fields, row), true;
    bool direct = role != 'b' && !has_numeric_word(table, &place->missing);
    if (direct && (role == 'i' || role == 'f'))
        return read_numbers(table, place, fields, row);
    int64_t *out = place->column->values + row;
    for (int64_t i = 0; i < fields.count; i++) {
        Field field = field_at(fields, i);
        if (!(direct && read_moment(role, field, out + i)) && !read_value(table, place, field, row + i))
            return false;
    }
    return true;
}

static bool read_columns(const Table *table, const Layout *layout, Chunk *chunk, const Index *index,
                         int64_t row)
{
    int64_t stride = layout->stride;
    Fields plain = {chunk->start, index->edges, stride, index->rows, false, false}, any = plain;
    any.has_quotes = index->has_quotes, any.has_returns = index->has_returns;
    for (int64_t n = 0; n < stride; n++, plain.edges++) {
        const Place *place = layout->ending[n];
        Fields trimmed = any;
        trimmed.edges += n, trimmed.has_returns &= n == stride - 1;
        if (place->column && !(trimmed.has_quotes || trimmed.has_returns
                                   ? read_column(table, place, trimmed, row)
                                   : read_column(table, place, plain, row)))
            return false;
    }
    for (int64_t n = 0; n < index->doubled_count; n++) {
        int64_t edge = index->doubled[n] - 1, i = edge / stride;
        const Place *place = layout->ending[edge % stride];
        any.edges = index->edges + edge % stride;
        if (i < index->rows && place->column && place->column->role == 't')
            read_text(table, place, chunk, field_at(any, i), true, row + i);
    }
    return true;
}

/* Returns the number of records, or -1. Columns need room for LONGS more than `most`. */
static int64_t read_records(const Table *table, const Layout *layout, Chunk *chunk, int64_t most)
{
    Index index;
    int64_t rows = 0;
    for (const uint8_t *p = chunk->start; p < chunk->end;) {
        int lines = 1;
        if (p - chunk->start >= 8) { /* a number is loaded by its last eight bytes */
            if (table->separator == ' ')
                index_records(table, layout, chunk, p, true, &index);
            else
                index_records(table, layout, chunk, p, false, &index);
            if (rows + index.rows > most || !read_columns(table, layout, chunk, &index, rows))
                return -1;
            const uint8_t *next = chunk->start + index.edges[index.rows * layout->stride] + 1;
            lines = next - p < 4 * BLOCK ? FEW_ROWS : 0;
            p = next, rows += index.rows;
        }
        while (lines-- && p < chunk->end)
            if (!(p = read_line(table, chunk, p, &rows, most)))
                return -1;
    }
    return rows;
}
