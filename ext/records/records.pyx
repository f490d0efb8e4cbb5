"""Records as they are stored and shuffled: two varint lengths, the key, and the value."""

cimport cython
from libc.errno cimport EIO, errno
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy
from posix.unistd cimport pread

from bits cimport copy_bytes, hash_bytes, mix, likely, prefetch, unlikely
from mpimr._ext.text cimport Text

import os

import numpy as np

cdef enum:
    MOST_LENGTHS = 16  # bytes that the two lengths of a record can take
    AHEAD = 4096  # the prefetch distance, in bytes


cdef inline uint8_t* put_length(uint8_t* out, uint64_t n) noexcept nogil:
    while n >= 128:
        out[0] = n | 128
        out += 1
        n >>= 7
    out[0] = n
    return out + 1


cdef inline int64_t get_length(const uint8_t* data, int64_t* at, int64_t stop) noexcept nogil:
    """Reads a varint. One that is cut off by `stop` reads as more than is left."""
    cdef int64_t n = 0
    cdef int shift = 0
    if likely(at[0] < stop and data[at[0]] < 128):
        at[0] += 1
        return data[at[0] - 1]
    while at[0] < stop and shift < 56:
        n |= <int64_t>(data[at[0]] & 127) << shift
        at[0] += 1
        if data[at[0] - 1] < 128:
            return n
        shift += 7
    return stop + 1


@cython.final
cdef class RunBuilder:
    """Collects records in a reused buffer, and then groups them by partition."""

    cdef uint8_t[::1] data
    cdef int32_t[::1] parts
    cdef int64_t[::1] stops
    cdef readonly Py_ssize_t count, size

    def __init__(self, Py_ssize_t capacity):
        self.data = np.empty(capacity, np.uint8)
        self.parts = np.empty(capacity // 16 + 1, np.int32)
        self.stops = np.empty(capacity // 16 + 1, np.int64)

    def add(self, Text keys, Text values, const int32_t[::1] parts, Py_ssize_t first):
        """Adds records from `first` on while there is room. Returns the index of the next."""
        cdef Py_ssize_t i, key, value, size = self.size, count = self.count
        cdef Py_ssize_t stop = min(keys.count, first + self.parts.shape[0] - count)
        cdef uint8_t* data = &self.data[0]
        cdef int64_t* stops = &self.stops[0]
        cdef uint8_t* out
        for i in range(first, stop):
            key, value = keys.size(i), values.size(i)
            if unlikely(size + key + value + MOST_LENGTHS > self.data.shape[0]):
                if count:
                    break
                self.data = np.empty(key + value + MOST_LENGTHS, np.uint8)  # a record is never cut
                data = &self.data[0]
            out = put_length(put_length(data + size, key), value)
            copy_bytes(out, keys.at(i), key)
            copy_bytes(out + key, values.at(i), value)
            stops[count] = size = out + key + value - data
            count += 1
        memcpy(&self.parts[self.count], &parts[first], (count - self.count) * sizeof(int32_t))
        first += count - self.count
        self.size, self.count = size, count
        return first

    def drain(self, Py_ssize_t partitions, uint8_t[::1] out):
        """Moves the records to `out`, and returns the bytes and records of each partition."""
        totals = np.zeros((2, partitions), np.int64)
        cdef int64_t[::1] sizes = totals[0], counts = totals[1]
        cdef int64_t[::1] cursors = np.empty(partitions, np.int64)
        cdef const int32_t* parts = &self.parts[0]
        cdef const int64_t* stops = &self.stops[0]
        cdef const uint8_t* data = &self.data[0]
        cdef Py_ssize_t i, start = 0, size, at, count = self.count
        if partitions == 1:
            sizes[0], counts[0], count = self.size, self.count, 0
            memcpy(&out[0], data, self.size)
        with nogil:
            for i in range(count):
                sizes[parts[i]] += stops[i] - start
                counts[parts[i]] += 1
                start = stops[i]
            start = 0
            for i in range(partitions):
                cursors[i] = start
                start += sizes[i]
            start = 0
            for i in range(count):
                size, at = stops[i] - start, cursors[parts[i]]
                cursors[parts[i]] = at + size
                copy_bytes(&out[at], data + start, size)
                start += size
        self.count = self.size = 0
        return totals[0], totals[1]


def scan(const uint8_t[::1] data, const int64_t[::1] starts, const int64_t[::1] stops, Py_ssize_t most):
    """Finds up to `most` whole records in extents of `data`, without copying them.

    Returns their keys and values, and how far the last extent was read.
    """
    spans = np.empty((2, most, 2), np.int64)
    cdef int64_t[:, :, ::1] out = spans
    cdef Py_ssize_t extent, count = 0
    cdef int64_t at, done = 0, key, value
    with nogil:
        for extent in range(starts.shape[0]):
            at = done = starts[extent]
            while at < stops[extent] and count < most:
                # Each record says where the next is, so the processor cannot fetch ahead by itself.
                prefetch(&data[0] + at + AHEAD)
                prefetch(&data[0] + at + AHEAD + 64)
                key = get_length(&data[0], &at, stops[extent])
                value = get_length(&data[0], &at, stops[extent])
                if at + key + value > stops[extent]:
                    break
                out[0, count, 0], out[0, count, 1] = at, at + key
                out[1, count, 0], out[1, count, 1] = at + key, at + key + value
                at = done = at + key + value
                count += 1
    return Text(data, spans[0, :count]), Text(data, spans[1, :count]), done


def running_weights(Text keys, Text values, int64_t start, int64_t cost):
    """The total weight after each record, if one weighs its bytes and `cost` more."""
    result = np.empty(keys.count, np.int64)
    cdef int64_t[::1] out = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(keys.count):
            start += keys.size(i) + values.size(i) + cost
            out[i] = start
    return result


def hash_partitions(Text keys, uint64_t partitions):
    result = np.empty(keys.count, np.int32)
    cdef int32_t[::1] out = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(keys.count):
            out[i] = (hash_bytes(keys.at(i), keys.size(i), keys.limit) >> 32) * partitions >> 32
    return result


def hashes(Text items, uint64_t seed):
    result = np.empty(items.count, np.int64)
    cdef int64_t[::1] out = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(items.count):
            out[i] = mix(hash_bytes(items.at(i), items.size(i), items.limit) + mix(seed, 0), 1)
    return result


def hash_as_java(Text items, int32_t[::1] hashes):
    """Continues each hash over its item's signed bytes, as Hadoop's partitioners do."""
    cdef Py_ssize_t i, at
    cdef uint32_t hash
    with nogil:
        for i in range(items.count):
            hash = hashes[i]
            for at in range(items.size(i)):
                hash = 31 * hash + <int8_t>items.at(i)[at]
            hashes[i] = hash


def copy_extents(
    const uint8_t[::1] source, const int64_t[::1] starts, const int64_t[::1] sizes,
    uint8_t[::1] out, const int64_t[::1] places,
):
    cdef Py_ssize_t i
    with nogil:
        for i in range(starts.shape[0]):
            memcpy(&out[places[i]], &source[starts[i]], sizes[i])


def read_extents(
    int file, const int64_t[::1] starts, const int64_t[::1] sizes,
    uint8_t[::1] out, const int64_t[::1] places,
):
    cdef Py_ssize_t i, done, got
    for i in range(starts.shape[0]):
        done = 0
        while done < sizes[i]:
            got = pread(file, &out[places[i] + done], sizes[i] - done, starts[i] + done)
            if got <= 0:
                raise OSError(errno if got else EIO, os.strerror(errno if got else EIO))
            done += got


cdef extern from * nogil:
    """
    #include <fcntl.h>
    #ifdef SYNC_FILE_RANGE_WRITE
    #define write_back(descriptor) sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WRITE)
    #else
    #define write_back(descriptor) 0
    #endif
    """
    int write_back(int descriptor)


def start_writing(int descriptor):
    """Has Linux start to put a file's changed pages on the disk. A later sync reports any error."""
    with nogil:
        write_back(descriptor)
