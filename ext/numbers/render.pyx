"""Columns to lines of text.

Floats are written as `repr` writes them, so they read back exactly, and times as `isoformat` does.
"""

from cpython.mem cimport PyMem_Free
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.math cimport copysign, fabs, isfinite
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memcpy, strlen

from bits cimport prefetch
from mpimr._ext.text cimport Text

import numpy as np

from mpimr._ext.lists import Lists
from mpimr._ext.objects import Objects

cdef enum:
    AHEAD = 16  # the prefetch distance, in rows

cdef extern from "Python.h":
    int Py_DTSF_ADD_DOT_0
    char* PyOS_double_to_string(double, char, int, int, int*) except NULL

cdef enum:
    WIDEST_NUMBER = 25
    WIDEST_TIME = 32

cdef enum Kind:
    SIGNED
    UNSIGNED
    TRUTH
    REAL
    DATE
    DATETIME
    TEXT

cdef struct Source:
    Kind kind
    bint is_list, is_json
    const void* items  # 8-byte numbers; or a Text, for text and for lists
    const uint8_t* missing  # for each row, or NULL
    Py_ssize_t lanes  # the elements of each row's array, whose axes have the lengths in `shape`
    Py_ssize_t axes
    const int64_t* shape


cdef inline uint8_t* put(uint8_t* out, const char* text, Py_ssize_t size) noexcept:
    memcpy(out, text, size)
    return out + size


cdef inline uint8_t* put_unsigned(uint8_t* out, uint64_t n, int least=1) noexcept:
    cdef int size = 1, i
    cdef uint64_t bound = 10
    while size < 20 and (n >= bound or size < least):
        size, bound = size + 1, bound * 10
    for i in range(size - 1, -1, -1):
        out[i], n = 48 + n % 10, n // 10
    return out + size


cdef inline uint8_t* put_signed(uint8_t* out, int64_t n) noexcept:
    out[0] = b"-"
    return put_unsigned(out + (n < 0), -<uint64_t>n if n < 0 else <uint64_t>n)


cdef uint8_t* put_real(uint8_t* out, double x) except NULL:
    # A decimal of at most 15 digits that reads back as x is the shortest that does.
    cdef double size = fabs(x)
    cdef uint64_t millionths = <uint64_t>(size * 1e6 + 0.5) if size < 1e9 else 0
    if millionths / 1e6 == size and (size >= 1e-4 or size == 0):
        out[0] = b"-"
        out = put_unsigned(out + (copysign(1, x) < 0), millionths // 1000000)
        out[0] = b"."
        out = put_unsigned(out + 1, millionths % 1000000, 6)
        while (out - 1)[0] == b"0" and (out - 2)[0] != b".":
            out -= 1
        return out
    cdef char* text = PyOS_double_to_string(x, b"r", 0, Py_DTSF_ADD_DOT_0, NULL)
    cdef size_t length = strlen(text)
    memcpy(out, text, length)
    PyMem_Free(text)
    return out + length


cdef inline uint8_t* put_after(uint8_t* out, uint8_t mark, uint64_t n, int digits) noexcept:
    out[0] = mark
    return put_unsigned(out + 1, n, digits)


cdef uint8_t* put_date(uint8_t* out, int64_t days) noexcept:
    # Howard Hinnant's civil_from_days. An era is 400 years, and its years start in March.
    days += 719468
    cdef int64_t era = (days if days >= 0 else days - 146096) // 146097
    cdef int64_t day = days - era * 146097
    cdef int64_t year = (day - day // 1460 + day // 36524 - day // 146096) // 365
    day -= 365 * year + year // 4 - year // 100
    cdef int64_t month = (5 * day + 2) // 153
    year += 400 * era + (month >= 10)
    out[0] = b"-"
    out = put_unsigned(out + (year < 0), -year if year < 0 else year, 4)
    out = put_after(out, b"-", (month + 2) % 12 + 1, 2)
    return put_after(out, b"-", day - (153 * month + 2) // 5 + 1, 2)


cdef uint8_t* put_datetime(uint8_t* out, int64_t micros) noexcept:
    cdef int64_t per_day = 86_400_000_000, time = micros % per_day
    out = put_date(out, micros // per_day - (time < 0))
    time += per_day * (time < 0)
    cdef int64_t seconds = time // 1_000_000
    out = put_after(out, b"T", seconds // 3600, 2)
    out = put_after(out, b":", seconds // 60 % 60, 2)
    out = put_after(out, b":", seconds % 60, 2)
    return put_after(out, b".", time % 1_000_000, 6) if time % 1_000_000 else out


cdef inline uint8_t* put_value(uint8_t* out, Kind kind, const void* items, Py_ssize_t i) except NULL:
    if kind == SIGNED:
        return put_signed(out, (<const int64_t*>items)[i])
    if kind == UNSIGNED:
        return put_unsigned(out, (<const uint64_t*>items)[i])
    if kind == TRUTH:
        return put(out, b"true", 4) if (<const uint64_t*>items)[i] else put(out, b"false", 5)
    if kind == REAL:
        return put_real(out, (<const double*>items)[i])
    if kind == DATE:
        return put_date(out, (<const int64_t*>items)[i])
    return put_datetime(out, (<const int64_t*>items)[i])


cdef uint8_t* put_json_value(uint8_t* out, Kind kind, const uint8_t* item, int quotes) except NULL:
    """Times are strings, as are the floats that JSON has no number for. CSV doubles `quotes`."""
    cdef double x
    memcpy(&x, item, 8)  # a list's numbers may not be aligned
    if kind < REAL or (kind == REAL and isfinite(x)):
        return put_value(out, kind, &x, 0)
    out = put(out, b'""', quotes)
    if kind != REAL:
        out = put_value(out, kind, &x, 0)
    elif x != x:
        out = put(out, b"NaN", 3)
    else:
        out = put(put(out, b"-", x < 0), b"Infinity", 8)
    return put(out, b'""', quotes)


cdef uint8_t* put_json_array(
    uint8_t* out, Kind kind, const uint8_t* item, Py_ssize_t lanes,
    const int64_t* shape, Py_ssize_t axes, int quotes,
) except NULL:
    if axes == 0:
        return put_json_value(out, kind, item, quotes)
    cdef Py_ssize_t i, each = lanes // shape[0] if lanes else 0
    out = put(out, b"[", 1)
    for i in range(shape[0]):
        out = put(out, b",", i > 0)
        out = put_json_array(out, kind, item + 8 * each * i, each, shape + 1, axes - 1, quotes)
    return put(out, b"]", 1)


cdef uint8_t* put_list(uint8_t* out, Kind kind, Text lists, Py_ssize_t i, bint csv) except NULL:
    cdef int64_t length = lists.size(i) // 8
    out = put_json_array(put(out, b'"', csv), kind, lists.at(i), length, &length, 1, 1 + csv)
    return put(out, b'"', csv)


cdef uint8_t* put_json_text(uint8_t* out, Text column, Py_ssize_t row) except NULL:
    cdef const uint8_t* item = column.at(row)
    cdef const char* digits = b"0123456789abcdef"
    cdef const char* letters = b"uuuuuuuubtnufruuuuuuuuuuuuuuuuuu"  # the escape of each control
    cdef uint8_t byte, seen = 0
    out = put(out, b'"', 1)
    for byte in item[: column.size(row)]:
        seen |= byte
        if byte >= 32 and byte != b'"' and byte != b"\\":
            out[0] = byte
            out += 1
            continue
        out[0], out[1] = b"\\", letters[byte] if byte < 32 else byte
        out += 2
        if (out - 1)[0] == b"u":
            out[0], out[1], out[2], out[3] = b"0", b"0", digits[byte >> 4], digits[byte & 15]
            out += 4
    if seen >= 128 and not column.utf8:
        PyUnicode_DecodeUTF8(<const char*>item, column.size(row), NULL)
    return put(out, b'"', 1)


cdef inline bint holds_any(const uint8_t* item, Py_ssize_t size, bytes marks) noexcept:
    cdef uint8_t mark
    for mark in marks:
        if memchr(item, mark, size):
            return True
    return False


cdef uint8_t* put_csv(uint8_t* out, const uint8_t* item, Py_ssize_t size, bint guard) noexcept:
    # Quoted around ; and tabs too, as some spreadsheets split there and would find a formula.
    cdef bint quoted = size == 0 or holds_any(item, size, b',"\n\r;\t')
    cdef Py_ssize_t i
    out[0] = b'"'
    out += quoted
    out[0] = b"'"
    out += guard
    for i in range(size):
        out[0], out[1] = item[i], b'"'
        out += 1 + (item[i] == b'"')
    out[0] = b'"'
    return out + quoted


cdef inline bint is_formula(const uint8_t* item, Py_ssize_t size) noexcept:
    cdef Py_ssize_t i = 0
    while i < size and item[i] == b"'":  # guard these too, so that guarding is reversible
        i += 1
    while i < size and item[i] == b" ":
        i += 1
    return i < size and item[i] in b"=+-@\t\r"


cdef class Sources:
    """Columns as C reads them. `room` is enough for their values, if text grows by `growth`."""

    cdef Source* each
    cdef Py_ssize_t count, width, room
    cdef list alive

    def __init__(self, list columns, int growth):
        self.count, self.width, self.alive = len(columns[0]), len(columns), []
        self.each = <Source*>self.address(np.zeros(self.width * sizeof(Source), np.uint8))
        for c, column in enumerate(columns):
            self.describe(&self.each[c], column, growth)

    cdef const void* address(self, array) except NULL:
        cdef const uint8_t[::1] memory = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        self.alive.append(memory)
        return &memory[0]

    cdef describe(self, Source* source, column, int growth):
        mask = getattr(column, "mask", None)
        if mask is not None and mask.any():
            source.missing = <const uint8_t*>self.address(mask.reshape(self.count, -1).any(axis=1))
        source.lanes, source.is_json = 1, isinstance(column, Objects)
        column = column.raw if source.is_json else column
        if isinstance(column, Text):
            source.kind, source.items = TEXT, <void*>column
            self.room += growth * int(column.sizes().sum()) + 5 * self.count
        elif isinstance(column, Lists):
            source.kind = REAL if column.dtype.kind == "f" else SIGNED
            source.is_list, source.items = True, <void*>column.raw
            self.room += (WIDEST_NUMBER + 1) * int(column.sizes().sum()) + 5 * self.count
        else:
            kind = "iubfM".index(column.dtype.kind)
            kind += kind == DATE and column.dtype != "M8[D]"
            wide = np.ascontiguousarray(column, ("i8", "u8", "u8", "f8", "M8[D]", "M8[us]")[kind])
            source.kind, source.items, source.lanes = kind, self.address(wide), wide[:1].size
            source.axes = wide.ndim - 1
            source.shape = <const int64_t*>self.address(np.array(wide.shape, np.int64)) + 1
            self.room += (WIDEST_TIME if kind >= DATE else WIDEST_NUMBER + 1) * wide.size


def render(
    list columns, bytes separator, *,
    bint csv=False, bint guard=False, bytes refuse=b"", bytes missing=b"",
):
    """Lines of fields between separators; a column of arrays gives a field for each element.

    With `csv`, text is quoted where it must be, and with `guard` a formula gets an apostrophe.
    Text that holds a byte of `refuse` raises ValueError. A list or a dict is one field, as JSON, and
    a missing value is `missing`. Returns the lines and the guard count.
    """
    if len(columns[0]) == 0:
        return np.empty(0, np.uint8), 0
    cdef Sources sources = Sources(columns, 1 + csv)
    cdef Py_ssize_t i, c, lane, size, guarded = 0
    cdef Py_ssize_t fields = sum([sources.each[c].lanes for c in range(sources.width)])
    result = np.empty(sources.room + sources.count * fields * len(missing) + 1, np.uint8)
    cdef uint8_t[::1] memory = result
    cdef uint8_t* out = &memory[0]
    cdef uint8_t between = separator[0]
    cdef Source source
    cdef const uint8_t* item
    cdef bint formula
    for i in range(sources.count):
        for c in range(sources.width):
            source = sources.each[c]
            if source.kind == TEXT and i + AHEAD < sources.count:  # sorted items lie anywhere
                prefetch((<Text>source.items).at(i + AHEAD))
                prefetch((<Text>source.items).at(i + AHEAD) + (<Text>source.items).size(i + AHEAD))
            for lane in range(i * source.lanes, (i + 1) * source.lanes):
                if source.missing and source.missing[i]:
                    out = put(out, missing, len(missing))
                elif source.is_list:
                    out = put_list(out, source.kind, <Text>source.items, i, csv)
                elif source.kind != TEXT:
                    out = put_value(out, source.kind, source.items, lane)
                else:
                    item, size = (<Text>source.items).at(i), (<Text>source.items).size(i)
                    if csv:
                        formula = guard and not source.is_json and is_formula(item, size)
                        guarded += formula
                        out = put_csv(out, item, size, formula)
                    elif holds_any(item, size, refuse):
                        raise ValueError((<Text>source.items).item(i))
                    else:
                        out = put(out, <const char*>item, size)
                out[0] = between
                out += 1
        (out - 1)[0] = b"\n"
    return result[: out - &memory[0]], guarded


def render_json(list columns, Text names):
    """A line with an object for each row. Bytes that are not UTF-8 raise UnicodeDecodeError."""
    if len(columns[0]) == 0:
        return np.empty(0, np.uint8)
    cdef Sources sources = Sources(columns, 6)
    cdef Py_ssize_t i, c, marks = 6 * int(names.sizes().sum()) + 2
    for c in range(sources.width):
        marks += 8 + 2 * sources.each[c].lanes * sources.each[c].axes
    result = np.empty(sources.room + sources.count * marks, np.uint8)
    cdef uint8_t[::1] memory = result
    cdef uint8_t* out = &memory[0]
    cdef const Source* source
    for i in range(sources.count):
        for c in range(sources.width):
            source = &sources.each[c]
            out[0] = b"," if c else b"{"
            out = put(put_json_text(out + 1, names, c), b":", 1)
            if source.missing and source.missing[i]:
                out = put(out, b"null", 4)
            elif source.is_list:
                out = put_list(out, source.kind, <Text>source.items, i, False)
            elif source.is_json:
                out = put(out, <const char*>(<Text>source.items).at(i), (<Text>source.items).size(i))
            elif source.kind == TEXT:
                out = put_json_text(out, <Text>source.items, i)
            else:
                out = put_json_array(
                    out, source.kind, <const uint8_t*>source.items + 8 * source.lanes * i,
                    source.lanes, source.shape, source.axes, 1,
                )
        out = put(out, b"}\n", 2)
    return result[: out - &memory[0]]
