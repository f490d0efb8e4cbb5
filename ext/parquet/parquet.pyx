"""The loops of Parquet's encodings."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memcmp, memcpy

from bits cimport copy_bytes, load32, load64, load_head, store32

from mpimr._ext.text cimport Text

import numpy as np

cdef extern from "base/bits.h":
    ctypedef unsigned long long uint128

cdef enum:
    SHORTEST_RUN = 24
    MOST_GROUPS = 63  # of 8 packed numbers, so that their count takes one byte


cdef inline int64_t compare(Text text, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    cdef int order = memcmp(text.at(i), text.at(j), min(text.size(i), text.size(j)))
    return order if order else text.size(i) - text.size(j)


def extremes(Text text):
    """The bytes of the least and of the greatest item. There must be an item."""
    cdef Py_ssize_t i, least = 0, greatest = 0
    for i in range(1, text.count):
        if compare(text, i, greatest) > 0:
            greatest = i
        elif compare(text, i, least) < 0:
            least = i
    return text.at(least)[:text.size(least)], text.at(greatest)[:text.size(greatest)]


def encode_strings(Text text):
    """Parquet's PLAIN encoding: each item after its size."""
    result = np.empty(text.sizes().sum() + 4 * text.count, np.uint8)
    cdef uint8_t[::1] memory = result
    cdef uint8_t* out = &memory[0]
    cdef Py_ssize_t i
    for i in range(text.count):
        store32(out, text.size(i))
        copy_bytes(out + 4, text.at(i), text.size(i))
        out += 4 + text.size(i)
    return result


def encode_runs(const uint16_t[::1] numbers, int width):
    """Parquet's RLE encoding: runs of one number, and between them groups of 8 of `width` bits."""
    cdef Py_ssize_t run, i = 0, count = numbers.shape[0]
    result = np.empty((count // 8 + 1) * (width + 1) + 32, np.uint8)
    cdef uint8_t[::1] memory = result
    cdef uint8_t* out = &memory[0]
    cdef uint8_t* header = NULL  # of the groups being packed
    while i < count:
        run = 1
        while i + run < count and numbers[i + run] == numbers[i]:
            run += 1
        if run >= SHORTEST_RUN:
            out = put_varint(out, 2 * run)
            store32(out, numbers[i])
            out, header, i = out + (width + 7) // 8, NULL, i + run
            continue
        if header == NULL or header[0] >> 1 == MOST_GROUPS:
            header, out = out, out + 1
            header[0] = 1
        header[0] += 2
        pack_group(&numbers[i], min(count - i, 8), width, out)
        out, i = out + width, i + 8
    return result[:out - &memory[0]]


cdef inline uint8_t* put_varint(uint8_t* out, uint64_t number) noexcept nogil:
    while number >= 128:
        out[0] = number | 128
        out, number = out + 1, number >> 7
    out[0] = number
    return out + 1


cdef inline void pack_group(
    const uint16_t* numbers, int count, int width, uint8_t* out
) noexcept nogil:
    """Writes 16 bytes, of which the first `width` matter."""
    cdef uint128 bits = 0
    cdef int i
    for i in range(count):
        bits |= <uint128>numbers[i] << i * width
    memcpy(out, &bits, 16)


def find_strings(const uint8_t[::1] data, Py_ssize_t most):
    """The spans of the first PLAIN strings, as far as they lie within `data`."""
    result = np.empty((min(most, data.shape[0] // 4), 2), np.int64)
    cdef int64_t[:, ::1] spans = result
    cdef int64_t count = 0, at = 0, size = data.shape[0]
    while count < spans.shape[0] and at + 4 <= size:
        spans[count, 0] = at + 4
        at += 4 + <int64_t>load32(&data[at])
        spans[count, 1] = at
        count += at <= size
    return result[:count]


cdef class RunDecoder:
    """Reads the RLE encoding a part at a time, as a few bytes may hold millions of numbers."""

    cdef const uint8_t[::1] data
    cdef int64_t width
    cdef int64_t end  # of the current run, in `data`
    cdef int64_t left  # of its numbers
    cdef int64_t bit  # where the next one starts if they are packed, or else -1
    cdef uint64_t repeated

    def __init__(self, const uint8_t[::1] data, int width):
        if not 0 <= width <= 31:
            raise ValueError
        self.data, self.width = data, width

    def read(self, Py_ssize_t count):
        """Raises ValueError if there are not so many."""
        result = np.empty(count, np.int32)
        cdef int32_t[::1] numbers = result
        cdef int32_t* out = &numbers[0]
        cdef int64_t i, some
        while count:
            if not self.left:
                self.start_run()
            some = min(count, self.left)
            if self.bit < 0:
                for i in range(some):
                    out[i] = self.repeated
            else:
                self.unpack(out, some)
            out, count, self.left = out + some, count - some, self.left - some
        return result

    cdef void unpack(self, int32_t* out, int64_t count) noexcept:
        cdef const uint8_t* data = &self.data[0]
        cdef const uint8_t* limit = data + self.data.shape[0]
        cdef const uint8_t* first
        cdef int64_t i, bit = self.bit, width = self.width
        cdef uint64_t mask = (1ULL << width) - 1
        cdef uint64_t word
        if self.end + 8 <= self.data.shape[0]:
            for i in range(0, count - 3 if width <= 14 else 0, 4):
                word = load64(data + (bit >> 3)) >> (bit & 7)
                out[i], out[i + 1] = word & mask, word >> width & mask
                out[i + 2], out[i + 3] = word >> 2 * width & mask, word >> 3 * width & mask
                bit += 4 * width
            for i in range(count & ~3 if width <= 14 else 0, count):
                out[i] = load64(data + (bit >> 3)) >> (bit & 7) & mask
                bit += width
        else:
            for i in range(count):
                first = data + (bit >> 3)
                out[i] = load_head(first, limit - first, limit) >> (bit & 7) & mask
                bit += width
        self.bit = bit

    cdef int start_run(self) except -1:
        cdef int64_t header = 0, shift = 0, at = self.end, size = self.data.shape[0]
        while shift == 0 or self.data[at - 1] >= 128:
            if at >= size or shift > 28:
                raise ValueError
            header |= <int64_t>(self.data[at] & 127) << shift
            at, shift = at + 1, shift + 7
        if header & 1:
            self.left, self.bit = 8 * (header >> 1), 8 * at
            self.end = at + self.width * (header >> 1)
            if self.end > size:  # some writers do not fill up the last group
                self.left, self.end = 8 * (size - at) // self.width, size
        else:
            self.left, self.bit, self.end = header >> 1, -1, at + (self.width + 7) // 8
            if self.end > size:
                raise ValueError
            self.repeated = load_head(&self.data[at], self.end - at, &self.data[0] + size)
            if self.repeated >> self.width:
                raise ValueError
        return 0
