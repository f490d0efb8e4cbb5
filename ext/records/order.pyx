"""Sorting and range partitioning of byte strings, a word at a time; and selection."""

from libc.math cimport NAN
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from bits cimport leading_zeros, load_head, mix, swap_bytes, trailing_zeros
from mpimr._ext.text cimport Text

import numpy as np

cdef enum:
    GOES_ON = 8  # a digit's low byte when its key has more than seven bytes left
    FEW = 24     # up to this many items, insertion sort beats counting sort
    MOST_BITS = 14  # that one pass sorts by, while its items stay in cache
    FEWER_BITS = 10  # and when they do not
    IN_CACHE = 1 << 16
    TOGETHER = 16  # keys whose binary searches are interleaved

cdef struct Item:
    uint64_t digit
    int64_t index

cdef struct Task:
    int64_t start
    int64_t stop
    int64_t depth
    int64_t loaded


cdef inline uint64_t digit_of(Text keys, Py_ssize_t i, int64_t depth) noexcept nogil:
    """Seven bytes of a key and how many it has left, as a number that orders as the key does."""
    cdef int64_t left = keys.size(i) - depth
    return swap_bytes(load_head(keys.at(i) + depth, min(left, 7), keys.limit)) | min(left, GOES_ON)


cdef int64_t common_size(Text keys) noexcept nogil:
    """The size of every key, or 0 if they differ."""
    cdef int64_t i, differ = 0
    for i in range(keys.count):
        differ |= keys.size(i) ^ keys.size(0)
    return keys.size(0) if keys.count and not differ else 0


cdef inline void load_digits(Text keys, Item* items, Task task, int64_t size) noexcept nogil:
    """Keys of one `size`, as numbers are, need no byte for their length, so a digit takes eight."""
    cdef int64_t i
    for i in range(task.start, task.stop):
        if size:
            items[i].digit = swap_bytes(load_head(keys.at(items[i].index) + task.depth, size - task.depth, keys.limit))
        else:
            items[i].digit = digit_of(keys, items[i].index, task.depth)


cdef inline int compare(Text a, Py_ssize_t i, Text b, Py_ssize_t j) noexcept nogil:
    cdef int order = memcmp(a.at(i), b.at(j), min(a.size(i), b.size(j)))
    return order if order else (a.size(i) > b.size(j)) - (a.size(i) < b.size(j))


cdef inline void insertion_sort(Item* items, int64_t n) noexcept nogil:
    cdef int64_t i, j
    cdef Item item
    for i in range(1, n):
        item, j = items[i], i
        while j and items[j - 1].digit > item.digit:
            items[j] = items[j - 1]
            j -= 1
        items[j] = item


cdef inline Task* sort_few(Item* items, Task task, int64_t size, uint8_t* repeats, Task* top) noexcept nogil:
    """Sorts by the loaded digit, and leaves a task for each run that it could not tell apart."""
    cdef int64_t i, first = task.start
    insertion_sort(items + task.start, task.stop - task.start)
    if size and size <= task.depth + 8:
        for i in range(task.start + 1, task.stop):
            repeats[i] = items[i].digit == items[i - 1].digit
        return top
    for i in range(task.start + 1, task.stop + 1):
        if i < task.stop and items[i].digit == items[first].digit:
            continue
        if i - first > 1:
            if size or items[first].digit & 255 == GOES_ON:
                top[0] = Task(first, i, task.depth + (8 if size else 7), False)
                top += 1
            else:
                memset(repeats + first + 1, 1, i - first - 1)
        first = i
    return top


cdef void radix_sort(
    Text keys, int64_t size, Item* items, Item* spare, int64_t* cursors, uint8_t* repeats,
    Task* stack, Task* top,
) noexcept nogil:
    """A stable MSD radix sort on the highest bits that differ. Disjoint tasks bound the stack."""
    cdef int64_t i, n, start, nearly
    cdef uint64_t differ, mask
    cdef int bits, shift
    cdef Task task
    while top > stack:
        top -= 1
        task = top[0]
        n, differ = task.stop - task.start, 0
        if not task.loaded:
            load_digits(keys, items, task, size)
        for i in range(task.start, task.stop):
            differ |= items[i].digit ^ items[task.start].digit
        if n <= FEW or not differ:
            top = sort_few(items, task, size, repeats, top)
            continue

        bits = min(64 - leading_zeros(n), MOST_BITS if n < IN_CACHE else FEWER_BITS)
        bits = min(bits, 64 - leading_zeros(differ) - trailing_zeros(differ))
        shift, mask = 64 - leading_zeros(differ) - bits, (1 << bits) - 1
        memset(cursors, 0, (mask + 2) * sizeof(int64_t))
        for i in range(task.start, task.stop):
            cursors[(items[i].digit >> shift & mask) + 1] += 1
        for i in range(<int64_t>mask):
            cursors[i + 1] += cursors[i]
        for i in range(task.start, task.stop):
            spare[cursors[items[i].digit >> shift & mask]] = items[i]
            cursors[items[i].digit >> shift & mask] += 1
        memcpy(items + task.start, spare, n * sizeof(Item))

        # A stretch of small buckets is nearly sorted, so one insertion sort finishes them all.
        start = nearly = task.start
        for i in range(<int64_t>mask + 1):
            if task.start + cursors[i] - start > FEW:
                top = sort_few(items, Task(nearly, start, task.depth, True), size, repeats, top)
                nearly = task.start + cursors[i]
                top[0] = Task(start, nearly, task.depth, True)
                top += 1
            start = task.start + cursors[i]
        top = sort_few(items, Task(nearly, task.stop, task.depth, True), size, repeats, top)


def sort(Text keys, const int64_t[::1] bounds):
    """Sorts each segment keys[bounds[i]:bounds[i + 1]], stably.

    Returns the order, and for each place in it whether the key repeats the one before.
    """
    table = np.empty((2, keys.count, 2), np.int64)
    repeated = np.zeros(keys.count, np.uint8)
    cdef int64_t[:, :, ::1] memory = table
    cdef uint8_t[::1] repeats = repeated
    cdef int64_t[:, ::1] tasks = np.empty((keys.count // 2 + 1, 4), np.int64)
    cdef int64_t[::1] cursors = np.empty((1 << MOST_BITS) + 1, np.int64)
    cdef Item* items = <Item*>&memory[0, 0, 0]
    cdef Task* stack = <Task*>&tasks[0, 0]
    cdef Py_ssize_t i, size = common_size(keys)
    with nogil:
        for i in range(keys.count):
            items[i].index = i
        for i in range(bounds.shape[0] - 1):
            stack[0] = Task(bounds[i], bounds[i + 1], 0, False)
            radix_sort(keys, size, items, items + keys.count, &cursors[0], &repeats[0], stack, stack + 1)
    return table[0, :, 1].copy(), repeated.view(bool)


def range_partitions(Text keys, Text splitters):
    """Each key's partition: 2i if it is just below splitter i, and 2i + 1 if it equals it.

    The splitters are sorted and distinct. So a key that is common enough to be a splitter gets a
    partition of its own, which needs no sorting.
    """
    result = np.zeros(keys.count, np.int32)
    if not splitters.count:
        return result
    cdef int32_t[::1] out = result
    cdef uint64_t[::1] digits = np.empty(splitters.count, np.uint64)
    cdef uint64_t[TOGETHER] wanted
    cdef int32_t[TOGETHER] lows
    cdef Py_ssize_t i, block, first, count, n, half
    with nogil:
        for i in range(splitters.count):
            digits[i] = digit_of(splitters, i, 0)
        for block in range((keys.count + TOGETHER - 1) // TOGETHER):
            first, n = block * TOGETHER, splitters.count
            count = min(<Py_ssize_t>TOGETHER, keys.count - first)
            for i in range(count):
                wanted[i], lows[i] = digit_of(keys, first + i, 0), 0
            while n > 1:  # with no branch to mispredict
                half = n // 2
                for i in range(count):
                    lows[i] += half & -<int32_t>(digits[lows[i] + half - 1] < wanted[i])
                n -= half
            for i in range(count):
                lows[i] += digits[lows[i]] < wanted[i]
                out[first + i] = 2 * lows[i]
                if lows[i] < splitters.count and digits[lows[i]] == wanted[i]:
                    out[first + i] = search(keys, first + i, splitters, lows[i])
    return result


cdef int32_t search(Text keys, Py_ssize_t i, Text splitters, Py_ssize_t low) noexcept nogil:
    """The partition of a key that is above the splitters before `low`, by whole keys."""
    cdef Py_ssize_t middle = low, high = splitters.count
    cdef int order
    while low < high:
        order = compare(keys, i, splitters, middle)
        if not order:
            return 2 * middle + 1
        low, high = (middle + 1, high) if order > 0 else (low, middle)
        middle = (low + high) // 2
    return 2 * low


def group_numbers(const int64_t[::1] bounds):
    """The group of each item, if group i is the items bounds[i]:bounds[i + 1]. It has no branch."""
    cdef Py_ssize_t i, groups = bounds.shape[0] - 1
    result = np.zeros(bounds[groups] + 1, np.int32)
    cdef int32_t[::1] out = result
    cdef int32_t number = 0
    with nogil:
        for i in range(1, groups):
            out[bounds[i]] += 1
        for i in range(bounds[groups]):
            number += out[i]
            out[i] = number
    return result[: bounds[groups]]


def scatter(const int32_t[::1] groups, const int64_t[::1] items, int64_t[::1] cursors, int64_t[::1] out):
    """Puts each item at its group's cursor, and moves that on."""
    cdef Py_ssize_t i
    cdef int64_t at
    with nogil:
        for i in range(groups.shape[0]):
            at = cursors[groups[i]]
            out[at], cursors[groups[i]] = items[i], at + 1


cdef inline int64_t move_to_front(double* values, int64_t n, double pivot, bint equal) noexcept nogil:
    """Those below the pivot, or else those equal to it. Returns how many. It has no branch to mispredict."""
    cdef int64_t i, front = 0
    cdef double value
    for i in range(n):
        value = values[i]
        values[i], values[front] = values[front], value
        front += value == pivot if equal else value < pivot
    return front


cdef void select(double* values, int64_t n, int64_t place) noexcept nogil:
    """Quickselect: puts at `place` what sorting would, with no greater value before it."""
    cdef int64_t front
    cdef double pivot
    while n > 1:
        pivot = values[mix(n, place) % <uint64_t>n]
        front = move_to_front(values, n, pivot, False)
        if place < front:
            n = front
            continue
        if not front:
            front = move_to_front(values, n, pivot, True)
            if place < front:
                return
        values, n, place = values + front, n - front, place - front


def neighbours(double[::1] values, const int64_t[::1] bounds, const double[::1] places):
    """The values on each side of a place in each segment's order; NaN if it has one, or none.

    It reorders the segments.
    """
    result = np.full((2, bounds.shape[0] - 1), NAN)
    cdef double[:, ::1] out = result
    cdef double* own
    cdef double low
    cdef int64_t i, j, n, nans, below, above
    with nogil:
        for i in range(bounds.shape[0] - 1):
            own, n, nans = &values[bounds[i]], bounds[i + 1] - bounds[i], 0
            for j in range(n):
                nans += own[j] != own[j]
            if n and not nans:
                below = <int64_t>places[i]
                above = below + (places[i] > below)
                select(own, n, above)
                low = own[below]
                for j in range(above if above > below else 0):
                    low = max(low, own[j])
                out[0, i], out[1, i] = low, own[above]
    return result
