"""Text to cells and to columns.

The grammars are cell_line.h, cell_rows.h and table.h; the vector code for cells is cell_shapes.h.
"""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memchr

from bits cimport Cell

import numpy as np

from mpimr._ext.cpu import VECTOR

cdef extern from "cell_shapes.h" nogil:
    enum:
        C_PADDING "PADDING"
        MAX_FIELDS
        MIN_POWER
        MAX_POWER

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

    ctypedef struct Power:
        uint64_t bits
        int64_t shift

    Power powers_of_ten[]
    void* new_shapes()
    int parse_portably(Parser*, Cursor*)
    int parse_by_shape(Parser*, Cursor*)

cdef extern from "cell_rows.h" nogil:
    int parse_rows(Parser*, Cursor*, uint32_t* row)
    void count_rows(const Dialect*, const Cursor*, int64_t* counts)

cdef extern from "table.h" nogil:
    ctypedef struct Words:
        const uint8_t* list
        int64_t size
        bint starts[256]

    ctypedef struct Column:
        uint8_t role
        bint optional, rounds
        Words missing
        int64_t* values
        uint8_t* mask

    ctypedef struct Table:
        uint8_t separator, point
        bint quoted, sparse, guessed, pointed
        bint comments[256]
        int64_t width
        Column* columns

    int64_t read_records(const Table*, uint8_t* text, int64_t size, int64_t most)


PADDING = C_PADDING
MOST_FIELDS = MAX_FIELDS
MAX_SIDE = (1 << 31) - 1
CELL = np.dtype([("row", "u4"), ("col", "u4"), ("value", "i8")])

# In the order of the C enum Verdict.
cdef tuple FAULTS = (
    None, None, "not integer", "huge integer", "short line", "long line",
    "bad index", "low index", "huge index", "bad value", "bad tag",
)


cdef tabulate_powers():
    cdef int q
    one, ten = 1, 10  # Python's integers, of any size
    for q in range(MIN_POWER, MAX_POWER + 1):
        power = pow(<object>ten, <object>abs(q))
        shift = power.bit_length() - 64 if q >= 0 else -power.bit_length() - 63
        bits = (power << 64) >> (shift + 64) if q >= 0 else (<object>one << -shift) // power
        powers_of_ten[q - MIN_POWER].bits = bits
        powers_of_ten[q - MIN_POWER].shift = shift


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
        if vector and VECTOR == "avx2":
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

    def count(self, const uint8_t[::1] text, Py_ssize_t start, Py_ssize_t stop):
        """The number of lines that are rows, good or bad, and of those with only separators."""
        check_lines(text, start, stop)
        cdef Cursor at = Cursor(&text[start], &text[stop], NULL, NULL)
        cdef int64_t[3] counts = [0, 0, 0]
        with nogil:
            count_rows(&self.parser.dialect, &at, counts)
        return counts[0], counts[2]


cdef class TableParser:
    """Parses records of one dialect. table.h says what the arguments mean.

    `columns` maps the place of each field to read to (role, missing words, optional, rounds).
    """

    cdef Table table
    cdef list places, words

    def __cinit__(
        self, int64_t width, dict columns, *, bytes separator, bytes point, bytes comments,
        bint quoted, bint sparse, bint guessed, bint pointed,
    ):
        cdef Table* table = &self.table
        table.width, table.separator, table.point = width, separator[0], point[0]
        table.quoted, table.sparse, table.guessed, table.pointed = quoted, sparse, guessed, pointed
        for byte in comments:
            table.comments[byte] = True
        table.columns = <Column*>calloc(width, sizeof(Column))
        if not table.columns:
            raise MemoryError
        self.places, self.words = [*columns], []
        cdef Column* column
        cdef bytes words
        for place in range(width):
            role, missing, optional, rounds = columns.get(place, ("-", (), False, False))
            words = b"".join([word.encode() + b"\n" for word in missing])
            self.words.append(words)  # which keeps them alive
            column = &table.columns[place]
            column.role, column.optional, column.rounds = ord(role), optional, rounds
            column.missing.list, column.missing.size = words, len(words)
            for word in words.splitlines(keepends=True):
                column.missing.starts[word[0]] = True

    def __dealloc__(self):
        free(self.table.columns)

    def parse(self, uint8_t[::1] text, Py_ssize_t size):
        """The values and the mask of each column in text[:size], or None if it is not plain.

        PADDING newlines must follow. Values of text are spans of `text`, which may be changed.
        """
        if size + C_PADDING > text.shape[0] or text[size + C_PADDING - 1] != b"\n":
            raise ValueError("the text must be padded with newlines")
        cdef int64_t rows, most = size // self.table.width + 1
        cdef int64_t[::1] values
        cdef uint8_t[::1] mask
        cdef Column* column
        found = []
        for place in self.places:
            column = &self.table.columns[<Py_ssize_t>place]
            shape = [most, 2] if column.role == b"t" else [most]
            arrays = np.empty(shape, "f8" if column.role == b"f" else "i8"), np.empty(most, bool)
            values, mask = arrays[0].view("i8").ravel(), arrays[1].view("u1")
            column.values, column.mask = &values[0], &mask[0]
            found.append(arrays)
        with nogil:
            rows = read_records(&self.table, &text[0], size, most)
        return None if rows < 0 else [(a[:rows], b[:rows]) for a, b in found]


def scan_quotes(const uint8_t[::1] text, Py_ssize_t size, uint8_t separator):
    """Goes through the CSV in text[:size], which starts with a record, from quote to quote.

    Returns the end of the last whole record. A quote that does not start a field is text.
    """
    cdef const uint8_t* base = &text[0]
    cdef const uint8_t* found
    cdef Py_ssize_t at = 0, end = 0, quote, i
    with nogil:
        while at < size:
            found = <const uint8_t*>memchr(base + at, b'"', size - at)
            quote = found - base if found else size
            for i in range(quote, at, -1):
                if base[i - 1] == b"\n":
                    end = i
                    break
            at = quote + 1
            if not found or (quote and base[quote - 1] not in (separator, 10, 13)):
                continue
            while True:  # to the closing quote, past doubled ones
                found = <const uint8_t*>memchr(base + at, b'"', size - at)
                at = found - base + 1 if found else size
                if at == size or base[at] != b'"':
                    break
                at += 1
    return end
