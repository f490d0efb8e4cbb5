"""Rows of typed columns as byte strings that sort as the rows do.

A number is 8 big-endian bytes, with bits flipped so that negatives come first. Text has each
NUL followed by 0xff and ends in two NULs, unless it is the last column, where it stands as it is.
"""

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memcpy

from bits cimport load64, store64, swap_bytes
from mpimr._ext.text cimport Span, Text

import numpy as np

cdef uint64_t SIGN = 1ULL << 63


cdef inline uint64_t encode(uint64_t bits, bint real) noexcept nogil:
    return swap_bytes(bits ^ (<uint64_t>(<int64_t>bits >> 63) | SIGN if real else SIGN))


cdef inline uint64_t decode(uint64_t word, bint real) noexcept nogil:
    word = swap_bytes(word)
    return word ^ (<uint64_t>(<int64_t>~word >> 63) | SIGN if real else SIGN)


cdef lanes_of(column):
    return np.ascontiguousarray(column).reshape(len(column), -1).view(np.uint64)


cdef void measure_text(Text column, bint last, Span* rows) noexcept nogil:
    cdef Py_ssize_t i, j, size
    cdef const uint8_t* item
    for i in range(column.count):
        item, size = column.at(i), column.size(i)
        rows[i].stop += size
        if not last:
            rows[i].stop += 2
            if memchr(item, 0, size):
                for j in range(size):
                    rows[i].stop += item[j] == 0


cdef void append_text(Text column, bint last, uint8_t* data, Span* rows) noexcept nogil:
    cdef Py_ssize_t i, j, size
    cdef const uint8_t* item
    cdef uint8_t* out
    for i in range(column.count):
        item, size, out = column.at(i), column.size(i), data + rows[i].stop
        if last or not memchr(item, 0, size):
            memcpy(out, item, size)
            out += size
        else:
            for j in range(size):
                out[0], out[1] = item[j], 0xff
                out += 1 + (item[j] == 0)
        if not last:
            out[0] = out[1] = 0
            out += 2
        rows[i].stop = out - data


cdef void append_numbers(
    const uint64_t[:, ::1] column, bint real, uint8_t* data, Span* rows
) noexcept nogil:
    cdef Py_ssize_t i, j, lanes = column.shape[1]
    for i in range(column.shape[0]):
        for j in range(lanes):
            store64(data + rows[i].stop + 8 * j, encode(column[i, j], real))
        rows[i].stop += 8 * lanes


def pack(list columns, Py_ssize_t count):
    """One byte string for each row of columns that are Text, int64 or float64."""
    if len(columns) == 1 and isinstance(columns[0], Text):
        return columns[0]
    if count == 0 or not columns:
        return Text(b"", np.zeros((count, 2), np.int64))

    texts = [column for column in columns if isinstance(column, Text)]
    spans = (np.zeros if texts else np.empty)((count, 2), np.int64)
    cdef int64_t[:, ::1] pairs = spans
    cdef Span* rows = <Span*>&pairs[0, 0]
    cdef Py_ssize_t i, size, total = 0, fixed = 0, last = len(columns) - 1
    cdef bint ragged = len(texts)
    for i, column in enumerate(columns):
        if isinstance(column, Text):
            measure_text(column, i == last, rows)
        else:
            fixed += column.nbytes // count
    for i in range(count):
        size = fixed + (rows[i].stop if ragged else 0)
        rows[i].start = rows[i].stop = total
        total += size

    cdef uint8_t[::1] data = np.empty(total, np.uint8)
    for i, column in enumerate(columns):
        if isinstance(column, Text):
            append_text(column, i == last, &data[0], rows)
        else:
            append_numbers(lanes_of(column), column.dtype.kind == "f", &data[0], rows)
    return Text(data, spans)


cdef Text take_text(Text rows, Span* rest, bint utf8):
    cdef Py_ssize_t i, total = 0, at
    for i in range(rows.count):
        total += rest[i].stop - rest[i].start
    cdef uint8_t[::1] data = np.empty(total, np.uint8)
    spans = np.empty((rows.count, 2), np.int64)
    cdef int64_t[:, ::1] pairs = spans
    cdef const uint8_t* base = rows.base
    total = 0
    with nogil:
        for i in range(rows.count):
            pairs[i, 0], at = total, rest[i].start
            while base[at] or base[at + 1]:
                data[total] = base[at]
                total += 1
                at += 1 + (base[at] == 0)
            pairs[i, 1], rest[i].start = total, at + 2
    return Text(data, spans, utf8)


cdef take_numbers(Text rows, Span* rest, bint real, tuple shape):
    column = np.empty((rows.count, *shape), np.float64 if real else np.int64)
    if not column.size:
        return column
    cdef uint64_t[:, ::1] out = lanes_of(column)
    cdef Py_ssize_t i, j, lanes = out.shape[1]
    with nogil:
        for i in range(rows.count):
            for j in range(lanes):
                out[i, j] = decode(load64(rows.base + rest[i].start + 8 * j), real)
            rest[i].start += 8 * lanes
    return column


def unpack(Text rows, fields, bint whole=True):
    """The columns that `pack` was given, or its first few unless `whole`.

    Each field has a `kind` (int, float, text or bytes) and a `shape`.
    """
    spans = rows.spans.copy()
    cdef int64_t[:, ::1] pairs = spans
    cdef Span* rest = <Span*>&pairs[0, 0]
    columns = []
    for field in fields:
        if field.kind in ("int", "float"):
            columns.append(take_numbers(rows, rest, field.kind == "float", field.shape))
        elif whole and len(columns) == len(fields) - 1:
            columns.append(Text(rows.data, spans, field.kind == "text"))
        else:
            columns.append(take_text(rows, rest, field.kind == "text"))
    return columns
