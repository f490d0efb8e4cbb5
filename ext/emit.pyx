"""Buffers what a per-record function yields into typed columns."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from mpimr._ext.text cimport Text

import numpy as np

cdef enum Kind:
    INT
    FLOAT
    TEXT
    BYTES
    ARRAY

cdef dict KINDS = {"int": INT, "float": FLOAT, "text": TEXT, "bytes": BYTES}


@cython.final
cdef class Column:
    cdef Kind kind
    cdef object dtype, shape
    cdef uint8_t[::1] data
    cdef int64_t[::1] sizes
    cdef Py_ssize_t size

    def __init__(self, field, Py_ssize_t rows):
        self.kind = ARRAY if field.shape else <Kind>KINDS[field.kind]
        self.dtype, self.shape = np.float64 if field.kind == "float" else np.int64, field.shape
        self.data = np.empty(8 * rows, np.uint8)
        self.sizes = np.empty(rows, np.int64)

    cdef inline int put(self, const void* item, Py_ssize_t size, Py_ssize_t row) except -1:
        if self.size + size > self.data.shape[0]:
            self.data = np.resize(self.data, 2 * (self.size + size))
        memcpy(&self.data[self.size], item, size)
        self.size += size
        self.sizes[row] = size
        return True

    cdef inline int append(self, item, Py_ssize_t row) except -1:
        """False if the item is not of this column's type."""
        cdef int64_t integer
        cdef double real
        cdef const char* text
        cdef Py_ssize_t size
        cdef const uint8_t[::1] lanes
        if self.kind == INT and (isinstance(item, int) or isinstance(item, (np.integer, np.bool_))):
            integer = item if isinstance(item, int) else int(item)
            return self.put(&integer, 8, row)
        if self.kind == TEXT and isinstance(item, str):
            text = PyUnicode_AsUTF8AndSize(item, &size)
            return self.put(text, size, row)
        if self.kind == FLOAT and (isinstance(item, float) or isinstance(item, np.floating)):
            real = item
            return self.put(&real, 8, row)
        if self.kind == BYTES and isinstance(item, bytes):
            return self.put(PyBytes_AS_STRING(item), PyBytes_GET_SIZE(item), row)
        if self.kind == ARRAY and isinstance(item, np.ndarray) and item.shape == self.shape:
            if item.dtype.kind in ("f" if self.dtype is np.float64 else "iub"):
                if item.dtype == np.uint64 and item.max() >> 63:
                    raise OverflowError
                lanes = np.ascontiguousarray(item, self.dtype).reshape(-1).view(np.uint8)
                return self.put(&lanes[0], lanes.shape[0], row)
        return False

    cdef take(self, Py_ssize_t rows):
        data, self.size = np.asarray(self.data)[: self.size], 0
        if self.kind in (TEXT, BYTES):
            return Text.packed(data, np.asarray(self.sizes)[:rows], self.kind == TEXT)
        return data.view(self.dtype).reshape(rows, *self.shape)


@cython.final
cdef class Emitter:
    """Passes (key, value) pairs to `deliver(columns, origins)` a batch at a time.

    `admit(pair)` is shown the first pair, and returns its schema. It is shown any later pair
    that does not fit, and raises. A pair's origin is the number of the call that yielded it.
    """

    cdef object admit, deliver
    cdef list columns
    cdef Py_ssize_t keys, values, rows, size, most_rows, most_bytes
    cdef bint key_is_tuple, value_is_tuple
    cdef int64_t[::1] origins
    cdef readonly Py_ssize_t call

    def __init__(self, admit, deliver, Py_ssize_t most_bytes):
        self.admit, self.deliver = admit, deliver
        self.most_bytes, self.most_rows = most_bytes, most_bytes // 32 + 1
        self.origins = np.empty(self.most_rows, np.int64)

    cdef begin(self, pair):
        schema = self.admit(pair)
        self.columns = [Column(field, self.most_rows) for field in schema.fields]
        self.keys, self.key_is_tuple = len(schema.key.fields), schema.key.is_tuple
        self.values, self.value_is_tuple = len(schema.value.fields), schema.value.is_tuple

    cdef inline int put(self, item, Py_ssize_t first, Py_ssize_t count, bint is_tuple) except -1:
        cdef Py_ssize_t i
        if not is_tuple:
            return (<Column>self.columns[first]).append(item, self.rows) if count else item is None
        if not isinstance(item, tuple) or len(<tuple>item) != count:
            return False
        for i in range(count):
            if not (<Column>self.columns[first + i]).append((<tuple>item)[i], self.rows):
                return False
        return True

    def run(self, calls):
        """Drains each of `calls`: the generators that a user's function returned."""
        cdef Py_ssize_t i, size
        cdef bint fits
        self.call = 0
        for pairs in calls:
            for pair in () if pairs is None else pairs:
                if self.columns is None:
                    self.begin(pair)
                try:
                    fits = (
                        isinstance(pair, tuple) and len(<tuple>pair) == 2
                        and self.put((<tuple>pair)[0], 0, self.keys, self.key_is_tuple)
                        and self.put((<tuple>pair)[1], self.keys, self.values, self.value_is_tuple)
                    )
                except (OverflowError, UnicodeEncodeError):
                    fits = False
                if not fits:
                    self.admit(pair)
                    raise TypeError(f"cannot store {pair!r}")
                self.origins[self.rows] = self.call
                self.rows += 1
                size = 0
                for i in range(len(self.columns)):
                    size += (<Column>self.columns[i]).size
                if self.rows == self.most_rows or size > self.most_bytes:
                    self.flush()
            self.call += 1

    def flush(self):
        rows, self.rows = self.rows, 0
        if rows:
            columns = [(<Column>column).take(rows) for column in self.columns]
            self.deliver(columns, np.asarray(self.origins)[:rows])
