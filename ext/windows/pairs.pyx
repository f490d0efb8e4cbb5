"""One record for each (cell, window) pair, and sums over the cells that a window was sent.

A record's key is the window's row and column, as two big-endian uint32, and its value is the cell.
A cell in no window is keyed by its own position plus STRAY, so that duplicates are still found.
"""

from libc.stdint cimport int64_t, uint32_t, uint64_t

from bits cimport Cell, add_overflows, int128, prefetch, swap_bytes, unlikely

cdef enum:
    TESTS_PER_PAUSE = 1 << 22

STRAY = 1 << 31

cdef struct Axis:
    int64_t window, stride, before, count

cdef struct Records:
    uint64_t* keys
    Cell* cells
    Py_ssize_t count

ctypedef fused real:
    float
    double


cdef Axis axis_of(axis, count):
    return Axis(axis.window, axis.stride, axis.before, count)


cdef inline void emit(Records* out, uint64_t y, uint64_t x, Cell cell) noexcept nogil:
    out.keys[out.count], out.cells[out.count] = swap_bytes(y << 32 | x), cell
    out.count += 1


cdef inline bint holds(Axis axis, int64_t window, int64_t index) noexcept nogil:
    return <uint64_t>(index + axis.before - window * axis.stride) < <uint64_t>axis.window


cdef inline int64_t last_window(Axis axis, int64_t index) noexcept nogil:
    return min((index + axis.before) // axis.stride, axis.count - 1)


cdef inline bint is_held(Axis down, Axis across, Cell cell) noexcept nogil:
    return holds(down, last_window(down, cell.row), cell.row) and holds(
        across, last_window(across, cell.col), cell.col
    )


cdef Py_ssize_t room_in(Py_ssize_t capacity, Axis across) except -1:
    """How many records may be held before a cell is sent to one more row of windows."""
    cdef Py_ssize_t room = capacity - min(across.window // across.stride + 1, across.count) - 1
    if room < 2:
        raise ValueError("there is no room for a row of windows")
    return room


cdef inline void emit_stray(Records* out, Cell cell) noexcept nogil:
    emit(out, cell.row | 1ULL << 31, cell.col, cell)


cdef void walk_row(Records* out, Axis across, int64_t y, Cell cell) noexcept nogil:
    cdef int64_t x = last_window(across, cell.col)
    while x >= 0 and holds(across, x, cell.col):
        emit(out, y, x, cell)
        x -= 1


cdef void test_windows(
    Records* out, Axis down, Axis across, int64_t first, int64_t count, Cell cell
) noexcept nogil:
    """Tests `count` windows from the `first`, row by row. One loop, so each test costs the same."""
    cdef int64_t y = first // across.count, x = first % across.count
    cdef bint wrap
    for _ in range(count):
        if unlikely(holds(down, y, cell.row) & holds(across, x, cell.col)):
            emit(out, y, x, cell)
        wrap = x + 1 == across.count
        y, x = y + wrap, (x + 1) & (<int64_t>wrap - 1)


def quotient(const Cell[::1] cells, axes, counts, uint64_t[::1] keys, Cell[::1] values):
    """Fills `keys` and `values` with records, and yields their count whenever they must be emptied.

    The quotient of an index and the stride is the last window that can hold it, and the walk goes
    back from there.
    """
    cdef Axis down = axis_of(axes[0], counts[0]), across = axis_of(axes[1], counts[1])
    cdef Records out = Records(&keys[0], &values[0], 0)
    cdef Py_ssize_t i, room = room_in(keys.shape[0], across)
    cdef int64_t y
    for i in range(cells.shape[0]):
        if not is_held(down, across, cells[i]):
            emit_stray(&out, cells[i])
        y = last_window(down, cells[i].row)
        while True:
            if out.count >= room:
                yield out.count
                out.count = 0
            if y < 0 or not holds(down, y, cells[i].row):
                break
            walk_row(&out, across, y, cells[i])
            y -= 1
    yield out.count


def scan(const Cell[::1] cells, axes, counts, uint64_t[::1] keys, Cell[::1] values):
    """As `quotient`, but every cell is tested against every window."""
    cdef Axis down = axis_of(axes[0], counts[0]), across = axis_of(axes[1], counts[1])
    cdef Records out = Records(&keys[0], &values[0], 0)
    cdef Py_ssize_t i, room = room_in(keys.shape[0], across)
    cdef int64_t first, count, tests = 0, windows = down.count * across.count
    # `step` consecutive windows make at most half of `room` in records, plus one row of windows.
    cdef int64_t rows = (room + 1) // 2 // (keys.shape[0] - room) + 1
    cdef int64_t step = min(rows * across.count, TESTS_PER_PAUSE)
    for i in range(cells.shape[0]):
        if not is_held(down, across, cells[i]):
            emit_stray(&out, cells[i])
        first = 0
        while first < windows:
            count = min(step, windows - first)
            test_windows(&out, down, across, first, count, cells[i])
            first, tests = first + count, tests + count
            if out.count >= room // 2 or tests >= TESTS_PER_PAUSE:
                yield out.count
                out.count = tests = 0
    yield out.count


def dots(const int64_t[::1] bounds, const real[:] left, const real[:] right, real[::1] out):
    """out[g] = the sum of left[i] * right[i] for i from bounds[g] to bounds[g + 1], in order."""
    cdef Py_ssize_t g, i
    cdef real total
    with nogil:
        for g in range(out.shape[0]):
            total = 0
            for i in range(bounds[g], bounds[g + 1]):
                total += left[i] * right[i]
            out[g] = total


def dots_wide(
    const int64_t[::1] bounds, const int64_t[:] left, const int64_t[:] right,
    int64_t[::1] low, int64_t[::1] high,
):
    """`dots` of integers, in 128 bits. Returns False if even those overflow."""
    cdef Py_ssize_t g, i
    cdef int128 total
    cdef bint overflow = False
    with nogil:
        for g in range(low.shape[0]):
            total = 0
            for i in range(bounds[g], bounds[g + 1]):
                overflow |= add_overflows(total, <int128>left[i] * right[i], &total)
            low[g], high[g] = <int64_t>total, <int64_t>(total >> 64)
    return not overflow


def add_rows(
    const Cell[::1] cells, const double[::1] values, const double[:, ::1] rows, int64_t first,
    double[:, ::1] out, int64_t top,
):
    """For each cell, adds its value times row `col` of a matrix to row `row` of the result.

    `rows` are the matrix's from `first` on, and `out` is the result's from `top` on.
    """
    cdef Py_ssize_t i, j, count = cells.shape[0], width = rows.shape[1]
    cdef uint64_t row, depth = rows.shape[0]
    cdef const double* source
    cdef double* target
    cdef double value
    with nogil:
        for i in range(count):
            row = cells[min(i + 8, count - 1)].col - first
            for j in range(0, min(width, 64) if row < depth else 0, 8):
                prefetch(&rows[row, j])
            row = cells[i].col - first
            if row < depth:
                source, target, value = &rows[row, 0], &out[cells[i].row - top, 0], values[i]
                for j in range(width):
                    target[j] += value * source[j]
