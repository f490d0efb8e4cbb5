"""The compiled combiner: tables that number keys, and folds over those numbers."""

cimport cython
from libc.math cimport isfinite
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memset

from bits cimport as_bits, hash_bytes, prefetch, unlikely
from mpimr._ext.text cimport Text

import math

import numpy as np

cdef extern from "records/keys.h" nogil:
    enum: NARROW, WIDE, AHEAD

    ctypedef struct Keys:
        uint64_t* slots
        int words, bits
        uint8_t* data
        int64_t* offsets
        int64_t count

    int64_t longest_inline(int words)
    void look_up(
        Keys*, const uint8_t* base, const uint8_t* limit, const int64_t* spans, int count, bint adds,
        int32_t* numbers,
    )
    void rehash(Keys*, const Keys* old)


@cython.final
cdef class KeyTable:
    """Numbers distinct keys from 0, in the order in which they first appear."""

    cdef Keys table
    cdef uint64_t[::1] slots
    cdef uint8_t[::1] data
    cdef int64_t[::1] offsets
    cdef int64_t sparse_slots, leap_slots, lookups

    def __init__(self, int64_t cache=0, int64_t expected=0, int64_t room=0):
        """While it takes under `cache` bytes it stays nearly empty, so that few keys collide.

        Under `room` bytes it grows fourfold while most keys are new, since fresh pages are costly.
        """
        self.leap_slots = room // (4 * 8 * WIDE)
        self.data, self.offsets = np.empty(1024, np.uint8), np.zeros(1, np.int64)
        self.table.data, self.sparse_slots = &self.data[0], cache // (8 * WIDE)
        self.resize(int(2 * (expected + AHEAD)).bit_length(), NARROW)

    @property
    def count(self):
        return self.table.count

    @property
    def nbytes(self):
        return self.slots.nbytes + self.offsets[self.table.count] + 8 * self.table.count

    def keys(self, Py_ssize_t start, Py_ssize_t stop):
        ends = np.asarray(self.offsets)[start : min(stop, self.table.count) + 1]
        return Text(self.data, np.stack([ends[: len(ends) - 1], ends[1:]], 1))

    def number(self, Text keys):
        """The number of each key. New keys get the next numbers."""
        if self.table.words == NARROW and needs_wide_slots(keys):
            self.resize(self.table.bits, WIDE)
        return self.look_up(keys, True)

    def find(self, Text keys):
        """The number of each key, or -1 if it has none."""
        return self.look_up(keys, False)

    cdef look_up(self, Text keys, bint adds):
        result = np.empty(keys.count, np.int32)
        cdef int32_t[::1] numbers = result
        cdef Py_ssize_t first, count
        for first in range(0, keys.count, AHEAD):
            count = min(<Py_ssize_t>AHEAD, keys.count - first)
            if adds:
                self.make_room(keys.total(first, first + count))
            look_up(&self.table, keys.base, keys.limit, &keys.span[first].start, count, adds, &numbers[first])
        return result

    cdef int make_room(self, int64_t size) except -1:
        """For AHEAD more keys, of `size` bytes in all."""
        cdef int64_t slots = 1LL << self.table.bits, used = self.offsets[self.table.count]
        if (16 if slots < self.sparse_slots else 2) * (self.table.count + AHEAD) > slots:
            leaps = slots <= self.leap_slots and self.table.count > 0.8 * self.lookups
            self.resize(self.table.bits + 1 + leaps, self.table.words)
        self.lookups += AHEAD
        if used + size > self.data.shape[0]:
            self.data = grown(self.data, used, used + size)
            self.table.data = &self.data[0]
        return 0

    cdef resize(self, int bits, int words):
        cdef Keys old = self.table
        # The slots start on a cache line, so that none lies across two.
        memory = np.zeros((<int64_t>words << bits) + 8, np.uint64)
        cdef uint64_t[::1] slots = memory[(-memory.__array_interface__["data"][0] % 64) // 8 :]
        self.offsets = grown(self.offsets, old.count + 1, (1LL << bits - 1) + 1)
        self.table.slots, self.table.offsets = &slots[0], &self.offsets[0]
        self.table.bits, self.table.words = bits, words
        if old.count:
            rehash(&self.table, &old)
        self.slots = slots


cdef bint needs_wide_slots(Text keys) noexcept:
    """Whether many of the first keys fit in a wide slot, and not in a narrow one."""
    cdef Py_ssize_t i, count = min(keys.count, 256), between = 0
    for i in range(count):
        between += longest_inline(NARROW) < keys.size(i) <= longest_inline(WIDE)
    return between > count // 4


def grown(array, Py_ssize_t used, Py_ssize_t rows):
    """The array if it has so many `rows`, or else a longer one with the same `used` rows.

    A new one has room to spare, which is free until it is touched.
    """
    old = np.asarray(array)
    if rows <= len(old):
        return old
    is_small = rows * old.itemsize * math.prod(old.shape[1:]) < 1 << 24
    new = np.empty(((8 if is_small else 2) * rows, *old.shape[1:]), old.dtype)
    new[:used] = old[:used]
    return new


def number_directly(
    const int64_t[:] keys, int64_t low, int32_t[::1] index, int64_t[::1] distinct, int32_t count
):
    """As `KeyTable.number`, for integers that all lie in `index`, which starts at `low`.

    The index has each key's number plus 1. New keys go into `distinct`, which has `count` so far.
    Returns the numbers, and the new count.
    """
    result = np.empty(keys.shape[0], np.int32)
    cdef int32_t[::1] numbers = result
    cdef Py_ssize_t i, n = keys.shape[0]
    cdef int32_t number
    cdef bint is_new
    with nogil:
        for i in range(n):  # with no branch to mispredict
            prefetch(&index[keys[min(i + 64, n - 1)] - low])
            number = index[keys[i] - low]
            is_new, distinct[count] = number == 0, keys[i]
            count += is_new
            index[keys[i] - low] = number = number | count & -is_new
            numbers[i] = number - 1
    return result, count


def find_directly(const int64_t[:] keys, uint64_t low, const int32_t[::1] index):
    """As `KeyTable.find`. The last entry of the index is unused, and stands for all outside it."""
    result = np.empty(keys.shape[0], np.int32)
    cdef int32_t[::1] numbers = result
    cdef Py_ssize_t i, n = keys.shape[0]
    cdef uint64_t last = index.shape[0] - 1
    with nogil:
        for i in range(n):
            prefetch(&index[min(<uint64_t>keys[min(i + 64, n - 1)] - low, last)])
            numbers[i] = index[min(<uint64_t>keys[i] - low, last)] - 1
    return result


ctypedef fused number:
    int64_t
    double


# With few groups, each addition would wait for the one before. So WAYS sets of totals take turns.
cdef enum:
    FEW_GROUPS = 256
    WAYS = 8


cdef void add_each(
    number* totals, Py_ssize_t size, const int32_t* groups, const number* values, Py_ssize_t step,
    Py_ssize_t n,
) noexcept nogil:
    """There are `size` totals. The values lie `step` apart."""
    cdef number[WAYS * FEW_GROUPS] ways
    cdef Py_ssize_t i
    if size > FEW_GROUPS or n < 64 * size:
        for i in range(n):
            prefetch(totals + groups[min(i + 64, n - 1)])
            totals[groups[i]] += values[i * step]
        return
    memset(ways, 0, WAYS * size * sizeof(number))
    for i in range(n):
        ways[WAYS * groups[i] + (i & WAYS - 1)] += values[i * step]
    for i in range(WAYS * size):
        totals[i // WAYS] += ways[i]


def count(int64_t[:, ::1] totals, const int32_t[::1] groups):
    cdef int64_t one = 1
    add_each(&totals[0, 0], totals.shape[0], &groups[0], &one, 0, groups.shape[0])


def tally(uint8_t[::1] recent, int64_t[:, ::1] totals, const int32_t[::1] groups):
    """As `count`, into bytes, of which the cache holds eight times as many. They carry into `totals`."""
    cdef Py_ssize_t i
    cdef uint8_t* counts = &recent[0]
    cdef int32_t group
    with nogil:
        for i in range(groups.shape[0]):
            prefetch(counts + groups[min(i + 64, groups.shape[0] - 1)])
            group = groups[i]
            counts[group] += 1
            if unlikely(counts[group] == 0):
                totals[group, 0] += 256


def add(number[:, ::1] totals, const int32_t[::1] groups, const number[:, ::1] values):
    cdef Py_ssize_t i, lane, n = groups.shape[0], lanes = values.shape[1]
    cdef number* total = &totals[0, 0]
    cdef const number* value = &values[0, 0]
    with nogil:
        if lanes == 1:
            add_each(total, totals.shape[0], &groups[0], value, 1, n)
        else:
            for i in range(n):
                for lane in range(lanes):
                    total[groups[i] * lanes + lane] += value[i * lanes + lane]


def add_wide(int64_t[:, ::1] totals, const int32_t[::1] groups, const int64_t[:, ::1] values):
    """Adds into 128 bits, as pairs of lanes (low, high), so no order of adding can overflow.

    The values are int64, or such pairs themselves.
    """
    cdef Py_ssize_t i, lane, n = groups.shape[0], lanes = totals.shape[1] // 2
    cdef bint paired = values.shape[1] > lanes
    cdef int64_t* total
    cdef uint64_t low
    with nogil:
        for i in range(n):
            prefetch(&totals[groups[min(i + 64, n - 1)], 0])
            for lane in range(lanes):
                total = &totals[groups[i], 2 * lane]
                low = values[i, lane << paired]
                total[0] = <uint64_t>total[0] + low
                total[1] += (<uint64_t>total[0] < low) + (
                    values[i, 2 * lane + 1] if paired else <int64_t>low >> 63
                )


def extreme(number[:, ::1] best, const int32_t[::1] groups, const number[:, ::1] values, bint largest):
    """Keeps the largest or smallest of each group. NaN wins."""
    cdef Py_ssize_t i, lane
    cdef number old, new
    cdef bint better
    with nogil:
        for i in range(groups.shape[0]):
            for lane in range(values.shape[1]):
                old, new = best[groups[i], lane], values[i, lane]
                better = new > old if largest else new < old
                if number is double:
                    better |= new != new
                best[groups[i], lane] = new if better else old


def add_moments(double[:, ::1] moments, const int32_t[::1] groups, const double[:, ::1] values):
    """Keeps (count, origin, mean, sum of squared deviations) for each lane, by Chan's update.

    The values are numbers, or such states themselves. The mean is measured from the origin, which
    is the first value. Far from zero, as times are, its small steps would otherwise round away.
    """
    cdef Py_ssize_t i, lane, lanes = moments.shape[1] // 4
    cdef bint merging = values.shape[1] > lanes
    cdef double* own
    cdef const double* other
    cdef double count = 1, origin, mean = 0, squares = 0, delta
    with nogil:
        for i in range(groups.shape[0]):
            for lane in range(lanes):
                own = &moments[groups[i], 4 * lane]
                if merging:
                    other = &values[i, 4 * lane]
                    count, origin, mean, squares = other[0], other[1], other[2], other[3]
                else:
                    origin = values[i, lane]
                if own[0] == 0:
                    own[1] = origin
                delta = (origin - own[1]) + (mean - own[2])
                own[3] += squares + delta * (delta * (own[0] * count / (own[0] + count)))
                own[0] += count
                own[2] += delta * (count / own[0])


# Any sum of doubles is an integer times 2**-1074, which so many words hold in two's complement.
cdef enum:
    WORDS = 34

EXACT_WORDS = WORDS + 1  # the last is the plain sum of the infinities and NaNs


cdef inline void add_word(uint64_t* total, int at, uint64_t word, bint negative) noexcept nogil:
    cdef uint64_t old
    while word and at < WORDS:
        old = total[at]
        total[at] = old - word if negative else old + word
        word = word > old if negative else total[at] < old  # the borrow or the carry
        at += 1


def add_exact(uint64_t[:, ::1] totals, const int32_t[::1] groups, const double[:, ::1] values):
    """Adds with no rounding, into EXACT_WORDS for each lane."""
    cdef Py_ssize_t i, lane
    cdef uint64_t* total
    cdef uint64_t bits, digits
    cdef int exponent, shift
    with nogil:
        for i in range(groups.shape[0]):
            for lane in range(values.shape[1]):
                total, bits = &totals[groups[i], (WORDS + 1) * lane], as_bits(values[i, lane])
                if not isfinite(values[i, lane]):
                    (<double*>total)[WORDS] += values[i, lane]
                    continue
                exponent = bits >> 52 & 0x7ff
                digits = bits & ((1ULL << 52) - 1) | <uint64_t>(exponent > 0) << 52
                shift = max(exponent - 1, 0)
                add_word(total, shift // 64, digits << shift % 64, bits >> 63)
                add_word(total, shift // 64 + 1, digits >> 1 >> (63 - shift % 64), bits >> 63)


def merge_exact(uint64_t[:, ::1] totals, const int32_t[::1] groups, const uint64_t[:, ::1] others):
    cdef Py_ssize_t i, lane, first
    cdef int at
    cdef uint64_t* total
    with nogil:
        for i in range(groups.shape[0]):
            for lane in range(totals.shape[1] // (WORDS + 1)):
                first = (WORDS + 1) * lane
                total = &totals[groups[i], first]
                for at in range(WORDS):
                    add_word(total, at, others[i, first + at], False)
                (<double*>total)[WORDS] += (<const double*>&others[i, first])[WORDS]


cdef inline uint64_t filter_bits(uint64_t hash) noexcept nogil:
    """A key sets four bits of one word, so that a test is one cache miss."""
    return 1ULL << (hash & 63) | 1ULL << (hash >> 6 & 63) | 1ULL << (hash >> 12 & 63) | 1ULL << (hash >> 18 & 63)


def filter_keys(uint64_t[::1] words, Text keys, bint adds):
    """A Bloom filter. Returns the places of the keys that may be in it, and then `adds` them all."""
    result = np.empty(keys.count + 1, np.int32)
    cdef int32_t[::1] places = result
    cdef uint64_t[AHEAD] hashes
    cdef uint64_t size = words.shape[0], bits
    cdef uint64_t* word
    cdef Py_ssize_t first, i, count, found = 0
    for first in range(0, keys.count, AHEAD):
        count = min(<Py_ssize_t>AHEAD, keys.count - first)
        for i in range(count):
            hashes[i] = hash_bytes(keys.at(first + i), keys.size(first + i), keys.limit)
            prefetch(&words[(hashes[i] >> 32) * size >> 32])
        for i in range(count):
            word, bits = &words[(hashes[i] >> 32) * size >> 32], filter_bits(hashes[i])
            places[found] = first + i
            found += word[0] & bits == bits
            if adds:
                word[0] |= bits
    return result[:found]


def distinct_spans(list texts, Py_ssize_t count):
    """For columns that point into small dictionaries, in which equal spans mean equal items.

    Returns the first row with each set of spans, and each row's number among those; or None.
    """
    cdef Py_ssize_t i, size = 1, found = 0
    cdef Text text
    cdef int32_t[::1] places = np.zeros(count, np.int32)
    cdef int32_t[::1] stops
    cdef int32_t length, start
    for text in texts:
        length = text.limit - text.base + 1
        stops = np.full(length, -1, np.int32)
        for i in range(count):
            start = text.span[i].start
            places[i] = places[i] * length + start
            if unlikely(stops[start] != text.span[i].stop):
                if stops[start] >= 0:  # two items start at one place
                    return None
                stops[start] = text.span[i].stop
        size *= length
    cdef int32_t[::1] numbers = np.full(size, -1, np.int32)
    cdef int32_t[::1] firsts = np.empty(min(size, count), np.int32)
    for i in range(count):
        if unlikely(numbers[places[i]] < 0):
            numbers[places[i]], firsts[found] = found, i
            found += 1
        places[i] = numbers[places[i]]
    return np.asarray(firsts[:found]), np.asarray(places)
