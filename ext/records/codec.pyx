"""Rows of typed columns as byte strings that sort as the rows do.

A number or a time is its big-endian bytes, with bits flipped so that negatives come first. Text has
each NUL followed by 0xff and ends in two NULs, unless it is the last column, where it stands as it
is. A list is its numbers' bytes, and a dict its JSON, treated as text.

A missing value of any type is eight 0xff and a 1, which sorts last. The rare value that itself
starts with eight 0xff, or is a narrow number of only those, comes after eight more and a 0. So a
column with none missing pays nothing, and a rank can pack a missing value before it knows its type.
"""

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memchr

from bits cimport copy_bytes, load64, load_head, prefetch_near, store64, swap_bytes, unlikely
from mpimr._ext.text cimport Span, Text

import numpy as np

from mpimr._ext.lists import Lists
from mpimr._ext.objects import Objects
from mpimr._ext.text import without_head

cdef uint64_t SIGN = 1ULL << 63
cdef uint64_t ONES = ~0ULL

cdef enum:
    MARK_SIZE = 9

# What precedes a value, or stands for it.
cdef enum Mark:
    PLAIN
    MISSING
    ESCAPED

# A column that is being packed: text if it has spans, or so many 8-byte numbers for each row, or
# else `size` bytes that are already encoded.
cdef struct Source:
    const uint8_t* data
    const uint8_t* limit
    const Span* spans
    const uint8_t* marks
    Py_ssize_t lanes
    bint real
    Py_ssize_t size


cdef inline uint64_t encode(uint64_t bits, bint real) noexcept nogil:
    return swap_bytes(bits ^ (<uint64_t>(<int64_t>bits >> 63) | SIGN if real else SIGN))


cdef inline uint64_t decode(uint64_t word, bint real) noexcept nogil:
    word = swap_bytes(word)
    return word ^ (<uint64_t>(<int64_t>~word >> 63) | SIGN if real else SIGN)


cdef bint is_usual(dtype):
    """Whether the compiled loops encode it. NumPy does the narrow and the unsigned."""
    return dtype.itemsize == 8 and dtype.kind != "u"


cdef flips_of(bits, dtype, is_negative):
    sign = bits.dtype.type(1 << 8 * dtype.itemsize - 1)
    if dtype.kind == "f":
        return np.where(is_negative, ~bits.dtype.type(0), sign)
    return sign if dtype.kind == "i" else bits.dtype.type(0)


cdef encode_other(column):
    """The encoded bytes, with a row for each of the column's."""
    values = np.ascontiguousarray(column).reshape(len(column), -1)
    bits = values.view(f"u{values.itemsize}")
    flips = flips_of(bits, values.dtype, bits >> 8 * values.itemsize - 1)
    return (bits ^ flips).astype(f">u{values.itemsize}").view(np.uint8)


cdef decode_other(encoded, dtype):
    bits = encoded.view(f">u{dtype.itemsize}").astype(f"u{dtype.itemsize}")
    return (bits ^ flips_of(bits, dtype, ~bits >> 8 * dtype.itemsize - 1)).view(dtype)


cdef lanes_of(column):
    return np.ascontiguousarray(column).reshape(len(column), -1).view(np.uint64)


cdef recode(Text lists, bint real, bint encoding):
    """The same lists, with each number encoded or decoded."""
    data = lists.joined()
    cdef uint64_t[::1] words = data.view(np.uint64)
    cdef Py_ssize_t i
    for i in range(words.shape[0]):
        words[i] = encode(words[i], real) if encoding else decode(words[i], real)
    return Text.packed(data, lists.sizes(), False, lists.mask)


cdef find_marks(column):
    """The mark of each row, or None if all are plain."""
    cdef Py_ssize_t i, count = len(column)
    cdef Text text
    cdef const uint64_t[:, ::1] lanes
    mask, marks = getattr(column, "mask", None), None
    escaped = []
    if not isinstance(column, Text) and not is_usual(column.dtype):
        firsts = encode_other(np.asarray(column).reshape(count, -1)[:, 0])
        escaped = np.flatnonzero(firsts.view(f"i{column.itemsize}") == -1).tolist()
    elif not isinstance(column, Text):
        lanes = lanes_of(column)
        for i in range(count):
            if unlikely(lanes[i, 0] == ~SIGN):
                escaped.append(i)
    elif not column.utf8:  # UTF-8 has no 0xff
        text = column
        for i in range(count):
            if unlikely(text.size(i) >= 8 and load64(text.at(i)) == ONES):
                escaped.append(i)
    missing = mask is not None and mask.any()
    if escaped or missing:
        marks = np.zeros(count, np.uint8)
        marks[escaped] = ESCAPED
        if missing:
            marks[mask.reshape(count, -1).any(axis=1)] = MISSING
    return marks


cdef inline bint take_mark(const uint8_t* data, Span* rest) noexcept nogil:
    """Passes over any mark, and returns whether the value is missing."""
    if unlikely(rest.stop - rest.start >= MARK_SIZE and load64(data + rest.start) == ONES):
        rest.start += MARK_SIZE
        return data[rest.start - 1]
    return False


cdef inline uint8_t* put_text(const Source* column, Py_ssize_t i, bint last, uint8_t* out) noexcept nogil:
    """It may write up to 8 bytes past the end that it returns."""
    cdef const uint8_t* item = column.data + column.spans[i].start
    cdef Py_ssize_t j, size = column.spans[i].stop - column.spans[i].start
    cdef uint64_t word
    cdef bint has_nul
    if size <= 8:
        word = load_head(item, size, column.limit)
        store64(out, word)
        word |= ONES << 4 * size << 4 * size
        has_nul = (word - 0x0101010101010101ULL) & ~word & 0x8080808080808080ULL != 0
    else:
        copy_bytes(out, item, size)
        has_nul = not last and memchr(item, 0, size) != NULL
    if last:
        return out + size
    if unlikely(has_nul):
        for j in range(size):
            out[0], out[1] = item[j], 0xff
            out += 1 + (item[j] == 0)
    else:
        out += size
    out[0] = out[1] = 0
    return out + 2


cdef void put_rows(
    const Source* columns, Py_ssize_t width, Py_ssize_t count, uint8_t* data, Span* rows
) noexcept nogil:
    cdef const Source* column
    cdef uint8_t* out = data
    cdef Py_ssize_t i, c, j
    for i in range(count):
        rows[i].start = out - data
        for c in range(width):
            column = columns + c
            if unlikely(column.marks != NULL) and column.marks[i] != PLAIN:
                store64(out, ONES)
                out[8], out = column.marks[i] == MISSING, out + MARK_SIZE
                if column.marks[i] == MISSING:
                    continue
            if column.spans != NULL:
                out = put_text(column, i, c == width - 1, out)
            elif column.size:
                copy_bytes(out, column.data + i * column.size, column.size)
                out += column.size
            for j in range(i * column.lanes, (i + 1) * column.lanes):
                store64(out, encode(load64(column.data + 8 * j), column.real))
                out += 8
        rows[i].stop = out - data


cdef const uint8_t* address(const uint8_t[::1] memory):
    if memory is None:
        return NULL
    return &memory[0]


cdef dict _spans = {}


cdef even_spans(Py_ssize_t count, Py_ssize_t size):
    """Those of rows of one size, end to end. The usual ones are kept, and so must never be changed."""
    spans = _spans.get(size)
    if spans is None or len(spans) < count:
        spans = size * np.arange(count + 1).repeat(2)[1 : 2 * count + 1].reshape(count, 2)
        if size <= 32 and count <= 1 << 17:
            _spans[size] = spans
    return spans[:count]


cdef pack_plain(list columns, Py_ssize_t count):
    """The common case, in one pass: numbers that need no marks. None for any other."""
    if not all(type(column) is np.ndarray and is_usual(column.dtype) for column in columns):
        return None
    cdef Py_ssize_t i, j, lanes, at = 0, width = sum(column.nbytes for column in columns) // (8 * count)
    data = np.empty(width * count, np.uint64)
    cdef uint64_t[::1] out = data
    cdef const uint64_t[:, ::1] values
    cdef bint real, marked = False
    for column in columns:
        values, real = lanes_of(column), column.dtype.kind == "f"
        lanes = values.shape[1]
        with nogil:
            for i in range(count):
                marked |= values[i, 0] == ~SIGN
                out[i * width + at] = encode(values[i, 0], real)
            for i in range(count if lanes > 1 else 0):
                for j in range(1, lanes):
                    out[i * width + at + j] = encode(values[i, j], real)
        at += lanes
    return None if marked else Text(data, even_spans(count, 8 * width))


def pack(list columns, Py_ssize_t count):
    """One byte string for each row of these columns."""
    if count == 0 or not columns:
        return Text(b"", np.zeros((count, 2), np.int64))
    if (plain := pack_plain(columns, count)) is not None:
        return plain
    columns = [recode(c.raw, c.dtype.kind == "f", True) if isinstance(c, Lists) else c for c in columns]
    columns = [c.raw if isinstance(c, Objects) else c for c in columns]
    marks = [find_marks(column) for column in columns]
    if len(columns) == 1 and isinstance(columns[0], Text) and marks[0] is None:
        return Text(columns[0].data, columns[0].spans)

    cdef uint8_t[::1] memory = np.empty(len(columns) * sizeof(Source), np.uint8)
    cdef Source* sources = <Source*>&memory[0]
    cdef Py_ssize_t i, most = 8  # bytes
    cdef Text text
    for i, column in enumerate(columns):
        most += 0 if marks[i] is None else MARK_SIZE * count
        if isinstance(column, Text):
            text = column
            sources[i] = Source(text.base, text.limit, text.span, address(marks[i]), 0, False, 0)
            most += (1 if i == len(columns) - 1 else 2) * text.total(0, count) + 2 * count
        elif not is_usual(column.dtype):
            columns[i] = encoded = encode_other(column)
            sources[i] = Source(
                address(encoded.reshape(-1)), NULL, NULL, address(marks[i]), 0, False, encoded.shape[1]
            )
            most += encoded.nbytes
        else:
            columns[i] = lanes = lanes_of(column)
            sources[i] = Source(
                address(lanes.reshape(-1).view(np.uint8)), NULL, NULL, address(marks[i]),
                lanes.shape[1], column.dtype.kind == "f", 0,
            )
            most += lanes.nbytes

    data, spans = np.empty(most, np.uint8), np.empty((count, 2), np.int64)
    cdef uint8_t[::1] out = data
    cdef int64_t[:, ::1] pairs = spans
    put_rows(sources, len(columns), count, &out[0], <Span*>&pairs[0, 0])
    return Text(data[: pairs[count - 1, 1]], spans)


cdef take_text(Text rows, Span* rest, uint8_t* missing):
    """The bytes and the spans of a column that is not the last."""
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
            pairs[i, 0], missing[i] = total, take_mark(base, rest + i)
            if not missing[i]:
                at = rest[i].start
                while base[at] or base[at + 1]:
                    data[total] = base[at]
                    total += 1
                    at += 1 + (base[at] == 0)
                rest[i].start = at + 2
            pairs[i, 1] = total
    return data, spans


cdef take_bytes(Text rows, Span* rest, uint8_t* missing, Py_ssize_t size):
    result = np.zeros((rows.count, size), np.uint8)
    cdef uint8_t[:, ::1] out = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(rows.count):
            missing[i] = take_mark(rows.base, rest + i)
            if not missing[i]:
                copy_bytes(&out[i, 0], rows.base + rest[i].start, size)
                rest[i].start += size
    return result


cdef take_numbers(Text rows, Span* rest, uint8_t* missing, dtype, tuple shape):
    column = np.empty((rows.count, *shape), dtype)
    if not column.size:
        return column
    if not is_usual(dtype):
        encoded = take_bytes(rows, rest, missing, column[0].nbytes)
        return decode_other(encoded, dtype).reshape(column.shape)
    cdef uint64_t[:, ::1] out = lanes_of(column)
    cdef Py_ssize_t i, j, lanes = out.shape[1]
    cdef bint real = dtype.kind == "f"
    with nogil:
        for i in range(rows.count):
            missing[i] = take_mark(rows.base, rest + i)
            for j in range(lanes):
                out[i, j] = 0 if missing[i] else decode(load64(rows.base + rest[i].start + 8 * j), real)
            rest[i].start += 0 if missing[i] else 8 * lanes
    return column


cdef take_plain(Text rows, Py_ssize_t offset, field):
    """The numbers at one offset in every row, or None if any has a mark."""
    column = np.empty((rows.count, *field.shape), field.dtype)
    cdef uint64_t[:, ::1] lanes = lanes_of(column)
    cdef uint64_t* out = &lanes[0, 0]
    cdef const uint8_t* base = rows.base + offset
    cdef const Span* span = rows.span
    cdef uint64_t word
    cdef Py_ssize_t i, j, count = rows.count, width = lanes.shape[1]
    cdef bint real = column.dtype.kind == "f"
    for i in range(count):
        prefetch_near(base + span[min(i + 24, count - 1)].start)  # sorted rows lie anywhere
        word = load64(base + span[i].start)
        if unlikely(word == ONES):
            return None
        out[i * width] = decode(word, real)
    for i in range(count if width > 1 else 0):
        for j in range(1, width):
            out[i * width + j] = decode(load64(base + span[i].start + 8 * j), real)
    return column


def unpack(Text rows, fields, bint whole=True):
    """The columns that `pack` was given, or its first few unless `whole`."""
    cdef Py_ssize_t offset = 0
    columns = []
    for field in fields if rows.count else ():
        if not field.is_array or not is_usual(field.dtype) or (column := take_plain(rows, offset, field)) is None:
            break
        columns.append(column)
        offset += column.nbytes // rows.count
    if len(columns) == len(fields):
        return columns

    spans = without_head(rows, offset).spans
    cdef int64_t[:, ::1] pairs = spans
    cdef Span* rest = <Span*>&pairs[0, 0]
    cdef uint8_t[::1] missing
    cdef Py_ssize_t i
    for field in fields[len(columns) :]:
        mask = np.zeros(rows.count, bool)
        missing = mask.view(np.uint8)
        if field.is_array:
            column = take_numbers(rows, rest, &missing[0], field.dtype, field.shape)
            if mask.any():
                column = np.ma.MaskedArray(column, mask.repeat(column[0].size).reshape(column.shape))
            columns.append(column)
            continue
        if whole and len(columns) == len(fields) - 1:
            for i in range(rows.count):
                missing[i] = take_mark(rows.base, rest + i)
            data, places = rows.data, spans
        else:
            data, places = take_text(rows, rest, &missing[0])
        raw = Text(data, places, False, mask if mask.any() else None)
        columns.append(field.column(recode(raw, field.dtype.kind == "f", False) if field.is_list else raw))
    return columns
