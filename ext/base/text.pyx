# cython: binding=True
"""A column of byte strings that points into one buffer, and the cutting of text into one."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memchr, memcmp, memcpy

from bits cimport copy_bytes, load_head, prefetch, unlikely

import numpy as np

cdef enum:
    AHEAD = 48  # items, at which a gather prefetches


@cython.final
cdef class Text:
    """A column of text or bytes, as a batch job sees it.

    It has a length, and iterates as `str` (or `bytes`). A slice, a mask or an array of positions
    selects from it without copying, and `numpy.asarray` converts it. Item i is the bytes
    `data[spans[i, 0]:spans[i, 1]]`, decoded if `utf8`. `mask` is None, or an array that is true
    for each item that is missing; such an item iterates as None.

    >>> words = mr.Text.of(["To", "be", "NOT"], utf8=True)
    >>> words[words.sizes() > 2].lower().tolist()
    ['not']
    """

    def __init__(self, data, spans, bint utf8=False, mask=None):
        is_bytes = type(data) is np.ndarray and data.dtype == np.uint8 and data.ndim == 1
        self.data = data if is_bytes else np.frombuffer(data, np.uint8)
        self.spans = np.ascontiguousarray(spans, np.int64).reshape(-1, 2)
        self.utf8, self.mask = utf8, mask
        cdef const uint8_t[::1] memory = self.data
        cdef const int64_t[:, ::1] pairs = self.spans
        self.base = &memory[0]
        self.limit = self.base + memory.shape[0]
        self.span = <const Span*>&pairs[0, 0]
        self.count = pairs.shape[0]

    @staticmethod
    def of(items, bint utf8=False):
        """Makes a column of `items`, which are `bytes`, or `str` if `utf8`; or None."""
        mask = None
        if any(item is None for item in items):
            mask = np.array([item is None for item in items])
            items = [item or ("" if utf8 else b"") for item in items]
        items = [item.encode() for item in items] if utf8 else items
        sizes = np.fromiter(map(len, items), np.int64, len(items))
        return Text.packed(b"".join(items), sizes, utf8, mask)

    @staticmethod
    def packed(data, sizes, bint utf8=False, mask=None):
        """Makes a column of items of these `sizes`, end to end in `data`, with `utf8` and `mask`."""
        spans = np.empty((len(sizes), 2), np.int64)
        cdef int64_t[:, ::1] pairs = spans
        cdef const int64_t[:] each = np.asarray(sizes, np.int64)
        cdef int64_t i, end = 0
        for i in range(each.shape[0]):
            pairs[i, 0], pairs[i, 1] = end, end + each[i]
            end += each[i]
        return Text(data, spans, utf8, mask)

    cdef object item(self, Py_ssize_t i):
        if self.utf8:
            return PyUnicode_DecodeUTF8(<const char*>self.at(i), self.size(i), NULL)
        return PyBytes_FromStringAndSize(<const char*>self.at(i), self.size(i))

    def __len__(self):
        return self.count

    def __getitem__(self, which):
        if isinstance(which, (int, np.integer)):
            missing = self.mask is not None and self.mask[which]
            return None if missing else self.item(range(self.count)[which])
        mask = None if self.mask is None else self.mask[which]
        if type(which) is np.ndarray and which.dtype == bool and which.shape == (self.count,):
            which = np.flatnonzero(which)
        if type(which) is np.ndarray and which.dtype.kind in "iu" and which.ndim == 1:
            return Text(self.data, gather(self.spans, which), self.utf8, mask)
        return Text(self.data, self.spans[which], self.utf8, mask)

    def __iter__(self):
        return iter(self.tolist())

    def __array__(self, dtype=None, copy=None):
        plain = self.utf8 and self.mask is None
        return np.array(self.tolist(), dtype or (np.dtypes.StringDType() if plain else object))

    def __eq__(self, other):
        if isinstance(other, str) and self.utf8:
            return self.equals(other.encode(errors="surrogatepass"))
        return self.equals(other) if isinstance(other, bytes) and not self.utf8 else np.asarray(self) == other

    def __ne__(self, other):
        return ~(self == other) if isinstance(other, str | bytes) else np.asarray(self) != other

    cdef equals(self, bytes word):
        result = np.empty(self.count, bool)
        cdef uint8_t[::1] out = result.view(np.uint8)
        cdef const uint8_t* letters = word
        cdef Py_ssize_t i, size = len(word)
        cdef uint64_t head = load_head(letters, size, letters + size)
        for i in range(self.count):
            out[i] = (self.size(i) == size) & (load_head(self.at(i), self.size(i), self.limit) == head)
            if size > 8 and out[i]:
                out[i] = not memcmp(self.at(i), letters, size)
        return result if self.mask is None else result & ~self.mask

    def __reduce__(self):
        return Text.packed, (self.joined(), self.sizes(), self.utf8, self.mask)

    def __repr__(self):
        return f"Text({self[:5].tolist()}{', ...' if self.count > 5 else ''})"

    def tolist(self):
        """The items, as a list of `str` or `bytes`."""
        if self.mask is None:
            return [self.item(i) for i in range(self.count)]
        return [None if missing else self.item(i) for i, missing in enumerate(self.mask.tolist())]

    def sizes(self):
        """The length of each item, in bytes."""
        result = np.empty(self.count, np.int64)
        cdef int64_t[::1] out = result
        cdef Py_ssize_t i
        for i in range(self.count):
            out[i] = self.size(i)
        return result

    def joined(self):
        """The items' bytes, end to end, in a new array."""
        cdef Py_ssize_t i
        result = np.empty(self.total(0, self.count), np.uint8)
        cdef uint8_t[::1] memory = result
        cdef uint8_t* out = &memory[0]
        with nogil:
            for i in range(self.count):
                prefetch(self.at(min(i + AHEAD, self.count - 1)))
                copy_bytes(out, self.at(i), self.size(i))
                out += self.size(i)
        return result

    def lower(self):
        """A column of the items' `lower()`."""
        lowered = self.copy()
        cdef uint8_t[::1] letters = lowered.data
        cdef uint8_t* letter = &letters[0]
        cdef uint8_t seen = 0
        cdef Py_ssize_t i, size = letters.shape[0]
        for i in range(size):
            seen |= letter[i]
            letter[i] += 32 * (<uint8_t>(letter[i] - 65) < 26)
        if seen < 128 or not self.utf8:
            return lowered
        beyond_ascii = np.flatnonzero(lowered.data >= 128)
        others = np.unique(np.searchsorted(lowered.spans[:, 1], beyond_ascii, "right"))
        mended = Text.of([item and item.lower() for item in self[others]], True)
        lowered.spans[others] = mended.spans + size
        return Text(np.concatenate([lowered.data, mended.data]), lowered.spans, True, lowered.mask)

    def copy(self):
        """The same items in memory of their own, to keep after the batch has passed."""
        mask = None if self.mask is None else self.mask.copy()
        return Text.packed(self.joined(), self.sizes(), self.utf8, mask)


ctypedef fused position:
    uint16_t
    int32_t
    int64_t


def gather(array, rows):
    """`array[rows]`, with prefetching. The array is contiguous, and holds no objects."""
    if not len(array) or not array.nbytes or not len(rows):
        return array[rows]
    result = np.empty((len(rows), *array.shape[1:]), array.dtype)
    cdef const uint8_t[::1] source = array.reshape(-1).view(np.uint8)
    cdef uint8_t[::1] out = result.reshape(-1).view(np.uint8)
    cdef int64_t count = len(array), size = source.shape[0] // count
    rows = np.ascontiguousarray(rows)
    if rows.dtype == np.int32:
        gather_by[int32_t](&source[0], count, size, rows, &out[0])
    elif rows.dtype == np.uint16:
        gather_by[uint16_t](&source[0], count, size, rows, &out[0])
    else:
        gather_by[int64_t](&source[0], count, size, rows.astype(np.int64, copy=False), &out[0])
    return result


cdef int gather_by(
    const uint8_t* source, int64_t count, int64_t size, const position[::1] rows, uint8_t* out
) except -1:
    cdef int64_t done, n = rows.shape[0]
    if size == 8:  # a constant size makes each copy one instruction
        done = gather_items(source, count, 8, &rows[0], n, out)
    elif size == 16:
        done = gather_items(source, count, 16, &rows[0], n, out)
    elif size == 4:
        done = gather_items(source, count, 4, &rows[0], n, out)
    elif size == 2:
        done = gather_items(source, count, 2, &rows[0], n, out)
    else:
        done = gather_items(source, count, size, &rows[0], n, out)
    if done < n:
        raise IndexError(f"index {rows[done]} is out of bounds for a column of {count}")
    return 0


cdef inline int64_t gather_items(
    const uint8_t* source, int64_t count, int64_t size, const position* rows, int64_t n, uint8_t* out
) noexcept nogil:
    """Stops at a row that is out of bounds. Returns how many it has copied."""
    cdef int64_t i, row
    cdef bint is_far = count * size > 1 << 19
    for i in range(n):
        if is_far:
            prefetch(source + size * rows[min(i + AHEAD, n - 1)])
        row = rows[i] + (count if rows[i] < 0 else 0)
        if unlikely(<uint64_t>row >= <uint64_t>count):
            return i
        memcpy(out + size * i, source + size * row, size)
    return n


def without_head(Text column, int64_t size):
    """The items less their first `size` bytes, in spans of their own."""
    spans = np.empty((column.count, 2), np.int64)
    cdef int64_t[:, ::1] out = spans
    cdef Py_ssize_t i
    for i in range(column.count):
        out[i, 0], out[i, 1] = column.span[i].start + size, column.span[i].stop
    return Text(column.data, spans)


def padded(Text column, Py_ssize_t width):
    """The items as NumPy's fixed-width strings. None may be wider."""
    result = np.zeros((column.count, width), np.uint8)
    cdef uint8_t[:, ::1] out = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(column.count):
            memcpy(&out[i, 0], column.at(i), min(width, column.size(i)))
    return result.view(f"S{width}")[:, 0]


def split_lines(const uint8_t[::1] text, int64_t[:, ::1] spans, bint strip_returns):
    """Lists the spans of the first lines of a text that ends in a newline.

    Returns how many, and the offset of the first line that did not fit in `spans`.
    """
    cdef Py_ssize_t count = 0, start = 0, stop, size = text.shape[0]
    with nogil:
        while start < size and count < spans.shape[0]:
            stop = <const uint8_t*>memchr(&text[start], b"\n", size - start) - &text[0]
            spans[count, 0] = start
            spans[count, 1] = stop - (strip_returns and stop > start and text[stop - 1] == b"\r")
            start = stop + 1
            count += 1
    return count, start


def unshuffle(const uint8_t[::1] planes, Py_ssize_t width):
    """Undoes HDF5's and Zarr's shuffle, which stores byte 0 of every item, then byte 1, and so on."""
    result = np.empty(planes.shape[0], np.uint8)
    cdef uint8_t[::1] out = result
    with nogil:
        if width == 4:  # a constant width lets the compiler use vectors
            interleave(&planes[0], &out[0], planes.shape[0] // 4, 4)
        elif width == 8:
            interleave(&planes[0], &out[0], planes.shape[0] // 8, 8)
        elif width == 2:
            interleave(&planes[0], &out[0], planes.shape[0] // 2, 2)
        else:
            interleave(&planes[0], &out[0], planes.shape[0] // width, width)
    return result


cdef inline void interleave(const uint8_t* planes, uint8_t* out, Py_ssize_t count, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t i, byte
    for i in range(count):
        for byte in range(width):
            out[i * width + byte] = planes[byte * count + i]
