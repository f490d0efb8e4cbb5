"""Window assignment: cells to the tiles whose windows hold them, and back into a dense tile.

Cells travel in packets, each for one tile: a byte for the packing, and then for each cell its place
in the tile as a uint32, and its value in the narrowest type that has held all values so far.
"""

cimport cython
from libc.stdint cimport (
    INT32_MAX, UINT32_MAX, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.string cimport memchr, memcpy, memset

from bits cimport (
    Cell, add_overflows, as_bits, as_double, load32, load64, prefetch, prefetch_near, prefetch_once, store32,
    swap_bytes, unlikely,
)
from mpimr._ext.text cimport Text

import numpy as np

cdef enum Packing:  # checkpoints hold these numbers
    UINT8
    INT16
    INT32
    WHOLE  # an int64 or a float64, as it is
    FLOAT32
    TIGHT  # a uint8, after a place of only three bytes

cdef enum:
    SLOTS = 1 << 16
    MOST_PACKETS = SLOTS // 2
    BIAS = (1 << 15) + 1  # makes any int16 positive
    AHEAD = 24  # the prefetch distance, in cells

cdef struct Slot:
    uint64_t corner  # of its tile
    uint32_t next, end  # in its open packet; 0 in a free slot


cdef inline uint64_t pair(uint64_t row, uint64_t col) noexcept nogil:
    return col << 32 | row


cdef inline uint16_t home_slot(uint64_t corner) noexcept nogil:
    return (corner + (corner >> 31)) * 0x9e3779b97f4a7c15ULL >> 48


cdef inline int place_size(Packing packing) noexcept nogil:
    return 3 if packing == TIGHT else 4


cdef inline int value_size(Packing packing) noexcept nogil:
    return 1 if packing == TIGHT else 4 if packing == FLOAT32 else 1 << packing


cdef inline int entry_size(Packing packing) noexcept nogil:
    return place_size(packing) + value_size(packing)


cdef inline Packing wider(Packing packing) noexcept nogil:
    if packing == TIGHT or packing == UINT8:
        return INT16
    return INT32 if packing == INT16 else WHOLE


cdef inline bint holds(Packing packing, int64_t value) noexcept nogil:
    if packing == TIGHT or packing == UINT8:
        return value == <uint8_t>value
    if packing == INT16:
        return value == <int16_t>value
    if packing == INT32:
        return value == <int32_t>value
    return packing == WHOLE or as_bits(<float>as_double(value)) == <uint64_t>value


cdef inline void copy_value(void* out, const void* value, int size) noexcept nogil:
    if size == 1:  # a constant size makes each copy one instruction
        memcpy(out, value, 1)
    elif size == 2:
        memcpy(out, value, 2)
    elif size == 4:
        memcpy(out, value, 4)
    else:
        memcpy(out, value, 8)


cdef inline void put_entry(Packing packing, uint8_t* entry, uint32_t place, int64_t value) noexcept nogil:
    cdef float single = <float>as_double(value)
    store32(entry, place | value << 24 if packing == TIGHT else place)
    if packing != TIGHT:
        copy_value(entry + 4, <void*>&single if packing == FLOAT32 else <void*>&value, value_size(packing))


cdef inline uint32_t get_place(Packing packing, const uint8_t* entry) noexcept nogil:
    return load32(entry) & (0xffffff if packing == TIGHT else UINT32_MAX)


cdef inline int64_t get_value(Packing packing, const uint8_t* entry) noexcept nogil:
    cdef const uint8_t* value = entry + place_size(packing)
    cdef int16_t small
    cdef float single
    if packing == TIGHT or packing == UINT8:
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
    cdef Packing packing
    cdef Py_ssize_t count, room, packet_size  # the room is for the packets of one more cell
    cdef uint64_t[:, ::1] memory
    cdef Slot* slots
    cdef uint16_t[::1] owners  # the slot of each packet
    cdef uint8_t[::1] packets
    cdef uint64_t least, most  # of the rows and columns so far

    def __init__(self, bits, halo, int shift, bint real, Py_ssize_t size, int64_t tiles):
        """It holds about `size` bytes, in packets that suit so many `tiles`."""
        self.row_bits, self.col_bits = bits
        self.row_halo, self.col_halo = halo
        cdef Py_ssize_t fan_out = ((halo[0] >> bits[0]) + 2) * ((halo[1] >> bits[1]) + 2)
        if fan_out > MOST_PACKETS // 16:
            raise ValueError("the tiles are too small for their halo")
        self.shift = shift
        self.packing = FLOAT32 if real else TIGHT if (1 << bits[0]) + halo[0] << shift <= 1 << 24 else UINT8
        # An odd number of cache lines, or the open packets would compete for a few sets.
        self.packet_size = 64 * (min(size // 128 // tiles, 512) | 1)
        self.room = min(size // self.packet_size + 1, MOST_PACKETS - fan_out)
        self.owners = np.empty(self.room + fan_out, np.uint16)
        self.packets = np.empty(len(self.owners) * self.packet_size, np.uint8)
        self.memory = np.zeros((SLOTS, 2), np.uint64)
        self.slots = <Slot*>&self.memory[0, 0]
        self.least = pair(INT32_MAX, INT32_MAX)

    @property
    def extent(self):
        """The least row and column that it has been given, and the greatest."""
        return <uint32_t>self.least, self.least >> 32, <uint32_t>self.most, self.most >> 32

    def add(self, const Cell[::1] cells, Py_ssize_t first):
        """Adds cells from `first` on, until it must be drained. Returns the index of the next."""
        cdef const Cell* start = &cells[first]
        cdef const Cell* end = &cells[0] + cells.shape[0]
        cdef const Cell* stop
        with nogil:
            while not self.count and start < end and not holds(self.packing, start.value):
                self.packing = wider(self.packing)
            if self.packing == TIGHT:  # a constant argument specialises the loop for each
                stop = self.deal(TIGHT, start, end)
            elif self.packing == INT16:
                stop = self.deal(INT16, start, end)
            elif self.packing == WHOLE:
                stop = self.deal(WHOLE, start, end)
            else:
                stop = self.deal(self.packing, start, end)
        return stop - &cells[0]

    cdef inline const Cell* deal(self, Packing packing, const Cell* cell, const Cell* end) noexcept nogil:
        """Works on a row and a column at once, as the halves of one word."""
        cdef uint64_t inner = pair((1ULL << self.row_bits) - 1, (1ULL << self.col_bits) - 1)
        cdef uint64_t halo = pair(self.row_halo, self.col_halo), folder = pair(1, 1ULL << self.shift)
        cdef uint64_t both, least = self.least, most = self.most
        cdef Slot* slots = self.slots
        cdef uint8_t* packets = &self.packets[0]
        cdef Slot* slot
        while cell < end and holds(packing, cell.value):
            both = load64(cell)
            slot = slots + home_slot(both & ~inner)  # its home tile: the index over the tile's side
            # A half's sign is set if the cell is outside the extent so far, or in a neighbour's halo.
            if unlikely(
                (both - least | most - both | (both & inner) - halo) & pair(1U << 31, 1U << 31)
                or slot.corner != both & ~inner
                or slot.next == slot.end
            ):
                if self.count >= self.room:
                    break
                self.deal_slowly(cell[0])
                least, most = self.least, self.most
            else:
                slot.next += entry_size(packing)
                prefetch_near(packets + slot.next + 64)
                put_entry(packing, packets + slot.next - entry_size(packing), (both & inner) * folder >> 32, cell.value)
            cell += 1
        return cell

    cdef void deal_slowly(self, Cell cell) noexcept nogil:
        """Adds a cell to its home tile, and to each above or left of that whose halo holds it."""
        self.least = pair(min(<uint32_t>self.least, cell.row), min(self.least >> 32, cell.col))
        self.most = pair(max(<uint32_t>self.most, cell.row), max(self.most >> 32, cell.col))
        cdef int64_t down, across, top, left
        cdef Slot* slot
        for down in range(max(<int64_t>cell.row - self.row_halo, 0) >> self.row_bits, (cell.row >> self.row_bits) + 1):
            for across in range(max(<int64_t>cell.col - self.col_halo, 0) >> self.col_bits, (cell.col >> self.col_bits) + 1):
                top, left = down << self.row_bits, across << self.col_bits
                slot = self.open_packet(pair(top, left))
                put_entry(self.packing, &self.packets[slot.next], cell.row - top << self.shift | cell.col - left, cell.value)
                slot.next += entry_size(self.packing)

    cdef inline Slot* open_packet(self, uint64_t corner) noexcept nogil:
        """A tile's slot, with room in its packet."""
        cdef uint16_t at = home_slot(corner)
        while self.slots[at].end and self.slots[at].corner != corner:
            at += 1
        cdef uint32_t start = self.count * self.packet_size
        if self.slots[at].next == self.slots[at].end:
            self.slots[at] = Slot(corner, start + 1, start + self.full_size())
            self.packets[start], self.owners[self.count] = self.packing, at
            self.count += 1
        return self.slots + at

    cdef inline uint32_t full_size(self) noexcept nogil:
        return self.packet_size - (self.packet_size - 1) % entry_size(self.packing)

    def drain(self):
        """Each packet's key, its tile as two big-endian uint32, and the packet, until the next `add`."""
        cdef uint64_t[::1] keys = np.empty(self.count, np.uint64)
        cdef int64_t[:, ::1] spans = np.empty((self.count, 2), np.int64)
        cdef Py_ssize_t i
        cdef Slot* slot
        for i in range(self.count):
            slot = self.slots + self.owners[i]
            keys[i] = swap_bytes(pair(slot.corner >> 32 >> self.col_bits, <uint32_t>slot.corner >> self.row_bits))
            spans[i, 0] = i * self.packet_size
            spans[i, 1] = min(spans[i, 0] + self.full_size(), slot.next)
        for i in range(self.count):
            self.slots[self.owners[i]] = Slot(0, 0, 0)
        self.count = 0
        return Text.packed(keys, np.full(len(keys), 8)), Text(self.packets, np.asarray(spans))


cdef inline int64_t index_of(uint64_t place, int shift, int64_t width) noexcept nogil:
    return (place >> shift) * width + (place & (1ULL << shift) - 1)


ctypedef fused staged_value:
    uint16_t
    uint32_t


@cython.final
cdef class Assembler:
    """Writes packets into tiles, whose places are row << shift | col.

    Cells come in any order, and a tile of int64 is too large for the cache. So small integers are
    first *staged* in a narrow tile, where 0 means no cell, and then move over in order.
    """

    cdef int shift
    cdef bint add_ints, add_floats
    cdef uint8_t[::1] staging
    cdef int64_t* values
    cdef uint8_t* listed
    cdef int64_t height, width, refused

    def __init__(self, int shift, str repeats):
        """A cell that is already listed is added as an "int" or a "float", as `repeats` says."""
        self.shift, self.add_ints, self.add_floats = shift, repeats == "int", repeats == "float"
        self.staging = np.empty(0, np.uint8)

    def add(self, Text packets, int64_t[:, ::1] tile, uint8_t[:, ::1] listed):
        """Also marks the cells as listed.

        Returns the place of one that was already, and is refused or whose sum overflows; else None.
        """
        self.values, self.listed, self.refused = &tile[0, 0], &listed[0, 0], -1
        self.height, self.width = tile.shape[0], tile.shape[1]
        cdef Py_ssize_t i, cells = self.height * self.width
        cdef Packing staged = WHOLE
        if packets.total(0, packets.count) > cells:  # or there are too few to pay for a second pass
            staged = <Packing>packets.at(packets.count // 2)[0]
            if len(self.staging) < 4 * cells:
                self.staging = np.empty(4 * cells, np.uint8)
        with nogil:
            if staged == TIGHT:
                self.add_staged(packets, TIGHT, <uint16_t*>&self.staging[0])
            elif staged == INT16:
                self.add_staged(packets, INT16, <uint32_t*>&self.staging[0])
            else:
                for i in range(packets.count):
                    self.write(packets.at(i), packets.size(i))
        return divmod(self.refused, self.width) if self.refused >= 0 else None

    cdef inline void merge(self, int64_t at, int64_t value) noexcept nogil:
        if unlikely(self.listed[at]):
            if self.add_floats:
                value = as_bits(as_double(self.values[at]) + as_double(value))
            elif (not self.add_ints or add_overflows(self.values[at], value, &value)) and self.refused < 0:
                self.refused = at
        self.values[at], self.listed[at] = value, 1

    cdef void write(self, const uint8_t* packet, int64_t length) noexcept nogil:
        cdef Packing packing = <Packing>packet[0]
        cdef int64_t at, size = entry_size(packing)
        cdef const uint8_t* entry = packet + 1
        while entry < packet + length:
            if entry + AHEAD * size < packet + length:
                at = index_of(get_place(packing, entry + AHEAD * size), self.shift, self.width)
                prefetch(self.values + at)
                prefetch(self.listed + at)
            self.merge(index_of(get_place(packing, entry), self.shift, self.width), get_value(packing, entry))
            entry += size

    cdef inline void add_staged(self, Text packets, Packing packing, staged_value* staged) noexcept nogil:
        cdef const uint8_t* entry
        cdef const uint8_t* end
        cdef int64_t i, at, width = self.width, shift = self.shift
        memset(staged, 0, self.height * width * sizeof(staged_value))
        for i in range(packets.count):
            if packets.at(i)[0] != packing:
                self.write(packets.at(i), packets.size(i))
                continue
            entry, end = packets.at(i) + 1, packets.at(i) + packets.size(i)
            while entry < end:
                prefetch_once(entry + 1024)
                at = index_of(get_place(packing, entry), shift, width)
                if unlikely(staged[at]):
                    self.merge(at, <int64_t>staged[at] - BIAS)
                staged[at] = get_value(packing, entry) + BIAS
                entry += entry_size(packing)
        for i in range(self.height):
            self.unstage(staged + i * width, i * width)

    cdef inline void unstage(self, const staged_value* row, int64_t start) noexcept nogil:
        cdef int64_t x, width = self.width
        cdef int64_t* values = self.values + start
        cdef uint8_t* listed = self.listed + start
        if memchr(listed, 1, width):
            for x in range(width):
                if row[x]:
                    self.merge(start + x, <int64_t>row[x] - BIAS)
        else:  # the values of cells that are not listed do not matter
            for x in range(width):
                values[x] = <int64_t>row[x] - BIAS
            for x in range(width):
                listed[x] = row[x] != 0
