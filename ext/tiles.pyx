"""Window assignment: cells to the tiles whose windows hold them, and back into a dense tile.

Cells travel in packets, one for each tile: a byte for the values' type, then each cell's place
in the tile as a uint32, then the values in the narrowest type that holds them all.
"""

cimport cython
from libc.stdint cimport (
    INT64_MAX, INT64_MIN, UINT32_MAX, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t,
    uint64_t,
)
from libc.string cimport memcpy

from bits cimport Cell, add_overflows, as_bits, as_double, load32, load64, store32, store64, swap_bytes, unlikely
from mpimr._ext.text cimport Text

import numpy as np

cdef enum Packing:
    UINT8
    INT16
    INT32
    WHOLE  # an int64 or a float64, as it is
    FLOAT32

cdef int64_t[5] WIDTHS = [1, 2, 4, 8, 4]

cdef enum:
    SLOT_BITS = 16
    MOST_TILES = 1 << (SLOT_BITS - 1)

cdef struct Slot:
    uint64_t tile  # its row and column among the tiles, plus 1; 0 in a free slot
    int64_t count
    uint8_t* places
    uint8_t* values


cdef inline void put_value(Packing packing, uint8_t* out, int64_t value) noexcept nogil:
    cdef float single
    if packing == FLOAT32:
        single = <float>as_double(value)
        memcpy(out, &single, 4)
    else:
        memcpy(out, &value, 1 << packing)


cdef inline int64_t get_value(Packing packing, const uint8_t* values, Py_ssize_t i) noexcept nogil:
    cdef int16_t small
    cdef float single
    if packing == UINT8:
        return values[i]
    if packing == INT16:
        memcpy(&small, values + 2 * i, 2)
        return small
    if packing == INT32:
        return <int32_t>load32(values + 4 * i)
    if packing == FLOAT32:
        memcpy(&single, values + 4 * i, 4)
        return as_bits(single)
    return load64(values + 8 * i)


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
        if self.fan_out > MOST_TILES // 2:
            raise ValueError("the tiles are too small for their halo")
        capacity += self.fan_out
        self.memory = np.zeros((1 << SLOT_BITS, sizeof(Slot) // 8), np.uint64)
        self.slots = <Slot*>&self.memory[0, 0]
        self.used = np.empty(MOST_TILES, np.uint16)
        self.owners = np.empty(capacity, np.uint16)
        self.places = np.empty(capacity, np.uint32)
        self.values = np.empty(capacity, np.int64)
        self.packets = np.empty(13 * capacity, np.uint8)
        self.min_row = self.min_col = UINT32_MAX

    cdef inline uint16_t slot_of(self, uint64_t down, uint64_t across) noexcept nogil:
        cdef uint64_t tile = (down << 32 | across) + 1
        cdef uint16_t at = tile * 0x9e3779b97f4a7c15ULL >> (64 - SLOT_BITS)
        while unlikely(self.slots[at].tile != tile):
            if self.slots[at].tile:
                at += 1
            else:
                self.slots[at].tile = tile
                self.used[self.tiles] = at
                self.tiles += 1
        self.slots[at].count += 1
        return at

    def add(self, const Cell[::1] cells, Py_ssize_t first):
        """Takes cells from `first` on while there is room, and returns the next one."""
        cdef Py_ssize_t i = first, n = self.count, room = self.values.shape[0] - self.fan_out
        cdef int row_bits = self.row_bits, col_bits = self.col_bits, shift = self.shift
        cdef int64_t height = (1LL << row_bits) + self.row_halo, width = (1LL << col_bits) + self.col_halo
        cdef int64_t down, across, row, col
        cdef uint32_t min_row = self.min_row, min_col = self.min_col
        cdef uint32_t max_row = self.max_row, max_col = self.max_col
        cdef uint16_t* owners = &self.owners[0]
        cdef uint32_t* places = &self.places[0]
        cdef int64_t* values = &self.values[0]
        cdef Cell cell
        with nogil:
            while i < cells.shape[0] and n < room and self.tiles + self.fan_out <= MOST_TILES:
                cell = cells[i]
                min_row, max_row = min(min_row, cell.row), max(max_row, cell.row)
                min_col, max_col = min(min_col, cell.col), max(max_col, cell.col)
                # The quotient is the cell's home. Walk back over the tiles whose halo holds it.
                down = cell.row >> row_bits
                row = cell.row - (down << row_bits)
                while True:
                    across = cell.col >> col_bits
                    col = cell.col - (across << col_bits)
                    while True:
                        owners[n] = self.slot_of(down, across)
                        places[n], values[n] = row << shift | col, cell.value
                        n += 1
                        across, col = across - 1, col + (1LL << col_bits)
                        if across < 0 or col >= width:
                            break
                    down, row = down - 1, row + (1LL << row_bits)
                    if row >= height or down < 0:
                        break
                i += 1
        self.count = n
        self.min_row, self.min_col, self.max_row, self.max_col = min_row, min_col, max_row, max_col
        return i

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
        cdef Slot* slot
        cdef Py_ssize_t i, at
        for i in range(self.count):
            slot = slots + owners[i]
            at = slot.count
            slot.count = at + 1
            store32(slot.places + 4 * at, places[i])
            put_value(packing, slot.values + WIDTHS[<int>packing] * at, values[i])

    def drain(self):
        """Each tile's key, two big-endian uint32, and its packet. Valid until the next drain."""
        cdef Packing packing = self.narrowest()
        cdef uint64_t[::1] keys = np.empty(self.tiles, np.uint64)
        cdef int64_t[::1] sizes = np.empty(self.tiles, np.int64)
        cdef uint8_t* out = &self.packets[0]
        cdef Slot* slot
        cdef Py_ssize_t i
        with nogil:
            for i in range(self.tiles):
                slot = self.slots + self.used[i]
                keys[i], sizes[i] = swap_bytes(slot.tile - 1), 1 + slot.count * (4 + WIDTHS[<int>packing])
                out[0] = packing
                slot[0] = Slot(0, 0, out + 1, out + 1 + 4 * slot.count)
                out += sizes[i]
            if packing == UINT8:  # a constant gives each type a loop of its own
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
                self.slots[self.used[i]].count = 0
        self.count = self.tiles = 0
        return Text.packed(keys, np.full(keys.shape[0], 8)), Text.packed(self.packets, sizes)


def assemble(Text packets, int shift, int64_t[:, ::1] tile, uint8_t[:, ::1] listed, str repeats):
    """Writes packets into a tile, and marks their cells as listed.

    A cell that is already listed is added as an "int" or a "float", as `repeats` says. Returns
    the place of one that is refused instead, or whose sum overflows; else None.
    """
    cdef bint add_ints = repeats == "int", add_floats = repeats == "float"
    cdef Py_ssize_t packet, i, count, at, width = tile.shape[1]
    cdef uint32_t place, mask = (1ULL << shift) - 1
    cdef int64_t* values = &tile[0, 0]
    cdef uint8_t* seen = &listed[0, 0]
    cdef const uint8_t* places
    cdef Packing packing
    cdef int64_t value
    for packet in range(packets.count):
        packing, places = <Packing>packets.at(packet)[0], packets.at(packet) + 1
        count = (packets.size(packet) - 1) // (4 + WIDTHS[<int>packing])
        for i in range(count):
            place, value = load32(places + 4 * i), get_value(packing, places + 4 * count, i)
            at = (<uint64_t>place >> shift) * width + (place & mask)
            if unlikely(seen[at]):
                if add_floats:
                    value = as_bits(as_double(values[at]) + as_double(value))
                elif not add_ints or add_overflows(values[at], value, &value):
                    return <uint64_t>place >> shift, place & mask
            values[at], seen[at] = value, 1
    return None


def find_wrap(const Cell[::1] cells, bint by_column):
    """Where cells that run along a row first go back to start the next row; else 0.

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
