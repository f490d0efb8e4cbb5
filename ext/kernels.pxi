"""Pooling and kernel dot products over a tile that holds whole windows.

These loops are compiled for any processor, for AVX2 and for AVX-512. The vector lanes hold different
windows, never parts of one, and products are not fused, so all builds give the same bits.
Rows are contiguous; the caller owns the output, and its shape says how many windows there are.
"""

cimport cython
from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t,
)

from bits cimport add_overflows, int128

import numpy as np

ctypedef fused number:
    int8_t
    uint8_t
    int16_t
    uint16_t
    int32_t
    uint32_t
    int64_t
    uint64_t
    float
    double

ctypedef fused summand:
    int32_t
    int64_t
    float
    double

cdef enum Fold:
    MAX
    MIN
    ADD

cdef extern from "lanes.h" nogil:
    void dot_row_int32_t(const int32_t**, const int32_t*, Py_ssize_t, int32_t*, Py_ssize_t)
    void dot_row_int64_t(const int64_t**, const int64_t*, Py_ssize_t, int64_t*, Py_ssize_t)
    void dot_row_float(const float**, const float*, Py_ssize_t, float*, Py_ssize_t)
    void dot_row_double(const double**, const double*, Py_ssize_t, double*, Py_ssize_t)
    enum: BANK_FILTERS, BANK_BYTES
    void dot_bank_float(
        const float**, const float*, Py_ssize_t, Py_ssize_t, float*, float*, Py_ssize_t, Py_ssize_t
    )
    void dot_bank_double(
        const double**, const double*, Py_ssize_t, Py_ssize_t, double*, double*, Py_ssize_t, Py_ssize_t
    )

cdef dict FOLDS = {"max": MAX, "min": MIN, "sum": ADD}


cdef inline number fold(Fold how, number a, number b) noexcept nogil:
    if how == ADD:
        return a + b
    if number is float or number is double:  # NaN wins
        return b if (b > a if how == MAX else b < a) | (b != b) else a
    else:
        return b if (b > a if how == MAX else b < a) else a


cdef inline void fold_taps(
    Fold how, const number* first, Py_ssize_t taps, Py_ssize_t gap, Py_ssize_t step,
    number* out, Py_ssize_t n,
) noexcept nogil:
    """out[x] = the fold over t < taps of first[t * gap + x * step], two taps to a pass."""
    cdef Py_ssize_t t, x
    cdef const number* a = first
    cdef const number* b = first + gap
    if taps % 2:
        for x in range(n):
            out[x] = a[x * step]
    else:
        for x in range(n):
            out[x] = fold(how, a[x * step], b[x * step])
    for t in range(2 - taps % 2, taps, 2):
        a, b = first + t * gap, first + (t + 1) * gap
        for x in range(n):
            out[x] = fold(how, fold(how, out[x], a[x * step]), b[x * step])


cdef inline void pool_rows(
    Fold how, const number* tile, Py_ssize_t pitch, Py_ssize_t height, Py_ssize_t width,
    Py_ssize_t down, Py_ssize_t across, number* line, number* out, Py_ssize_t rows, Py_ssize_t cols,
) noexcept nogil:
    cdef Py_ssize_t y
    for y in range(rows):
        fold_taps(how, tile + y * down * pitch, height, pitch, 1, line, (cols - 1) * across + width)
        # A constant step lets the compiler gather with shuffles.
        if across == 1:
            fold_taps(how, line, width, 1, 1, out + y * cols, cols)
        elif across == 2:
            fold_taps(how, line, width, 1, 2, out + y * cols, cols)
        else:
            fold_taps(how, line, width, 1, across, out + y * cols, cols)


def pool(str how, const number[:, :] tile, window, stride, number[:, ::1] out):
    """The max, min or (unchecked) sum of each window: down its columns, and then across."""
    cdef Py_ssize_t height = window[0], width = window[1], down = stride[0], across = stride[1]
    cdef Py_ssize_t rows = out.shape[0], cols = out.shape[1]
    cdef Py_ssize_t pitch = tile.strides[0] // <Py_ssize_t>sizeof(number)
    cdef number[::1] line = np.empty(tile.shape[1], np.asarray(out).dtype)
    cdef Fold chosen = FOLDS[how]
    with nogil:
        if chosen == MAX:
            pool_rows(MAX, &tile[0, 0], pitch, height, width, down, across, &line[0], &out[0, 0], rows, cols)
        elif chosen == MIN:
            pool_rows(MIN, &tile[0, 0], pitch, height, width, down, across, &line[0], &out[0, 0], rows, cols)
        elif number is int32_t or number is int64_t:
            pool_rows(ADD, &tile[0, 0], pitch, height, width, down, across, &line[0], &out[0, 0], rows, cols)


cdef inline void dot_row(
    const summand** taps, const summand* weights, Py_ssize_t count, summand* out, Py_ssize_t n
) noexcept nogil:
    if summand is int32_t:
        dot_row_int32_t(taps, weights, count, out, n)
    elif summand is int64_t:
        dot_row_int64_t(taps, weights, count, out, n)
    elif summand is float:
        dot_row_float(taps, weights, count, out, n)
    else:
        dot_row_double(taps, weights, count, out, n)


cdef inline void deal(
    const summand* row, Py_ssize_t n, Py_ssize_t step, Py_ssize_t hands, summand* out, Py_ssize_t pitch
) noexcept nogil:
    """De-interleaves a row by x % step, so that a tap reads consecutive values at any stride."""
    cdef Py_ssize_t x, phase, whole = n // step
    for x in range(whole):
        for phase in range(hands):
            out[phase * pitch + x] = row[x * step + phase]
    for phase in range(min(hands, n - whole * step)):
        out[phase * pitch + whole] = row[whole * step + phase]


def correlate(
    const summand[:, :, :] tile, const summand[:, :, :, ::1] bank, stride, summand[:, :, ::1] out
):
    """out[f, y, x] = the sum of bank[f] * the window at (y, x), in the bank's order, unchecked."""
    cdef Py_ssize_t channels = bank.shape[1], height = bank.shape[2], width = bank.shape[3]
    cdef Py_ssize_t down = stride[0], across = stride[1], cols = out.shape[2]
    cdef Py_ssize_t used = (cols - 1) * across + width, hands = min(across, width)
    cdef Py_ssize_t pitch = used // across + 1, count = channels * height * width
    # A ring of the current windows' de-interleaved rows: tile row r is kept at r % height.
    cdef summand[:, :, :, ::1] ring = np.empty(
        (channels, height, hands, pitch if across > 1 else 1), np.asarray(out).dtype
    )
    cdef uintptr_t[::1] addresses = np.empty(count, np.uintp)
    cdef const summand** taps = <const summand**>&addresses[0]
    # With few taps, storing the sums costs more than loading the values.
    cdef Py_ssize_t filters = bank.shape[0], plane = out.shape[1] * cols
    cdef bint is_deep = count >= 32 and filters >= BANK_FILTERS and cols * sizeof(summand) >= BANK_BYTES
    cdef uint8_t[::1] room = np.empty((count * is_deep + 1) * BANK_BYTES, np.uint8)
    cdef summand* packed = <summand*>&room[-<uintptr_t>&room[0] % BANK_BYTES]
    cdef const summand* row
    cdef summand* dealt
    cdef Py_ssize_t y, c, i, j, f
    with nogil:
        for y in range(out.shape[1]):
            for c in range(channels):
                for i in range(height):
                    row = &tile[c, y * down + i, 0]
                    dealt = &ring[c, (y * down + i) % height, 0, 0]
                    if across > 1 and (y == 0 or i + down >= height):
                        if across == hands == 2:
                            deal(row, used, 2, 2, dealt, pitch)
                        elif across == hands == 3:
                            deal(row, used, 3, 3, dealt, pitch)
                        else:
                            deal(row, used, across, hands, dealt, pitch)
                    for j in range(width):
                        taps[(c * height + i) * width + j] = (
                            row + j if across == 1 else dealt + j % across * pitch + j // across
                        )
            if summand is float:
                if is_deep:
                    dot_bank_float(taps, &bank[0, 0, 0, 0], count, filters, packed, &out[0, y, 0], plane, cols)
                    continue
            elif summand is double:
                if is_deep:
                    dot_bank_double(taps, &bank[0, 0, 0, 0], count, filters, packed, &out[0, y, 0], plane, cols)
                    continue
            for f in range(filters):
                dot_row(taps, &bank[f, 0, 0, 0], count, &out[f, y, 0], cols)


def correlate_wide(
    const int64_t[:, :, :] tile, const int64_t[:, :, :, ::1] bank, stride,
    int64_t[:, :, ::1] low, int64_t[:, :, ::1] high,
):
    """`correlate` in 128 bits, for integers that may overflow. Returns False if even those do."""
    cdef Py_ssize_t down = stride[0], across = stride[1], f, y, x, c, i, j
    cdef int128 total
    cdef bint overflow = False
    with nogil:
        for f in range(low.shape[0]):
            for y in range(low.shape[1]):
                for x in range(low.shape[2]):
                    total = 0
                    for c in range(bank.shape[1]):
                        for i in range(bank.shape[2]):
                            for j in range(bank.shape[3]):
                                overflow |= add_overflows(
                                    total,
                                    <int128>bank[f, c, i, j] * tile[c, y * down + i, x * across + j],
                                    &total,
                                )
                    low[f, y, x] = <int64_t>total
                    high[f, y, x] = <int64_t>(total >> 64)
    return not overflow


def magnitude(const cython.integral[:, :, :] tile):
    """A bound on the absolute values in a tile, at most twice the largest."""
    cdef Py_ssize_t c, y, x
    cdef const cython.integral* row
    cdef cython.integral bits = 0
    with nogil:
        for c in range(tile.shape[0]):
            for y in range(tile.shape[1]):
                row = &tile[c, y, 0]
                for x in range(tile.shape[2]):
                    bits |= ~row[x] if row[x] < 0 else row[x]
    return <object>bits + 1
