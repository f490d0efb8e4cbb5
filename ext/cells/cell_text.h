/* Parses a text of cells: as runs where they are in order, and else by the shapes of their lines. */
#pragma once
#include "cells/cell_runs.h"

enum {
    STRETCH = MOST_LINES, /* bytes searched for line ends at a time */
    EVIDENCE = 16,        /* cells in order, before a run is tried */
};

#ifdef CAN_SHUFFLE
#include "cells/cell_shapes.h"
#else
#define new_shapes() malloc(1)

static Verdict parse_by_shape(Parser *parser, Lines lines, Cursor *at)
{
    for (int i = 0; i < lines.count; i++) {
        Verdict verdict = parse_line(parser, at->text = line_at(lines, i), at->cell, &(Anatomy){0});
        if (verdict > NO_CELL)
            return verdict;
        at->cell += verdict == CELL;
    }
    return CELL;
}
#endif

/* Lists the offsets just past each newline in text[0:size], and returns how many there are. */
static int find_line_ends(const uint8_t *text, int size, uint32_t *ends)
{
    uint32_t *end = ends;
    for (int at = 0; at < size; at += BLOCK) {
        __builtin_prefetch(text + at + STRETCH);
        uint64_t found = BLOCK_BITS(text + at, x == '\n');
        uint32_t *next = end + count_bits(found);
        do {
            LIST_BITS(end, found, at + 1, 5)
            end += 5;
        } while (found);
        end = next;
    }
    while (end > ends && end[-1] > (uint32_t)size)
        end--;
    return end - ends;
}

/* Tries a run after some lines that each gave a cell, if those seem to be in order. The run may
 * have to take the last few again. Returns how many. */
static int try_run(Run *run, Parser *parser, Lines lines, const Cell *last)
{
    if (lines.count <= EVIDENCE)
        return 0;
    uint64_t change = load64(last) - load64(last - EVIDENCE), step = change / EVIDENCE;
    if (change != EVIDENCE && change != (uint64_t)EVIDENCE << 32)
        return 0;
    int again = ((step == 1 ? last->row : last->col) + parser->dialect.base + 1) % LONGS;
    int leader = lines.count - 1 - again;
    if (load64(last - again) == load64(last) - again * step)
        start_run(run, parser, line_at(lines, leader), length_at(lines, leader), step);
    return run->left ? again : 0;
}

/* Offers the band the cells from `first` on, unless it has refused one before them. */
static void offer(Cursor *at, const Cell *first)
{
    int64_t taken = first == at->cells ? follow(at->band, first, at->cell - first) : 0;
    at->cell -= taken;
    if (taken)
        memmove(at->cells, first + taken, (at->cell - first) * sizeof(Cell));
}

/* Parses some lines, up to a bad one. It may leave a few, but not all, for the next stretch. */
static Verdict parse_stretch(Parser *parser, Run *run, Lines lines, Cursor *at)
{
    do {
        int count = lines.count;
        if (run->left && count >= LONGS) {
            lines = lines_after(lines, follow_run(run, &parser->dialect, lines, at));
            count = least(lines.count, 2 * EVIDENCE); /* another may start soon */
            if (count < LONGS)
                break;
        }
        count -= count < LONGS ? 0 : count % LONGS;
        const Cell *first = at->cell;
        Verdict verdict = parse_by_shape(parser, first_lines(lines, count), at);
        if (verdict > NO_CELL)
            return verdict;
        run->left = 0;
        if (at->cell - first == count) {
            int again = try_run(run, parser, first_lines(lines, count), at->cell - 1);
            at->cell -= again, count -= again;
        }
        offer(at, first);
        lines = lines_after(lines, count);
    } while (lines.count >= LONGS);
    at->text = line_at(lines, 0);
    return CELL;
}

/* Parses lines up to a bad one, or until the cells or the band are full. */
static Verdict parse_cells(Parser *parser, Cursor *at)
{
    uint32_t starts[1 + STRETCH + 8];
    Run run;
    starts[0] = run.left = 0;
    Verdict verdict = CELL;
    const bool had_room = at->band->next < at->band->end;
    while (verdict == CELL && at->text < at->text_end && at->cell < at->cells_end) {
        int64_t left = at->text_end - at->text;
        int count = find_line_ends(at->text, least(left, STRETCH), starts + 1);
        if (count == 0) {
            const uint8_t *end = memchr(at->text, '\n', left);
            if (!end) /* a mapped file has changed */
                return SHORT_LINE;
            starts[++count] = end + 1 - at->text;
        }
        verdict = parse_stretch(parser, &run, (Lines){at->text, starts, least(count, at->cells_end - at->cell)}, at);
        if (had_room && at->band->next == at->band->end)
            break;
    }
    return verdict;
}
