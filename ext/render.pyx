"""Columns to lines of text. Floats are written as `repr` writes them, so they read back exactly."""

from cpython.mem cimport PyMem_Free
from libc.math cimport copysign, fabs
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memcpy, strlen

from mpimr._ext.text cimport Text

import numpy as np

cdef extern from "Python.h":
    int Py_DTSF_ADD_DOT_0
    char* PyOS_double_to_string(double, char, int, int, int*) except NULL

cdef enum:
    WIDEST_NUMBER = 25

cdef enum Kind:
    SIGNED
    UNSIGNED
    REAL
    TEXT

cdef struct Source:
    Kind kind
    const void* items
    Py_ssize_t lanes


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


def render(list columns, bytes separator, *, bint csv=False, bint guard=False, bytes refuse=b""):
    """Lines of fields between separators; a column of arrays gives a field for each element.

    With `csv`, text is quoted where it must be, and with `guard` a formula gets an apostrophe.
    Text that holds a byte of `refuse` raises ValueError. Returns the lines and the guard count.
    """
    cdef Py_ssize_t count = len(columns[0]), room = 0, i, c, lane, guarded = 0
    if count == 0:
        return np.empty(0, np.uint8), 0
    cdef uint8_t[::1] table = np.empty(len(columns) * sizeof(Source), np.uint8)
    cdef Source* sources = <Source*>&table[0]
    cdef const uint64_t[:, ::1] numbers
    alive = []
    for c, column in enumerate(columns):
        if isinstance(column, Text):
            sources[c] = Source(TEXT, <void*>column, 1)
            room += (1 + csv) * int(column.sizes().sum()) + 5 * count
        else:
            kind = "iuf".index(column.dtype.kind.replace("b", "u"))
            wide = np.ascontiguousarray(column, ("i8", "u8", "f8")[kind])
            numbers = wide.reshape(count, -1).view(np.uint64)
            alive.append(wide)
            sources[c] = Source(<Kind>kind, &numbers[0, 0], numbers.shape[1])
            room += (WIDEST_NUMBER + 1) * wide.size

    result = np.empty(room + 1, np.uint8)
    cdef uint8_t[::1] memory = result
    cdef uint8_t* out = &memory[0]
    cdef uint8_t between = separator[0]
    cdef Source source
    cdef const uint8_t* item
    cdef Py_ssize_t size, width = len(columns)
    cdef bint formula
    for i in range(count):
        for c in range(width):
            source = sources[c]
            for lane in range(i * source.lanes, (i + 1) * source.lanes):
                if source.kind == SIGNED:
                    out = put_signed(out, (<const int64_t*>source.items)[lane])
                elif source.kind == UNSIGNED:
                    out = put_unsigned(out, (<const uint64_t*>source.items)[lane])
                elif source.kind == REAL:
                    out = put_real(out, (<const double*>source.items)[lane])
                else:
                    item, size = (<Text>source.items).at(i), (<Text>source.items).size(i)
                    if csv:
                        formula = guard and is_formula(item, size)
                        guarded += formula
                        out = put_csv(out, item, size, formula)
                    elif holds_any(item, size, refuse):
                        raise ValueError((<Text>source.items).item(i))
                    else:
                        memcpy(out, item, size)
                        out += size
                out[0] = between
                out += 1
        (out - 1)[0] = b"\n"
    return result[: out - &memory[0]], guarded
