"""Text to the cells of a matrix.

The grammars are cell_line.h and cell_rows.h; the vector code is cell_shapes.h.
"""

from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.stdlib cimport free

from bits cimport Cell
from number cimport tabulate_powers

import numpy as np

from mpimr._ext.cpu import VECTOR

cdef extern from "cell_shapes.h" nogil:
    enum:
        C_PADDING "PADDING"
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

    ctypedef struct Cursor:
        const uint8_t* text
        const uint8_t* text_end
        Cell* cell
        Cell* cells_end

    void* new_shapes()
    int parse_portably(Parser*, Cursor*)
    int parse_by_shape(Parser*, Cursor*)

cdef extern from "cell_rows.h" nogil:
    int parse_row(Parser*, const uint8_t**, uint32_t, int64_t, int64_t, Cell*)
    int parse_rows(Parser*, Cursor*, uint32_t* row)
    void count_rows(const Dialect*, const Cursor*, int64_t* counts)


PADDING = C_PADDING
MOST_FIELDS = MAX_FIELDS
MAX_SIDE = (1 << 31) - 1
CELL = np.dtype([("row", "u4"), ("col", "u4"), ("value", "i8")])

# In the order of the C enum Verdict.
cdef tuple FAULTS = (
    None, None, "not integer", "huge integer", "short line", "long line",
    "bad index", "low index", "huge index", "bad value", "bad tag",
)

tabulate_powers()


cdef check_lines(const uint8_t[::1] text, Py_ssize_t start, Py_ssize_t stop):
    if stop + C_PADDING > text.shape[0] or start >= stop or text[stop - 1] != b"\n":
        raise ValueError("the text must end in a newline, and be padded")


cdef class CellParser:
    """Parses lines of one dialect. `roles` and `separators` hold a character for each field."""

    cdef Parser parser
    cdef bytes tag, other_tag

    def __cinit__(
        self, bytes roles, bytes separators, *, bytes point=b".", uint32_t base=0, shape=None,
        bint real=False, bytes tag=b"", bytes other_tag=b"", bint vector=True,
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
        if vector and VECTOR != "portable":
            self.parser.shapes = new_shapes()

    def __dealloc__(self):
        free(self.parser.shapes)

    @property
    def saw_float(self):
        """Whether any value so far was not written as an integer."""
        return self.parser.saw_float

    def parse(self, const uint8_t[::1] text, Py_ssize_t start, Py_ssize_t stop, Cell[::1] cells):
        """Fills `cells` from the whole lines in text[start:stop], up to the first bad one.

        Returns the number of cells, the offset reached, and the fault of the line there, if any.
        """
        check_lines(text, start, stop)
        cdef Cursor at = Cursor(&text[start], &text[stop], &cells[0], &cells[0] + cells.shape[0])
        cdef int verdict
        with nogil:
            if self.parser.shapes:
                verdict = parse_by_shape(&self.parser, &at)
            else:
                verdict = parse_portably(&self.parser, &at)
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
        check_lines(text, start, stop)
        cdef Cursor at = Cursor(&text[start], &text[stop], &cells[0], &cells[0] + cells.shape[0])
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
        check_lines(text, start, stop)
        cdef const uint8_t* at = &text[start]
        if not 0 <= col < col + len(cells) <= self.parser.dialect.cols:
            raise ValueError("the row has no such values")
        if self.row >= self.parser.dialect.rows:
            return start, "huge index"
        cdef int verdict = parse_row(&self.parser, &at, self.row, col, col + len(cells), &cells[0])
        return at - &text[0], FAULTS[verdict]

    def count(self, const uint8_t[::1] text, Py_ssize_t start, Py_ssize_t stop):
        """The number of lines that are rows, good or bad, and of those with only separators."""
        check_lines(text, start, stop)
        cdef Cursor at = Cursor(&text[start], &text[stop], NULL, NULL)
        cdef int64_t[3] counts = [0, 0, 0]
        with nogil:
            count_rows(&self.parser.dialect, &at, counts)
        return counts[0], counts[2]
