"""Window assignment: cells to the tiles whose windows hold them, and back into a dense tile.

Cells travel in packets, one for each tile: a byte for the values' type, and then for each cell
its place in the tile as a uint32, and its value in the narrowest type that holds them all.
"""

cimport cython
from libc.stdint cimport (
    UINT32_MAX, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.string cimport memcpy

from bits cimport (
    Cell, add_overflows, as_bits, as_double, load32, load64, mix, prefetch, store32, swap_bytes,
    unlikely,
)
from mpimr._ext.text cimport Text

import numpy as np

cdef enum Packing:
    UINT8
    INT16
    INT32
    WHOLE  # an int64 or a float64, as it is
    FLOAT32

cdef enum:
    SLOTS = 1 << 16
    MOST_TILES = SLOTS // 2
    AHEAD = 24  # the prefetch distance, in cells

cdef struct Slot:
    uint64_t tile  # its row and column among the tiles, plus 1; 0 in a free slot
    int64_t fill   # how many cells it has; while draining, where its next one goes


cdef inline int64_t entry_size(Packing packing) noexcept nogil:
    return 8 if packing == FLOAT32 else 4 + (1 << packing)


cdef inline void put_value(Packing packing, uint8_t* out, int64_t value) noexcept nogil:
    cdef float single
    if packing == FLOAT32:
        single = <float>as_double(value)
        memcpy(out, &single, 4)
    else:
        memcpy(out, &value, 1 << packing)


cdef inline int64_t get_value(Packing packing, const uint8_t* value) noexcept nogil:
    cdef int16_t small
    cdef float single
    if packing == UINT8:
        return value[0]
    if packing == INT16:
        memcpy(&small, value, 2)
        return small
    if packing == INT32:
        return <int32_t>load32(value)
    if packing == FLOAT32:
        memcpy(&single, value, 4)
        return as_bits(single)
    return load64(value)


@cython.final
cdef class Scatter:
    """Collects cells by tile. A tile is 2**bits cells a side, and reaches a halo further."""

    cdef int row_bits, col_bits, shift
    cdef uint32_t row_halo, col_halo
    cdef bint real
    cdef Py_ssize_t count, tiles, fan_out
    cdef uint64_t[:, ::1] memory
    cdef Slot* slots
    cdef uint16_t[::1] used, owners
    cdef uint32_t[::1] places
    cdef int64_t[::1] values
    cdef uint8_t[::1] packets
    cdef readonly uint32_t min_row, min_col, max_row, max_col

    def __init__(self, bits, halo, int shift, bint real, Py_ssize_t capacity):
        self.row_bits, self.col_bits = bits
        self.row_halo, self.col_halo = halo
        self.shift, self.real = shift, real
        self.fan_out = ((self.row_halo >> self.row_bits) + 2) * ((self.col_halo >> self.col_bits) + 2)
        if self.fan_out > MOST_TILES // 16:
            raise ValueError("the tiles are too small for their halo")
        capacity += 8 * self.fan_out
        self.memory = np.zeros((SLOTS, 2), np.uint64)
        self.slots = <Slot*>&self.memory[0, 0]
        self.used = np.empty(MOST_TILES, np.uint16)
        self.owners = np.empty(capacity, np.uint16)
        self.places = np.empty(capacity, np.uint32)
        self.values = np.empty(capacity, np.int64)
        self.packets = np.empty(13 * capacity, np.uint8)
        self.min_row = self.min_col = UINT32_MAX

    cdef inline uint16_t slot_of(self, Slot* slots, uint64_t down, uint64_t across) noexcept nogil:
        # Vertically adjacent tiles get adjacent slots, so a dense matrix's slots stay in cache.
        cdef uint64_t tile = (down << 32 | across) + 1
        cdef uint16_t at = down + across * 40503
        while unlikely(slots[at].tile != tile):
            if slots[at].tile:
                at += mix(tile, 0) | 1
            else:
                slots[at].tile = tile
                self.used[self.tiles] = at
                self.tiles += 1
        slots[at].fill += 1
        return at

    def add(self, const Cell[::1] cells, Py_ssize_t first):
        """Adds cells from `first` on while there is room. Returns the index of the next."""
        cdef Py_ssize_t stop, start = first
        with nogil:
            while first < cells.shape[0]:
                stop = min(self.values.shape[0] - self.count, MOST_TILES - self.tiles) // self.fan_out
                stop = min(first + stop, cells.shape[0])
                if stop - first < min(8, cells.shape[0] - first):
                    break
                self.assign(&cells[first], stop - first)
                first = stop
            self.measure(&cells[start], first - start)
        return first

    cdef void assign(self, const Cell* cells, Py_ssize_t count) noexcept nogil:
        cdef int row_bits = self.row_bits, col_bits = self.col_bits, shift = self.shift
        cdef uint32_t row_mask = (1ULL << row_bits) - 1, col_mask = (1ULL << col_bits) - 1
        cdef uint32_t row_halo = self.row_halo, col_halo = self.col_halo, row, col
        cdef Slot* slots = self.slots
        cdef uint16_t* owners = &self.owners[self.count]
        cdef uint32_t* places = &self.places[self.count]
        cdef int64_t* values = &self.values[self.count]
        cdef Py_ssize_t i
        self.count += count
        for i in range(count):  # a cell's home tile is its index divided by the tile's side
            row, col = cells[i].row & row_mask, cells[i].col & col_mask
            owners[i] = self.slot_of(slots, cells[i].row >> row_bits, cells[i].col >> col_bits)
            places[i], values[i] = <uint64_t>row << shift | col, cells[i].value
            if unlikely((row < row_halo) | (col < col_halo)):
                self.assign_halos(cells[i])

    cdef void assign_halos(self, Cell cell) noexcept nogil:
        """Adds a cell to each tile above or left of its home tile whose halo holds it."""
        cdef int64_t down, across, home_down = cell.row >> self.row_bits, home_across = cell.col >> self.col_bits
        cdef int64_t top = max(<int64_t>cell.row - self.row_halo, 0) >> self.row_bits
        cdef int64_t left = max(<int64_t>cell.col - self.col_halo, 0) >> self.col_bits
        for down in range(top, home_down + 1):
            for across in range(left, home_across + (down < home_down)):
                self.owners[self.count] = self.slot_of(self.slots, down, across)
                self.places[self.count] = (
                    (cell.row - (down << self.row_bits)) << self.shift | (cell.col - (across << self.col_bits))
                )
                self.values[self.count] = cell.value
                self.count += 1

    cdef void measure(self, const Cell* cells, Py_ssize_t count) noexcept nogil:
        cdef uint32_t min_row = self.min_row, min_col = self.min_col
        cdef uint32_t max_row = self.max_row, max_col = self.max_col
        cdef Py_ssize_t i
        for i in range(count):
            min_row, max_row = min(min_row, cells[i].row), max(max_row, cells[i].row)
            min_col, max_col = min(min_col, cells[i].col), max(max_col, cells[i].col)
        self.min_row, self.min_col, self.max_row, self.max_col = min_row, min_col, max_row, max_col

    cdef Packing narrowest(self) noexcept nogil:
        cdef const int64_t* values = &self.values[0]
        cdef int64_t signs = 0, bits = 0
        cdef Py_ssize_t i
        if self.real:
            for i in range(self.count):
                if as_bits(<float>as_double(values[i])) != <uint64_t>values[i]:
                    return WHOLE
            return FLOAT32
        for i in range(self.count):
            signs |= values[i]
            bits |= values[i] ^ values[i] >> 63
        return UINT8 if 0 <= signs < 256 else INT16 if bits >> 15 == 0 else INT32 if bits >> 31 == 0 else WHOLE

    cdef inline void deal(self, Packing packing) noexcept nogil:
        cdef Slot* slots = self.slots
        cdef const uint16_t* owners = &self.owners[0]
        cdef const uint32_t* places = &self.places[0]
        cdef const int64_t* values = &self.values[0]
        cdef uint8_t* packets = &self.packets[0]
        cdef Py_ssize_t i, at, count = self.count
        for i in range(count):
            at = slots[owners[i]].fill
            slots[owners[i]].fill = at + entry_size(packing)
            prefetch(packets + at + 64)
            store32(packets + at, places[i])
            put_value(packing, packets + at + 4, values[i])

    def drain(self):
        """Each tile's key, two big-endian uint32, and its packet. Valid until the next drain."""
        cdef Packing packing = self.narrowest()
        cdef uint64_t[::1] keys = np.empty(self.tiles, np.uint64)
        cdef int64_t[::1] sizes = np.empty(self.tiles, np.int64)
        cdef Slot* slot
        cdef Py_ssize_t i, at = 0
        with nogil:
            for i in range(self.tiles):
                slot = self.slots + self.used[i]
                keys[i], sizes[i] = swap_bytes(slot.tile - 1), 1 + slot.fill * entry_size(packing)
                self.packets[at] = packing
                slot[0] = Slot(0, at + 1)
                at += sizes[i]
            if packing == UINT8:  # a constant argument specialises the loop for each type
                self.deal(UINT8)
            elif packing == INT16:
                self.deal(INT16)
            elif packing == INT32:
                self.deal(INT32)
            elif packing == FLOAT32:
                self.deal(FLOAT32)
            else:
                self.deal(WHOLE)
            for i in range(self.tiles):
                self.slots[self.used[i]].fill = 0
        self.count = self.tiles = 0
        return Text.packed(keys, np.full(keys.shape[0], 8)), Text.packed(self.packets, sizes)


def assemble(Text packets, int shift, int64_t[:, ::1] tile, uint8_t[:, ::1] listed, str repeats):
    """Writes packets into a tile, and marks their cells as listed.

    A cell that is already listed is added as an "int" or a "float", as `repeats` says. Returns
    the place of one that is refused instead, or whose sum overflows; else None.
    """
    cdef bint add_ints = repeats == "int", add_floats = repeats == "float"
    cdef Py_ssize_t packet, at, size, width = tile.shape[1]
    cdef uint64_t place, mask = (1ULL << shift) - 1
    cdef int64_t* values = &tile[0, 0]
    cdef uint8_t* seen = &listed[0, 0]
    cdef const uint8_t* entry
    cdef const uint8_t* end
    cdef Packing packing
    cdef int64_t value
    for packet in range(packets.count):
        packing, entry = <Packing>packets.at(packet)[0], packets.at(packet) + 1
        size, end = entry_size(packing), packets.at(packet) + packets.size(packet)
        while entry < end:
            if entry + AHEAD * size < end:
                place = load32(entry + AHEAD * size)
                at = (place >> shift) * width + (place & mask)
                prefetch(values + at)
                prefetch(seen + at)
            place, value = load32(entry), get_value(packing, entry + 4)
            at = (place >> shift) * width + (place & mask)
            if unlikely(seen[at]):
                if add_floats:
                    value = as_bits(as_double(values[at]) + as_double(value))
                elif not add_ints or add_overflows(values[at], value, &value):
                    return place >> shift, place & mask
            values[at], seen[at] = value, 1
            entry += size
    return None


def find_wrap(const Cell[::1] cells, bint by_column):
    """The index at which consecutive cells of a row wrap to the next row, or 0 if they do not.

    With `by_column`, the same for columns.
    """
    cdef uint64_t step = 1 if by_column else 1ULL << 32
    cdef Py_ssize_t i = 1
    while i < cells.shape[0] and load64(&cells[i]) == load64(&cells[i - 1]) + step:
        i += 1
    if i >= cells.shape[0]:
        return 0
    cdef Cell before = cells[i - 1], after = cells[i]
    if by_column:
        return i if after.col == before.col + 1 and after.row <= before.row else 0
    return i if after.row == before.row + 1 and after.col <= before.col else 0


def follow(
    const Cell[::1] cells, int64_t[:, ::1] band, Py_ssize_t filled, uint64_t row, uint64_t col,
    bint by_column,
):
    """Copies values into a band for as long as the cells are exactly its next ones.

    The band starts at (row, col), and has `filled` cells. Returns how many it took.
    """
    cdef uint64_t along = 1 if by_column else 1ULL << 32, onward = 1ULL << 32 if by_column else 1
    cdef Py_ssize_t width = band.shape[1], line = filled // width, x = filled % width
    cdef Py_ssize_t taken = 0, i, n, most = min(cells.shape[0], band.shape[0] * width - filled)
    cdef const Cell* cell = &cells[0]
    cdef int64_t* out = &band[0, 0] + filled
    cdef uint64_t expected
    while taken < most:
        expected = (col << 32 | row) + line * onward + x * along
        n = min(width - x, most - taken)
        for i in range(taken, taken + n):
            if unlikely(load64(cell + i) != expected):
                return i
            out[i] = cell[i].value
            expected += along
        taken, line, x = taken + n, line + 1, 0
    return taken
