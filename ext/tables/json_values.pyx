"""Between JSON and Python's dicts and lists. A number keeps the digits that it was written with."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.conversion cimport PyOS_string_to_double
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.math cimport isfinite
from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport strtoll
from libc.string cimport memcmp, memcpy, memset

from bits cimport hash_bytes
from mpimr._ext.text cimport Text

import json

import numpy as np

cdef extern from "tables/json.h" nogil:
    ctypedef bint bool_t "bool"
    enum: BLOCK
    const uint8_t* past_space(const uint8_t*)
    const uint8_t* skip_word(const uint8_t*, const char* word)
    const uint8_t* find_special(const uint8_t*)
    const uint8_t* skip_string(const uint8_t*, bool_t* escapes)
    const uint8_t* skip_number(const uint8_t*)
    uint8_t* unescape(const uint8_t*, uint8_t* out)

cdef enum:
    MAX_DEPTH = 100  # of dicts and lists inside one another

cdef list ESCAPES = [json.dumps(chr(code)).removeprefix('"').removesuffix('"').encode() for code in range(ord("\\") + 1)]
cdef list known_keys = [""] * 256  # by their hash. Records have the same few, which are made once


class Spelled(float):
    """A float that Python would write otherwise than its file did, such as 1.50."""

    __slots__ = ("text",)


cpdef number(str text):
    value = float(text)
    if repr(value) != text:
        value = Spelled(value)
        value.text = text
    return value


class _Unusual(Exception):
    """Python's parser must read the value, or say what is wrong with it."""


@cython.final
cdef class Decoder:
    cdef uint8_t[::1] memory
    cdef const uint8_t* p
    cdef uint8_t* spare  # for a string without its escapes

    cdef decode(self, const uint8_t* text, Py_ssize_t size):
        if self.spare == NULL or self.memory.shape[0] < 2 * (size + BLOCK):
            self.memory = np.empty(4 * (size + BLOCK), np.uint8)
        cdef uint8_t* copy = <uint8_t*>memcpy(&self.memory[0], text, size)
        memset(copy + size, b"\n", BLOCK)  # which is part of no value
        self.p, self.spare = copy, copy + size + BLOCK
        value = self.value(1)
        if past_space(self.p) != copy + size:
            raise _Unusual
        return value

    cdef inline int move(self, const uint8_t* to) except -1:
        if to == NULL:
            raise _Unusual
        self.p = to
        return 0

    cdef inline bint takes(self, uint8_t mark) noexcept:
        self.p = past_space(self.p)
        cdef bint is_there = self.p[0] == mark
        self.p += is_there
        return is_there

    cdef inline int expect(self, uint8_t mark) except -1:
        return self.move(self.p if self.takes(mark) else NULL)

    cdef value(self, int depth):
        self.move(past_space(self.p) if depth <= MAX_DEPTH else NULL)
        cdef uint8_t first = self.p[0]
        if first == b'"':
            return self.string(False)
        if self.takes(b"{"):
            return {} if self.takes(b"}") else self.members(depth + 1)
        if self.takes(b"["):
            return [] if self.takes(b"]") else self.items(depth + 1)
        if first in b"tfn":
            self.move(skip_word(self.p, "true" if first == b"t" else "false" if first == b"f" else "null"))
            return None if first == b"n" else first == b"t"
        return self.number()

    cdef dict members(self, int depth):
        cdef dict found = {}
        while not found or self.takes(b","):
            self.p = past_space(self.p)
            key = self.string(True)
            self.expect(b":")
            found[key] = self.value(depth)
        self.expect(b"}")
        return found

    cdef list items(self, int depth):
        cdef list found = []
        while not found or self.takes(b","):
            found.append(self.value(depth))
        self.expect(b"]")
        return found

    cdef str string(self, bint is_key):
        cdef bool_t escapes = False
        cdef const uint8_t* start = self.p + 1
        self.move(skip_string(self.p, &escapes) if self.p[0] == b'"' else NULL)
        cdef const uint8_t* stop = self.p - 1
        if escapes:
            start, stop = self.spare, unescape(start, self.spare)
            if stop == NULL:
                raise _Unusual
        if not is_key or stop - start > 64:
            return PyUnicode_DecodeUTF8(<const char*>start, stop - start, NULL)
        cdef Py_ssize_t size, slot = hash_bytes(start, stop - start, stop + 8) & 255
        cdef const char* known = PyUnicode_AsUTF8AndSize(known_keys[slot], &size)
        if size != stop - start or memcmp(known, start, size):
            known_keys[slot] = PyUnicode_DecodeUTF8(<const char*>start, stop - start, NULL)
        return known_keys[slot]

    cdef number(self):
        cdef const char* start = <const char*>self.p
        self.move(skip_number(self.p))
        cdef Py_ssize_t i, size = <const char*>self.p - start
        cdef bint is_whole = True, has_power = False
        cdef char* end
        for i in range(size):
            is_whole &= start[i] <= b"9" and start[i] != b"."
            has_power |= start[i] > b"9"
        if is_whole:
            return strtoll(start, NULL, 10) if size < 19 else int(start[:size])
        cdef double value
        if size <= 16 and not has_power and (start[size - 1] != b"0" or start[size - 2] == b"."):
            value = PyOS_string_to_double(start, &end, NULL)
            if not 0 < abs(value) < 1e-4:  # so Python spells it the same
                return value
        return number(start[:size].decode())


def decode(Text raw):
    """The value of each item, with None for a missing one."""
    cdef Decoder decoder = Decoder()
    cdef list values = []
    cdef const uint8_t[::1] missing = None if raw.mask is None else np.array(raw.mask, np.uint8)
    cdef Py_ssize_t i
    for i in range(raw.count):
        if not raw.size(i) or (missing is not None and missing[i]):
            values.append(None)
            continue
        try:
            values.append(decoder.decode(raw.at(i), raw.size(i)))
        except _Unusual:
            values.append(json.loads(raw.at(i)[: raw.size(i)], parse_float=number))
    return values


@cython.final
cdef class Encoder:
    cdef uint8_t[::1] memory
    cdef Py_ssize_t size
    cdef object convert

    def __init__(self):
        self.memory = np.empty(1 << 16, np.uint8)

    cdef inline uint8_t* room(self, Py_ssize_t size) except NULL:
        if self.size + size >= self.memory.shape[0]:
            larger = np.empty(2 * self.size + size + 1, np.uint8)
            larger[: self.size] = np.asarray(self.memory)[: self.size]
            self.memory = larger
        return &self.memory[self.size]

    cdef inline int mark(self, uint8_t mark) except -1:
        self.room(1)[0] = mark
        self.size += 1
        return 0

    cdef int put(self, bytes text) except -1:
        memcpy(self.room(len(text)), <const char*>text, len(text))
        self.size += len(text)
        return 0

    cdef int string(self, str value) except -1:
        cdef Py_ssize_t size
        cdef const char* text
        try:
            text = PyUnicode_AsUTF8AndSize(value, &size)
        except UnicodeError:  # half of a surrogate pair
            return self.put(json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace"))
        self.mark(b'"')
        # The search reads past the text, so it runs over a copy, beyond all that may be written.
        cdef uint8_t* out = self.room(7 * size + 2 * BLOCK)
        cdef uint8_t* copy = <uint8_t*>memcpy(out + 6 * size, text, size)
        cdef const uint8_t* p = copy
        cdef const uint8_t* special
        cdef bytes escape
        copy[size] = b'"'
        while True:
            special = find_special(p)
            out = <uint8_t*>memcpy(out, p, special - p) + (special - p)
            if special == copy + size:
                break
            escape, p = ESCAPES[special[0]], special + 1
            out = <uint8_t*>memcpy(out, <const char*>escape, len(escape)) + len(escape)
        self.size = out - &self.memory[0]
        return self.mark(b'"')

    cdef int value(self, value, int depth) except -1:
        cdef bint is_first = True
        kind = type(value)
        if kind is str:
            return self.string(value)
        if kind is int or (kind is float and isfinite(value)):
            return self.put(repr(value).encode())
        if value is None or kind is bool:
            return self.put(b"null" if value is None else b"true" if value else b"false")
        if kind is float or kind is Spelled:
            return self.put((json.dumps(value) if kind is float else value.text).encode())
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested over {MAX_DEPTH:d} deep, which is the limit")
        if isinstance(value, dict):
            self.mark(b"{")
            for key, item in value.items():
                if not isinstance(key, str):
                    raise ValueError(f"the key {key!r} of a dict is not a str")
                if not is_first:
                    self.mark(b",")
                is_first = False
                self.string(key if type(key) is str else str.__str__(key))
                self.mark(b":")
                self.value(item, depth + 1)
            return self.mark(b"}")
        if isinstance(value, list):
            self.mark(b"[")
            for item in value:
                if not is_first:
                    self.mark(b",")
                is_first = False
                self.value(item, depth + 1)
            return self.mark(b"]")
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            return self.value(value.item(), depth + 1)
        if self.convert is not None:
            return self.value(self.convert(value), depth + 1)
        raise ValueError(
            f"a dict or a list holds a {kind.__name__}. It may hold only what JSON does: "
            "str, numbers, None, lists and dicts"
        )


cdef list idle = []  # an encoder, whose memory the next call can use


def encode(value, convert=None):
    """Raises ValueError for what JSON would not give back as it was, unless `convert` takes it."""
    cdef Encoder encoder = idle.pop() if idle else Encoder()
    encoder.size, encoder.convert = 0, convert
    encoder.value(value, 1)
    text = PyBytes_FromStringAndSize(<const char*>&encoder.memory[0], encoder.size)
    if encoder.memory.shape[0] < 1 << 24:
        idle.append(encoder)
    return text


def as_lines(Text items):
    """Each with a newline, end to end, and then the padding that a parser needs; and their size."""
    cdef Py_ssize_t i, at = 0, size = items.total(0, items.count) + items.count
    result = np.empty(size + BLOCK, np.uint8)
    cdef uint8_t[::1] out = result
    for i in range(items.count):
        memcpy(&out[at], items.at(i), items.size(i))
        at += items.size(i) + 1
        out[at - 1] = b"\n"
    return result, size
