"""CSV and JSON lines to columns, and text to words. It is compiled for any processor, and for AVX2.

The grammars are table.h and json.h; the vector code for CSV is table_index.h.
"""

from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport calloc, free

from number cimport tabulate_powers

import numpy as np

from mpimr._ext.text import Text

cdef extern from "tables/words.h" nogil:
    int64_t find_words(const uint8_t*, int64_t size, int64_t* edges, int64_t most, int64_t* used)

cdef extern from "tables/survey.h" nogil:
    enum:
        BLOCK

    ctypedef bint bool_t "bool"
    int64_t survey(const uint8_t* text, int64_t size, bool_t* utf8)

cdef extern from "tables/column.h" nogil:
    ctypedef struct Chunk:
        const uint8_t* start
        const uint8_t* end
        uint8_t* copy
        bint copied

    ctypedef struct Column:
        uint8_t role
        bint any_missing
        int64_t* values
        uint8_t* mask

    bint has_spans(const Column*)

cdef extern from "tables/table_index.h" nogil:
    enum:
        LONGS

    ctypedef struct Words:
        const uint8_t* list
        int64_t size
        bint starts[256]

    ctypedef struct Place:
        Column* column
        bint optional
        Words missing

    ctypedef struct Table:
        uint8_t separator, point
        bint quoted, sparse, guessed, pointed
        bint comments[256]
        int64_t width
        Place* places

    ctypedef struct Layout:
        pass

    bint make_layout(const Table*, Layout*)
    void free_layout(Layout*)
    int64_t read_records(const Table*, const Layout*, Chunk*, int64_t most)
    int64_t find_last_end(const uint8_t* text, int64_t size, uint8_t separator)

cdef extern from "tables/json.h" nogil:
    ctypedef struct Key:
        const uint8_t* name
        int64_t size
        Column* column
        Key* inner
        Key* next

    ctypedef struct Json:
        Key* keys
        Column* columns
        int64_t key_count, column_count
        bint guessed, closed
        int64_t* items
        int64_t* filled

    int64_t read_objects(Json*, Chunk*)


tabulate_powers()

cdef dict DTYPES = {"i": "i8", "f": "f8", "b": "i8", "d": "M8[D]", "m": "M8[us]"}


cdef void* zeros(size_t count, size_t size) except NULL:
    cdef void* memory = calloc(count, size)
    if not memory:
        raise MemoryError
    return memory


cdef void* address(array) except NULL:
    cdef uint8_t[::1] memory = array.view(np.uint8)
    return &memory[0]


cdef class Parser:
    """Fills a column for each of some roles, which column.h lists."""

    cdef Column* columns
    cdef str roles
    cdef int64_t shortest  # bytes that a record has at least
    cdef dict arrays  # kept for the next chunk, since fresh memory is slow to touch

    cdef make_columns(self, str roles):
        self.roles, self.columns = roles, <Column*>zeros(len(roles) + 1, sizeof(Column))
        self.arrays = {}
        for n, role in enumerate(roles):
            self.columns[n].role = ord(role)

    cdef array(self, name, int64_t count, dtype):
        if name not in self.arrays or len(self.arrays[name]) < count:
            self.arrays[name] = np.empty(count + count // 8, dtype)
        return self.arrays[name][:count]

    def __dealloc__(self):
        free(self.columns)

    cdef int64_t read(self, Chunk* chunk, int64_t most, bint utf8) except -2:
        raise NotImplementedError

    def parse(self, const uint8_t[::1] text, Py_ssize_t size):
        """The values and the mask of each column in text[:size], or None if it is not plain.

        Text points into `text`, or a copy, and is `utf8` if all of text[:size] is. A list comes as
        the bytes of its numbers. A mask is None if no value is missing. The next call reuses the
        columns' memory.
        """
        if not 0 < size < 1 << 31 or size + BLOCK > text.shape[0] or text[size - 1] != b"\n":
            raise ValueError("the text must end in a newline, and be padded")
        cdef bool_t utf8
        cdef int64_t most = min(survey(&text[0], size, &utf8), size // self.shortest)
        cdef Column* column
        arrays, found, copy = [], [], self.array("copy", size, np.uint8)
        for n in range(len(self.roles)):
            column = &self.columns[n]
            values = self.array(n, (most + LONGS) << has_spans(column), np.int64)
            mask = np.zeros(most + 1, bool)
            column.values, column.mask = <int64_t*>address(values), <uint8_t*>address(mask)
            column.any_missing = False
            arrays.append((values, mask))
        cdef Chunk chunk = Chunk(&text[0], &text[size], <uint8_t*>address(copy), False)
        cdef int64_t rows = self.read(&chunk, most, utf8)
        if rows < 0:
            return None
        for n, role in enumerate(self.roles):
            values, mask = arrays[n]
            if role in "tj":
                values = Text(copy if chunk.copied else text.base, values[: 2 * rows], utf8)
            elif role in "IF":
                values = Text(self.arrays["items"], values[: 2 * rows])
            else:
                values = values[:rows].view(DTYPES[role])
            values = values.astype(bool) if role == "b" else values
            found.append((values, mask[:rows] if self.columns[n].any_missing else None))
        return found


cdef class CsvParser(Parser):
    """Parses records of one dialect. table.h says what the arguments mean.

    `columns` maps the place of each field to read to (role, missing words, optional).
    """

    cdef Table table
    cdef Layout layout
    cdef list words

    def __cinit__(
        self, int64_t width, dict columns, *, bytes separator, bytes point, bytes comments,
        bint quoted, bint sparse, bint guessed, bint pointed,
    ):
        if not columns or min(columns) < 0 or max(columns) >= width:
            raise ValueError(f"the columns must be among the {width} of a record")
        cdef Table* table = &self.table
        table.width, table.separator, table.point = width, separator[0], point[0]
        table.quoted, table.sparse, table.guessed, table.pointed = quoted, sparse, guessed, pointed
        for byte in comments:
            table.comments[byte] = True
        table.places = <Place*>zeros(width, sizeof(Place))
        self.make_columns("".join([role for role, *_ in columns.values()]))
        self.shortest, self.words = width, []
        cdef Place* place
        cdef bytes words
        cdef Py_ssize_t n
        for n, (number, (_, missing, optional)) in enumerate(columns.items()):
            words = b"".join([word.encode() + b"\n" for word in missing])
            self.words.append(words)  # which keeps them alive
            place = &table.places[<Py_ssize_t>number]
            place.column, place.optional = &self.columns[n], optional
            place.missing.list, place.missing.size = words, len(words)
            for word in words.splitlines(keepends=True):
                place.missing.starts[word[0]] = True
        if not make_layout(table, &self.layout):
            raise MemoryError

    def __dealloc__(self):
        free(self.table.places)
        free_layout(&self.layout)

    cdef int64_t read(self, Chunk* chunk, int64_t most, bint utf8) except -2:
        with nogil:
            return read_records(&self.table, &self.layout, chunk, most)


cdef class JsonParser(Parser):
    """Parses JSON lines.

    `paths` maps keys, each inside the one before, to the number of a column in `roles`.
    """

    cdef Json json
    cdef dict numbers  # of the keys, by their paths

    def __cinit__(self, str roles, dict paths, *, bint guessed, bint closed):
        self.make_columns(roles)
        self.shortest, self.numbers = len("{}\n"), {(): 0, None: 1}
        for path in paths:
            for length in range(1, len(path) + 1):
                self.numbers.setdefault(path[:length], len(self.numbers))
        cdef Json* json = &self.json
        json.columns, json.column_count, json.guessed = self.columns, len(roles), guessed
        json.closed = closed
        json.keys, json.key_count = <Key*>zeros(len(self.numbers), sizeof(Key)), len(self.numbers)
        json.filled = <int64_t*>zeros(len(roles) + 1, sizeof(int64_t))
        cdef Key* key
        cdef Key* outer
        cdef bytes name
        for path in filter(None, self.numbers):
            key, name = &json.keys[<Py_ssize_t>self.numbers[path]], path[len(path) - 1]
            outer = &json.keys[<Py_ssize_t>self.numbers[path[: len(path) - 1]]]
            key.name, key.size, key.next = name, len(name), outer.inner
            outer.inner = key
            if path in paths:
                key.column = &self.columns[<Py_ssize_t>range(len(roles))[paths[path]]]

    def __dealloc__(self):
        free(self.json.keys)
        free(self.json.filled)

    cdef int64_t read(self, Chunk* chunk, int64_t most, bint utf8) except -2:
        if "I" in self.roles or "F" in self.roles:
            items = self.array("items", (chunk.end - chunk.start) // 2 + 1, np.int64)
            self.json.items = <int64_t*>address(items)
        with nogil:
            return read_objects(&self.json, chunk) if utf8 else -1


def scan_quotes(const uint8_t[::1] text, Py_ssize_t size, uint8_t separator):
    """The end of the last whole record of the CSV in text[:size], which starts with one; or 0."""
    if size + BLOCK > text.shape[0]:
        raise ValueError("the text must be padded")
    return find_last_end(&text[0], size, separator)


def split_words(const uint8_t[::1] text, int64_t[:, ::1] spans):
    """As `text.split_lines`, for the words that `bytes.split` finds."""
    cdef int64_t used
    cdef int64_t count = find_words(&text[0], text.shape[0], &spans[0, 0], spans.shape[0], &used)
    return count, used
