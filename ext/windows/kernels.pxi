"""Pooling and kernel dot products over a tile that holds whole windows.

These loops are compiled for any processor, for AVX2 and for AVX-512. The vector lanes hold different
windows, never parts of one, and products are not fused, so all builds give the same bits.
Rows are contiguous; the caller owns the output, and its shape says how many windows there are.
"""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uintptr_t

from bits cimport add_overflows, int128

import numpy as np

ctypedef fused summand:
    int32_t
    int64_t
    float
    double

cdef extern from "windows/pooling.h" nogil:
    ctypedef struct Windows:
        Py_ssize_t height, width, down, across, rows, cols, pitch

    void* find_fold(const char* how, char kind, size_t size)
    void pool_windows(void* fold, Py_ssize_t size, const uint8_t*, Windows, uint8_t*, uint8_t*, uint8_t*)

cdef extern from "windows/lanes.h" nogil:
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


def pool(str how, tile, window, stride, out):
    """The max, min or (unchecked) sum of each window."""
    cdef Py_ssize_t size = tile.itemsize
    cdef void* fold = find_fold(how.encode(), ord(tile.dtype.kind), size)
    if not fold or out.dtype != tile.dtype or not tile.dtype.isnative:
        raise TypeError(f"no {how} from {tile.dtype} to {out.dtype}")
    cdef const uint8_t[:, :] values = tile.view(np.uint8)
    cdef uint8_t[:, ::1] results = out.view(np.uint8), lines = np.empty((2, values.shape[1]), np.uint8)
    cdef Windows windows = Windows(
        window[0], window[1], stride[0], stride[1], len(out), out.shape[1], values.strides[0] // size
    )
    with nogil:
        pool_windows(fold, size, &values[0, 0], windows, &lines[0, 0], &lines[1, 0], &results[0, 0])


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
