/* A rectangle of a matrix that is filled in order, so that only the values need be kept.
 *
 * Its *lines* are rows or columns. A *place* is a row and a column, as one word of a Cell has them.
 */
#pragma once
#include "base/bits.h"
#include "cells/cell.h"

typedef struct {
    int64_t *next, *line_end, *end; /* among its values */
    int64_t width;                  /* of a line */
    uint64_t place;                 /* of the next cell */
    uint64_t step, wrap;            /* what is added to it after a cell, and then after a line */
} Band;

/* How many cells it would take in one line, if they start at `place` and go by `step`. */
INLINE int64_t room_in(const Band *band, uint64_t place, uint64_t step)
{
    return band->next < band->end && band->place == place && band->step == step
        ? band->line_end - band->next : 0;
}

/* Moves past values that have been written, within one line. */
INLINE void advance(Band *band, int64_t count)
{
    band->next += count, band->place += count * band->step;
    if (band->next == band->line_end)
        band->line_end += band->width, band->place += band->wrap;
}

/* Takes cells for as long as they are exactly its next ones. Returns how many. */
static int64_t follow(Band *band, const Cell *cells, int64_t count)
{
    int64_t taken = 0;
    for (int64_t room; taken < count && (room = room_in(band, load64(cells + taken), band->step));) {
        int64_t *out = band->next, n = 0, most = room < count - taken ? room : count - taken;
        uint64_t place = band->place, step = band->step;
        for (; n < most && load64(cells + taken + n) == place; n++, place += step)
            out[n] = cells[taken + n].value;
        advance(band, n);
        taken += n;
    }
    return taken;
}
