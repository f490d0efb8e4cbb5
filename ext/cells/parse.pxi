"""Text to the cells of a matrix.

The grammars are cell_line.h and cell_rows.h, and cell_text.h leads to the vector code.
"""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free

from bits cimport Cell, load64
from number cimport tabulate_powers

import numpy as np

cdef extern from "cells/cell_text.h" nogil:
    enum:
        BLOCK
        MAX_FIELDS

    ctypedef struct Dialect:
        int fields
        uint8_t roles[MAX_FIELDS]
        uint8_t separators[MAX_FIELDS]
        uint8_t point
        uint32_t base, rows, cols
        bint real
        const char* tag
        const char* other_tag

    ctypedef struct Parser:
        Dialect dialect
        bint saw_float
        void* shapes

    ctypedef struct CBand "Band":
        int64_t* next
        int64_t* line_end
        int64_t* end
        int64_t width
        uint64_t place, step, wrap

    ctypedef struct Cursor:
        const uint8_t* text
        const uint8_t* text_end
        Cell* cells
        Cell* cell
        Cell* cells_end
        CBand* band

    int64_t follow(CBand*, const Cell*, int64_t count)
    void* new_shapes()
    int parse_cells(Parser*, Cursor*)

cdef extern from "cells/cell_rows.h" nogil:
    int parse_row(Parser*, const uint8_t**, uint32_t, int64_t, int64_t, Cell*)
    int parse_rows(Parser*, Cursor*, uint32_t* row)
    void count_rows(const Dialect*, const Cursor*, int64_t* counts)


PADDING = BLOCK
MOST_FIELDS = MAX_FIELDS
MAX_SIDE = (1 << 31) - 1
CELL = np.dtype([("row", "u4"), ("col", "u4"), ("value", "i8")])

# In the order of the C enum Verdict.
cdef tuple FAULTS = (
    None, None, "not integer", "huge integer", "short line", "long line",
    "bad index", "low index", "huge index", "bad value", "bad tag",
)

tabulate_powers()


cdef Cursor cursor(
    const uint8_t[::1] text, Py_ssize_t start, Py_ssize_t stop, Cell* cells, Py_ssize_t room
) except *:
    if stop + BLOCK > text.shape[0] or start >= stop or text[stop - 1] != b"\n":
        raise ValueError("the text must end in a newline, and be padded")
    return Cursor(&text[start], &text[stop], cells, cells, cells + room, NULL)


cdef class Band:
    """Keeps the values of cells that arrive row by row, or column by column, with none left out."""

    cdef CBand band
    cdef int64_t[:, ::1] lines
    cdef readonly int64_t parsed  # the cells that parsers have ever put here

    def aim(self, int64_t[:, ::1] lines, int64_t filled, uint64_t row, uint64_t col, bint by_column):
        """From now on it fills `lines`, which start at (row, col) and hold `filled` cells."""
        cdef int64_t width = lines.shape[1], line = filled // width
        cdef uint64_t step = 1 if by_column else 1ULL << 32, onward = 1ULL << 32 if by_column else 1
        cdef int64_t* first = &lines[0, 0]
        self.lines, self.band = lines, CBand(
            first + filled, first + (line + 1) * width, first + lines.shape[0] * width, width,
            (col << 32 | row) + line * onward + filled % width * step, step, onward - width * step,
        )

    def close(self):
        """It takes no more until it is aimed again."""
        self.band.end = self.band.next

    @property
    def filled(self):
        return self.band.next - &self.lines[0, 0]

    def follow(self, const Cell[::1] cells):
        """Takes cells for as long as they are exactly its next ones. Returns how many."""
        return follow(&self.band, &cells[0], cells.shape[0])


def find_wrap(const Cell[::1] cells, bint by_column):
    """The index at which consecutive cells of a row wrap to the next row, or 0 if they do not.

    With `by_column`, the same for columns.
    """
    cdef uint64_t step = 1 if by_column else 1ULL << 32
    cdef Py_ssize_t i = 1
    while i < cells.shape[0] and load64(&cells[i]) == load64(&cells[i - 1]) + step:
        i += 1
    if i >= cells.shape[0]:
        return 0
    cdef Cell before = cells[i - 1], after = cells[i]
    if by_column:
        return i if after.col == before.col + 1 and after.row <= before.row else 0
    return i if after.row == before.row + 1 and after.col <= before.col else 0


cdef class CellParser:
    """Parses lines of one dialect. `roles` and `separators` hold a character for each field."""

    cdef Parser parser
    cdef bytes tag, other_tag

    def __cinit__(
        self, bytes roles, bytes separators, *, bytes point=b".", uint32_t base=0, shape=None,
        bint real=False, bytes tag=b"", bytes other_tag=b"",
    ):
        if not 2 <= len(roles) == len(separators) <= MAX_FIELDS:
            raise ValueError(f"a line of cells has 2 to {MAX_FIELDS} fields")
        cdef Dialect* dialect = &self.parser.dialect
        dialect.fields = len(roles)
        for i in range(dialect.fields):
            dialect.roles[i], dialect.separators[i] = roles[i], separators[i]
        dialect.point, dialect.base, dialect.real = point[0], base, real
        dialect.rows, dialect.cols = shape or (MAX_SIDE, MAX_SIDE)
        self.tag, self.other_tag = tag, other_tag
        dialect.tag, dialect.other_tag = self.tag, self.other_tag
        self.parser.shapes = new_shapes()
        if not self.parser.shapes:
            raise MemoryError

    def __dealloc__(self):
        free(self.parser.shapes)

    @property
    def saw_float(self):
        """Whether any value so far was not written as an integer."""
        return self.parser.saw_float

    def parse(
        self, const uint8_t[::1] text, Py_ssize_t start, Py_ssize_t stop, Cell[::1] cells,
        Band band=None,
    ):
        """Fills `cells` from the whole lines in text[start:stop], up to the first bad one.

        A `band` gets the cells instead, until it refuses one. Returns the number in `cells`, the
        offset reached, and the fault of the line there, if any.
        """
        band = band or Band()
        cdef Cursor at = cursor(text, start, stop, &cells[0], cells.shape[0])
        cdef int64_t* before = band.band.next
        cdef int verdict
        at.band = &band.band
        with nogil:
            verdict = parse_cells(&self.parser, &at)
        band.parsed += band.band.next - before
        return at.cell - &cells[0], at.text - &text[0], FAULTS[verdict]


cdef class RowParser:
    """Parses dense text, whose lines hold `labels` fields to pass over and then a row."""

    cdef Parser parser
    cdef public uint32_t row  # the index of the next row

    def __cinit__(
        self, bytes separator, shape, *, int labels=0, bytes point=b".", bint real=False
    ):
        cdef Dialect* dialect = &self.parser.dialect
        dialect.separators[0], dialect.fields = separator[0], labels
        dialect.point, dialect.real = point[0], real
        dialect.rows, dialect.cols = shape

    @property
    def saw_float(self):
        return self.parser.saw_float

    def parse(self, const uint8_t[::1] text, Py_ssize_t start, Py_ssize_t stop, Cell[::1] cells):
        """As `CellParser.parse`, in whole rows."""
        cdef Cursor at = cursor(text, start, stop, &cells[0], cells.shape[0])
        cdef int verdict
        with nogil:
            verdict = parse_rows(&self.parser, &at, &self.row)
        return at.cell - &cells[0], at.text - &text[0], FAULTS[verdict]

    def parse_part(
        self, const uint8_t[::1] text, Py_ssize_t start, Py_ssize_t stop, int64_t col, Cell[::1] cells
    ):
        """Fills `cells` with a row's values from `col` on. Returns the offset reached, and any fault.

        For value 0, `start` is that of the line. It leaves `row` as it is.
        """
        cdef const uint8_t* at = cursor(text, start, stop, NULL, 0).text
        if not 0 <= col < col + len(cells) <= self.parser.dialect.cols:
            raise ValueError("the row has no such values")
        if self.row >= self.parser.dialect.rows:
            return start, "huge index"
        cdef int verdict = parse_row(&self.parser, &at, self.row, col, col + len(cells), &cells[0])
        return at - &text[0], FAULTS[verdict]

    def count(self, const uint8_t[::1] text, Py_ssize_t start, Py_ssize_t stop):
        """The number of lines that are rows, good or bad, and of those with only separators."""
        cdef Cursor at = cursor(text, start, stop, NULL, 0)
        cdef int64_t[3] counts = [0, 0, 0]
        with nogil:
            count_rows(&self.parser.dialect, &at, counts)
        return counts[0], counts[2]
