/* Parses cells that come in order.
 *
 * In a *run*, one index counts up from line to line. All the text before a line's value, its
 * *head*, is then known from the line before, and need only be compared. So is the *tail* after the
 * value. The grammar reads the line that leads a run, and the values are short decimals, so a run
 * accepts no line that the grammar would read otherwise.
 */
#pragma once
#include "cells/cell_line.h"
#include "numbers/decimals.h"

typedef struct {
    uint8_t head[16];      /* of the next line, with zeros for the counter's last two digits */
    uint8_t in_head[16];   /* 255 for each byte that the head has */
    uint8_t pairs[100][16]; /* those two digits, in their places */
    uint64_t tail, in_tail; /* the same for the last eight bytes of a line */
    int head_size, tail_size;
    int top, tens;         /* where the counter's first digit is, and its last but one */
    int pair;              /* the next line's */
    uint64_t place, step;  /* the next line's row and column as a Cell has them, and their change */
    int64_t left;          /* lines before the counter leaves the matrix; 0 if there is no run */
    bool wide;             /* whether a value has had over eight bytes */
} Run;

/* Adds a hundred to the counter. The run ends if that takes another digit. */
INLINE void carry(Run *run)
{
    int at = run->tens - 1;
    for (; at >= run->top && run->head[at] == '9'; at--)
        run->head[at] = '0';
    if (at >= run->top)
        run->head[at]++;
    else
        run->left = 0;
    run->pair = 0;
}

/* Starts a run after a line, if its form allows one. The next counter is a multiple of LONGS. */
static void start_run(Run *run, Parser *parser, const uint8_t *line, int64_t length, uint64_t step)
{
    const Dialect *d = &parser->dialect;
    Anatomy anatomy;
    Cell cell;
    if (parse_slowly(parser, line, &cell, &anatomy) != CELL || !anatomy.regular)
        return;
    const Number *value = &anatomy.value;
    const Digits counter = step == 1 ? anatomy.row : anatomy.col;
    const Digits last = value->integer ? value->whole : value->fraction;
    if (!value->whole.at || value->exponent.count || counter.count < 2 || counter.at > value->whole.at)
        return;
    const uint8_t *start = value->whole.at - value->negative, *stop = last.at + last.count;
    if (start - line > 16 || start[-1] == '+' || stop - start > 15 || line + length - stop > 8)
        return;
    /* A run does not note that it saw a float, and knows of one decimal point only. */
    if (d->real && (!parser->saw_float || memchr(d->separators, d->point, d->fields)))
        return;

    *run = (Run){
        .head_size = start - line,
        .tail_size = line + length - stop,
        .top = counter.at - line,
        .tens = counter.at + counter.count - 2 - line,
        .place = load64(&cell) + step,
        .step = step,
        .left = (step == 1 ? d->rows - cell.row : d->cols - cell.col) - 1,
    };
    memcpy(run->head, line, run->head_size);
    memset(run->in_head, 255, run->head_size);
    run->in_tail = ~0ull << (64 - 8 * run->tail_size);
    run->tail = load64(stop) << (64 - 8 * run->tail_size);
    for (int n = 0; n < 100; n++)
        run->pairs[n][run->tens] = n / 10, run->pairs[n][run->tens + 1] = n % 10;
    uint8_t *digits = run->head + run->tens;
    run->pair = 10 * (digits[0] - '0') + (digits[1] - '0') + 1;
    digits[0] = digits[1] = '0';
    if (run->pair == 100)
        carry(run);
}

/* Converts lines whose counters differ only in the last two digits. Returns whether all fit. */
INLINE bool convert_run(const Run *run, Lines lines, Spelling spelling, bool wide, int64_t *out)
{
    const uint8_t *text = lines.text, *firsts = text + run->head_size, *lasts = text - run->tail_size - 8;
    const uint8_t(*pairs)[16] = run->pairs + run->pair;
    const Bytes head = repeat_piece(run->head);
    const uint64_t frame = run->head_size + run->tail_size;
    Bytes differs = {0};
    Longs faults = {0}, sizes = {0}, bad;
    for (int64_t i = 0; i < lines.count; i += LONGS) {
        const uint32_t *starts = lines.starts + i;
        __builtin_prefetch(text + starts[0] + 2 * MOST_LINES); /* while the arithmetic runs */
        __builtin_prefetch(out + i + 256, 1);
        for (int k = 0; k < LONGS; k += PIECES)
            differs |= gather_pieces(text, starts + k) ^ head ^ load_bytes(pairs[i + k]);
        Longs size = load_widened(starts + 1) - load_widened(starts) - frame;
        Longs last = wide ? gather(lasts, starts + 1) : (Longs){0};
        Longs values = read_decimals(gather(firsts, starts), last, size, spelling, wide, &bad);
        memcpy(out + i, &values, LANES);
        faults |= bad, sizes |= size - 1;
    }
    faults |= sizes >> (wide ? 4 : 3) | (Longs)(differs & repeat_piece(run->in_head));
    uint64_t odd_tails = 0;
    for (int i = 1; run->tail_size > 1 && i <= lines.count; i++)
        odd_tails |= load64(line_at(lines, i) - 8) ^ run->tail;
    return is_zero((Bytes)faults) && !(odd_tails & run->in_tail);
}

/* Each call is compiled for its own constants. Once a value was wide, all of the run's may be. */
static bool convert_values(Run *run, const Dialect *d, Lines lines, int64_t *out)
{
    Spelling floats = {d->point, false, false}, integers = {0, true, false};
    if (!run->wide && (d->real ? convert_run(run, lines, floats, false, out)
                               : convert_run(run, lines, integers, false, out)))
        return true;
    run->wide = true;
    return d->real ? convert_run(run, lines, floats, true, out) : convert_run(run, lines, integers, true, out);
}

/* Takes lines while they continue the run, and ends it if they do not. Returns their number.
 * Their values go straight into the band, if it awaits them. */
static int follow_run(Run *run, const Dialect *d, Lines lines, Cursor *at)
{
    int done = 0;
    while (run->left && lines.count - done >= LONGS) {
        int64_t values[100], room = at->cell == at->cells ? room_in(at->band, run->place, run->step) : 0;
        int count = least(least(lines.count - done, 100 - run->pair), least(run->left, room ?: 100));
        count -= count % LONGS;
        Lines part = first_lines(lines_after(lines, done), count);
        if (!count || !convert_values(run, d, part, room ? at->band->next : values)) {
            run->left = 0;
            break;
        }
        if (room)
            advance(at->band, count);
        else
            for (int i = 0; i < count; i++, at->cell++)
                store64(at->cell, run->place + i * run->step), at->cell->value = values[i];
        done += count, run->left -= count, run->place += count * run->step;
        if ((run->pair += count) == 100)
            carry(run);
    }
    return done;
}
