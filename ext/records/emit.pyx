"""Buffers what a per-record function yields into typed columns."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from mpimr._ext.text cimport Text

import math
from datetime import UTC, date, datetime, timedelta

import numpy as np

from mpimr._ext.json_values import encode

cdef extern from * nogil:
    """
    #include <time.h>
    #ifndef CLOCK_MONOTONIC_COARSE
    #define CLOCK_MONOTONIC_COARSE CLOCK_MONOTONIC
    #endif
    /* Seconds, to a few milliseconds. It is quick enough to be read after every record. */
    static inline double rough_time(void)
    {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
        return now.tv_sec + 1e-9 * now.tv_nsec;
    }
    """
    double rough_time()

cdef enum Kind:
    INT
    FLOAT
    TEXT
    BYTES
    BOOL
    UINT64
    DATE
    DATETIME
    INTS
    FLOATS
    LIST
    TEXTS
    DICT
    JSON
    NONE
    NARROW
    ARRAY

cdef list KINDS = "int float text bytes bool uint64 date datetime ints floats list texts dict json none".split()
cdef object INTEGERS = (np.signedinteger, np.bool_, np.uint8, np.uint16, np.uint32)  # that int64 holds
cdef object EPOCH = datetime(1970, 1, 1), EPOCH_UTC = datetime(1970, 1, 1, tzinfo=UTC)
cdef object MICROSECOND = timedelta(microseconds=1)
cdef int64_t EPOCH_DAY = date(1970, 1, 1).toordinal()


@cython.final
cdef class Column:
    cdef Kind kind
    cdef object field, dtype
    cdef uint8_t[::1] data, missing
    cdef int64_t[::1] sizes
    cdef Py_ssize_t size, item_size, longest_list, last_row
    cdef bint has_missing

    def __init__(self, field, Py_ssize_t rows, Py_ssize_t longest_list):
        self.kind = ARRAY if field.shape else <Kind>KINDS.index(field.kind) if field.kind in KINDS else NARROW
        self.field, self.dtype = field, field.dtype
        self.item_size = self.dtype.itemsize * math.prod(field.shape) if field.is_array else 0
        self.data, self.missing = np.empty(8 * rows, np.uint8), np.zeros(rows, np.uint8)
        self.sizes, self.longest_list = np.empty(rows, np.int64), longest_list
        self.last_row = -1

    cdef inline uint8_t* reserve(self, Py_ssize_t size, Py_ssize_t row) except NULL:
        if self.size + size >= self.data.shape[0]:
            self.data = np.resize(self.data, 2 * (self.size + size))
        self.size += size
        self.sizes[row], self.last_row = size, row
        return &self.data[self.size - size]

    cdef inline int put(self, const void* item, Py_ssize_t size, Py_ssize_t row) except -1:
        memcpy(self.reserve(size, row), item, size)
        return True

    cdef int put_array(self, array, Py_ssize_t row) except -1:
        cdef const uint8_t[::1] lanes = array.reshape(-1).view(np.uint8)
        return self.put(&lanes[0], lanes.shape[0], row)

    cdef int put_bytes(self, bytes data, Py_ssize_t row) except -1:
        return self.put(PyBytes_AS_STRING(data), PyBytes_GET_SIZE(data), row)

    cdef inline int append(self, item, Py_ssize_t row) except -1:
        """False if the item is not of this column's type."""
        cdef int64_t integer
        cdef double real
        cdef uint8_t truth
        cdef const char* text
        cdef Py_ssize_t size
        if self.kind == INT and (isinstance(item, int) or isinstance(item, INTEGERS)):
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
        if self.kind == BOOL and (item is True or item is False or type(item) is np.bool_):
            truth = bool(item)
            return self.put(&truth, 1, row)
        if item is None:
            memset(self.reserve(self.item_size, row), 0, self.item_size)
            self.missing[row] = self.has_missing = True
            return True
        return self.append_other(item, row)

    cdef int append_other(self, item, Py_ssize_t row) except -1:
        cdef int64_t integer
        cdef uint64_t unsigned
        cdef double real
        if self.kind == FLOAT and isinstance(item, int) and abs(item) <= 2.0**53:
            real = item
            return self.put(&real, 8, row)
        if self.kind == UINT64 and isinstance(item, (int, np.integer)):
            unsigned = int(item)
            return self.put(&unsigned, 8, row)
        if self.kind == NARROW and type(item) is self.dtype.type:
            return self.put_bytes(item.tobytes(), row)
        if self.kind == ARRAY and type(item) is np.ndarray and item.shape == self.field.shape:
            fits = item.dtype == self.dtype or self.widens(item.dtype)
            return fits and self.put_array(np.ascontiguousarray(item, self.dtype), row)
        if self.kind == JSON or (self.kind == DICT and isinstance(item, dict)):
            return self.put_bytes(encode(item), row)
        if self.kind == TEXTS and isinstance(item, list):
            "".join(item).encode()  # which checks each item's type and characters
            return self.put_bytes(encode(item), row)
        if self.kind == DATE and type(item) is date:
            integer = item.toordinal() - EPOCH_DAY
            return self.put(&integer, 8, row)
        if self.kind == DATETIME and type(item) is datetime:
            integer = (item - (EPOCH if item.utcoffset() is None else EPOCH_UTC)) // MICROSECOND
            return self.put(&integer, 8, row)
        if self.kind in (INTS, FLOATS, LIST) and isinstance(item, list) and len(item) <= self.longest_list:
            wanted = int if self.kind == INTS else float if self.kind == FLOATS else None
            if all(type(number) is wanted for number in item):
                return self.put_array(np.array(item, self.dtype), row)
        return False

    cdef bint widens(self, dtype):
        """Whether it is of 64 bits, and takes these narrow numbers with no further check."""
        kinds = "f" if self.field.kind == "float" else "biu" if self.field.kind == "int" else ""
        return dtype.itemsize < 8 and dtype.kind in kinds

    cdef void drop_last(self, Py_ssize_t row) noexcept:
        """Takes back what went in for this row, if anything did."""
        if self.last_row == row:
            self.size, self.missing[row], self.last_row = self.size - self.sizes[row], False, -1

    cdef take(self, Py_ssize_t rows):
        data, self.size, mask = np.asarray(self.data)[: self.size], 0, None
        self.last_row = -1
        if self.has_missing and np.asarray(self.missing)[:rows].any():
            mask = np.asarray(self.missing)[:rows].astype(bool)
            self.missing[:], self.has_missing = 0, False
        if not self.item_size:
            return self.field.column(Text.packed(data, np.asarray(self.sizes)[:rows], False, mask))
        values = data.view(self.dtype).reshape(rows, *self.field.shape)
        if mask is None:
            return values
        return np.ma.MaskedArray(values, mask.repeat(math.prod(self.field.shape)).reshape(values.shape))


@cython.final
cdef class Emitter:
    """Passes (key, value) pairs to `deliver(schema, columns, origins)` a batch at a time.

    A pair that does not fit the schema so far is shown to `admit(pair, schema)`. That raises, or
    returns the schema with the types that the pair has shown, and the pair in those types.
    `recast(column, old, new)` gives the items of a buffered column whose type has so changed.
    A pair's origin is `call`: the number of the call that yielded it.

    With `keep`, which copies a pair, a call that raises can be taken back: before any of its pairs
    is passed on or learned from, it is run to its end.
    """

    cdef object admit, recast, deliver, schema
    cdef list columns
    cdef Py_ssize_t keys, values, rows, most_rows, most_bytes, longest_list
    cdef bint key_is_tuple, value_is_tuple
    cdef int64_t[::1] origins
    cdef Py_ssize_t first_row  # of the present call
    cdef public Py_ssize_t call
    cdef public object keep
    cdef readonly bint is_storing  # if so, an exception is not the call's own

    def __init__(self, admit, recast, deliver, Py_ssize_t most_bytes, Py_ssize_t longest_list):
        self.admit, self.recast, self.deliver, self.longest_list = admit, recast, deliver, longest_list
        self.most_bytes, self.most_rows = most_bytes, most_bytes // 32 + 1
        self.origins = np.empty(self.most_rows, np.int64)
        self.columns = []

    cdef list columns_for(self, part, list old):
        """The columns of a key or a value. `old` is empty if it has been None until now."""
        return [self.column_for(field, old[n] if old else None) for n, field in enumerate(part.fields)]

    cdef Column column_for(self, field, Column old):
        if old is not None and old.field == field:
            return old
        column = Column(field, self.most_rows, self.longest_list)
        if self.rows:
            items = [None] * self.rows if old is None else self.recast(old.take(self.rows), old.field, field)
            for row, item in enumerate(items):
                if not column.append(item, row):
                    raise TypeError(f"cannot store {item!r}")
        return column

    cdef drop_unfinished(self):
        """Part of a pair may have gone in."""
        cdef Column column
        for column in self.columns:
            column.drop_last(self.rows)

    cdef learn(self, pair):
        self.drop_unfinished()
        schema, pair = self.admit(pair, self.schema)
        keys = self.columns_for(schema.key, self.columns[: self.keys])
        values = self.columns_for(schema.value, self.columns[self.keys :])
        self.schema, self.columns, self.keys, self.values = schema, keys + values, len(keys), len(values)
        self.key_is_tuple, self.value_is_tuple = schema.key.is_tuple, schema.value.is_tuple
        if not self.put_pair(pair):
            raise TypeError(f"cannot store {pair!r}")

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

    cdef inline int put_pair(self, pair) except -1:
        try:
            return (
                self.schema is not None and isinstance(pair, tuple) and len(<tuple>pair) == 2
                and self.put((<tuple>pair)[0], 0, self.keys, self.key_is_tuple)
                and self.put((<tuple>pair)[1], self.keys, self.values, self.value_is_tuple)
            )
        except (OverflowError, TypeError, ValueError):
            return False

    cdef inline bint end_row(self) noexcept:
        self.origins[self.rows] = self.call
        self.rows += 1
        return self.is_full()

    cdef inline bint is_full(self) noexcept:
        cdef Py_ssize_t i, size = 0
        for i in range(len(self.columns)):
            size += (<Column>self.columns[i]).size
        return self.rows == self.most_rows or size > self.most_bytes

    def run(self, calls, double seconds):
        """Drains each of `calls`, the generators that a user's function returned, for so long."""
        cdef double end = rough_time() + seconds
        self.first_row = self.rows
        for pairs in calls:
            pairs = iter(pairs)
            for pair in pairs:
                if not self.put_pair(pair):
                    self.store([pair], pairs)
                elif self.end_row():
                    self.store([], pairs)
            self.call, self.first_row = self.call + 1, self.rows
            if rough_time() > end:
                return

    cdef store(self, list pairs, later):
        """The slow way: for a full buffer, or a pair of another type."""
        self.drop_unfinished()
        if self.keep is not None:
            pairs = [*map(self.keep, pairs), *map(self.keep, later)]
        self.is_storing = True
        if self.is_full():
            self.flush()
        for pair in pairs:
            if not self.put_pair(pair):
                self.learn(pair)
            if self.end_row():
                self.flush()
        self.is_storing = False

    def take_back(self):
        """Drops what the present call has yielded, and goes on to the next."""
        cdef Column column
        while self.rows > self.first_row:
            self.rows -= 1
            for column in self.columns:
                column.last_row = self.rows
                column.drop_last(self.rows)
        self.call += 1

    def flush(self):
        rows, self.rows = self.rows, 0
        if rows:
            columns = [(<Column>column).take(rows) for column in self.columns]
            self.deliver(self.schema, columns, np.asarray(self.origins)[:rows])
