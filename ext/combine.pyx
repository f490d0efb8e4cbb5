"""The compiled combiner: a hash table that numbers keys, and folds over those numbers."""

cimport cython
from libc.math cimport isfinite
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from bits cimport as_bits, hash_bytes, likely, load32, load64, load_head, mix, prefetch
from mpimr._ext.text cimport Span, Text

import numpy as np

cdef enum:
    SHORT = 11  # a key of up to this many bytes lies in its slot, so a probe is one cache miss
    LONG = 255
    AHEAD = 128  # how many slots are prefetched before the first is read

cdef struct Slot:
    uint64_t head  # the key's first 8 bytes, or its hash if it is long
    uint32_t tail  # the key's next 3 bytes, and its length plus 1; 0 in a free slot
    int32_t number

# Masks for the bytes of a short key of each length.
cdef uint64_t[SHORT + 1] HEADS
cdef uint32_t[SHORT + 1] TAILS
for n in range(SHORT + 1):
    TAILS[n], HEADS[n] = divmod(int.from_bytes(b"\xff" * n), 1 << 64)


cdef inline Slot describe(const uint8_t* key, int64_t size, const uint8_t* limit) noexcept nogil:
    if likely((size <= SHORT) & (key + 16 <= limit)):
        return Slot(load64(key) & HEADS[size], (load32(key + 8) & TAILS[size]) << 8 | (size + 1), 0)
    if size <= SHORT:
        return Slot(load_head(key, size, limit), load_head(key + 8, size - 8, limit) << 8 | (size + 1), 0)
    return Slot(hash_bytes(key, size, limit), LONG, 0)


cdef inline uint64_t home(Slot slot) noexcept nogil:
    return mix(slot.head, slot.tail) * 0x9e3779b97f4a7c15ULL >> 32


@cython.final
cdef class KeyTable:
    """Numbers distinct keys from 0, in the order in which they first appear."""

    cdef uint64_t[:, ::1] memory
    cdef Slot* slots
    cdef uint64_t mask
    cdef uint8_t[::1] data
    cdef int64_t[::1] offsets
    cdef readonly Py_ssize_t count

    def __init__(self):
        self.data = np.empty(1024, np.uint8)
        self.offsets = np.zeros(1, np.int64)
        self.rehash(4 * AHEAD)

    @property
    def nbytes(self):
        return self.memory.nbytes + self.offsets[self.count] + 8 * self.count

    def keys(self):
        return Text.packed(self.data, np.diff(self.offsets[: self.count + 1]))

    cdef rehash(self, Py_ssize_t size):
        cdef uint64_t[:, ::1] memory = np.zeros((size, 2), np.uint64)
        cdef Slot* slots = <Slot*>&memory[0, 0]
        cdef const uint8_t* data = &self.data[0]
        cdef Slot slot
        cdef uint64_t at
        cdef Py_ssize_t i
        # Oldest first: those tend to be the common keys, and so are found at the first probe.
        for i in range(self.count):
            slot = describe(data + self.offsets[i], self.offsets[i + 1] - self.offsets[i], data + self.data.shape[0])
            slot.number, at = i, home(slot) & (size - 1)
            while slots[at].tail:
                at = (at + 1) & (size - 1)
            slots[at] = slot
        self.memory, self.slots, self.mask = memory, slots, size - 1
        self.offsets = grown(self.offsets, self.count + 1, size // 2 + 1)

    cdef int32_t insert(self, Slot* slot, Slot wanted, const uint8_t* key, int64_t size) except -1:
        cdef int64_t end = self.offsets[self.count]
        if end + size > self.data.shape[0]:
            self.data = grown(self.data, end, 2 * (end + size))
        memcpy(&self.data[end], key, size)
        slot[0] = Slot(wanted.head, wanted.tail, self.count)
        self.count += 1
        self.offsets[self.count] = end + size
        return slot.number

    cdef inline bint holds(self, int32_t number, const uint8_t* key, int64_t size) noexcept:
        cdef int64_t start = self.offsets[number]
        return self.offsets[number + 1] - start == size and not memcmp(&self.data[start], key, size)

    def number(self, Text keys):
        """The number of each key. New keys get the next numbers."""
        result = np.empty(keys.count, np.int32)
        cdef int32_t[::1] out = result
        cdef Py_ssize_t first
        for first in range(0, keys.count, AHEAD):
            if 2 * <uint64_t>(self.count + AHEAD) > self.mask:
                self.rehash(2 * (self.mask + 1))
            self.look_up(keys, keys.span + first, min(AHEAD, keys.count - first), &out[first])
        return result

    cdef int look_up(self, Text keys, const Span* spans, Py_ssize_t n, int32_t* out) except -1:
        cdef const uint8_t* base = keys.base
        cdef const uint8_t* limit = keys.limit
        cdef Slot* slots = self.slots
        cdef uint64_t mask = self.mask
        cdef Slot wanted[AHEAD]
        cdef Slot* homes[AHEAD]
        cdef int misses[AHEAD]
        cdef int i, missed = 0
        for i in range(n):
            wanted[i] = describe(base + spans[i].start, spans[i].stop - spans[i].start, limit)
            homes[i] = slots + (home(wanted[i]) & mask)
            prefetch(homes[i])
        for i in range(n):  # branch-free, so that the cache misses overlap
            out[i], misses[missed] = homes[i].number, i
            missed += (homes[i].head != wanted[i].head) | (homes[i].tail != wanted[i].tail) | (wanted[i].tail == LONG)
        for i in misses[:missed]:
            out[i] = self.probe(homes[i] - slots, wanted[i], base + spans[i].start, spans[i].stop - spans[i].start)
        return 0

    cdef inline int32_t probe(self, uint64_t at, Slot wanted, const uint8_t* key, int64_t size) except -1:
        while self.slots[at].tail:
            if self.slots[at].head == wanted.head and self.slots[at].tail == wanted.tail:
                if wanted.tail != LONG or self.holds(self.slots[at].number, key, size):
                    return self.slots[at].number
            at = (at + 1) & self.mask
        return self.insert(self.slots + at, wanted, key, size)


cdef grown(memory, Py_ssize_t used, Py_ssize_t size):
    old = np.asarray(memory)
    new = np.empty(size, old.dtype)
    new[:used] = old[:used]
    return new


ctypedef fused number:
    int64_t
    double


def count(int64_t[:, ::1] totals, const int32_t[::1] groups):
    cdef int64_t* counts = &totals[0, 0]
    cdef Py_ssize_t i, n = groups.shape[0]
    with nogil:
        for i in range(n):
            prefetch(counts + groups[min(i + 64, n - 1)])
            counts[groups[i]] += 1


def add(number[:, ::1] totals, const int32_t[::1] groups, const number[:, ::1] values):
    cdef Py_ssize_t i, lane
    with nogil:
        for i in range(groups.shape[0]):
            for lane in range(values.shape[1]):
                totals[groups[i], lane] += values[i, lane]


def add_wide(int64_t[:, ::1] totals, const int32_t[::1] groups, const int64_t[:, ::1] values):
    """Adds into 128 bits, as pairs of lanes (low, high), so no order of adding can overflow.

    The values are int64, or such pairs themselves.
    """
    cdef Py_ssize_t i, lane, lanes = totals.shape[1] // 2
    cdef bint paired = values.shape[1] > lanes
    cdef int64_t* total
    cdef uint64_t low
    with nogil:
        for i in range(groups.shape[0]):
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
